"""Suppression that is learned from the model's own text."""

from unittest.mock import patch

import pytest

from tests.detection.test_classifier import save_classifier
from tests.fakes import FAKE, describe
from tests.serving import serving
from trimtab.detection.scorer import Scorer
from trimtab.steering.own_text import weighted, words_in


def test_a_word_that_shows_the_concept_and_the_token_before_it_take_the_weight():
    tokenizer = describe(FAKE).tokenizer
    tokens = tokenizer.encode(" the zork sat, naïve")
    found = {word: (first, stop) for word, first, stop in words_in(tokenizer, tokens)}
    assert [*found] == ["the", "zork", "sat", "naïve"]
    (first, stop), weights = found["zork"], weighted(tokenizer, tokens, True, {"zork": 1}).token_weights
    assert (weights > 0.1).nonzero()[:, 0].tolist() == [*range(first - 1, stop)]
    assert weights.sum() == pytest.approx(1)


def test_a_classifier_steers_without_any_sentence_and_its_export_steers_alike(tmp_path):
    model = save_classifier(tmp_path / "model", problem_type="multi_label_classification")
    with (
        serving(FAKE, tmp_path / "data", classifiers=[model]) as client,
        patch.object(Scorer, "scores", odd_lengths),
    ):
        body = {"name": "red", "classifier": {"model": model, "label": "red"}, "steering": True}
        assert client.ok("POST", "/concepts?wait=120", body)["stages"]["levels"] == "ready"
        file = {"file": client.get("/concepts/red/export").content}
        assert client.post("/concepts/import", data={"name": "copy"}, files=file).json()["status"] == "ready"
        levels = [{"concept": name, "mode": "suppress", "level": "strong"} for name in ("red", "copy")]
        plain, one, other = (client.generate(*its, n=8)["choices"] for its in ([], levels[:1], levels[1:]))
        assert plain != one == other


async def odd_lengths(_, texts):
    return [float(len(text) % 2) for text in texts]
