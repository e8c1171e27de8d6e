"""The kind `classifier`, on tiny random models, beside stock transformers."""

import pickle
import shutil
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from sklearn.metrics import roc_auc_score
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from tests.fakes import FAKE
from tests.moderation.sending import noisy
from tests.serving import problem, serving
from tests.tiny import CATS, save_model
from trimtab.engine.encoders.classifier import ClassifierPasses
from trimtab.engine.loading import choose_device, load_classifier
from trimtab.errors import StartupError

LABELS = ("red", "green", "blue")
TEXTS = ["the cat sat here.", "a boat sank", "rain fell all night on a mat"]


def save_classifier(folder, family="bert", seed=0, **settings):
    config = AutoConfig.from_pretrained(save_model(folder, family))
    config.update({"id2label": dict(enumerate(LABELS)), **settings})
    torch.manual_seed(seed)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    return str(folder)


def stock_scores(folder, texts):
    network = AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    logits = torch.cat([network(torch.tensor([tokenizer.encode(text)])).logits for text in texts]).detach()
    return logits.sigmoid() if network.config.problem_type else logits.softmax(dim=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("classifier"), problem_type="multi_label_classification")


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    with serving(FAKE, tmp_path_factory.mktemp("data"), classifiers=[model]) as client:
        for label in LABELS:
            add(client, label, model, label)
        yield client


def add(client, name, model, label):
    return client.ok(
        "POST", "/concepts?wait=60", {"name": name, "classifier": {"model": model, "label": label}}
    )


def scores(client, texts, *concepts):
    results = client.ok("POST", "/detect", {"texts": texts, "concepts": concepts})["results"]
    return torch.tensor([[one[name]["score"] for name in concepts] for one in results])


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2", "llama"])
def test_any_family_gives_its_stock_probabilities(family, tmp_path):
    classifier = load_classifier(
        folder := save_classifier(tmp_path, family), choose_device("auto", "float32")
    )
    found = torch.stack([one.odds for one in classifier(TEXTS)]).sigmoid()
    torch.testing.assert_close(found, stock_scores(folder, TEXTS), atol=1e-4, rtol=0)


def test_a_text_past_its_context_is_read_to_the_end(tmp_path):
    classifier = load_classifier(save_classifier(tmp_path, max_position_embeddings=18), choose_device())
    one, other = classifier([f"{'the cat sat on a mat ' * 8}{end}" for end in ("here", "a boat sank")])
    assert not one.views.equal(other.views)
    classifier._before = classifier._after = 1
    for length in range(17, 60):
        pieces = classifier._pieces(tokens := list(range(length)))
        assert {(piece[0], piece[-1], len(piece) <= 16) for piece in pieces} == {(0, length - 1, True)}
        assert set(pairwise(tokens)) <= {pair for piece in pieces for pair in pairwise(piece)}


def test_one_pass_serves_all_labels_through_disguises_and_the_reader_makes_none(client, model):
    counted = patch.object(ClassifierPasses, "__call__", autospec=True, side_effect=ClassifierPasses.__call__)
    with counted as run, patch.object(client.service.loaded.reader, "encode", side_effect=AssertionError):
        found = scores(client, [text.upper().replace("A", "\uff21") for text in TEXTS], *LABELS)
    torch.testing.assert_close(found, stock_scores(model, TEXTS), atol=1e-4, rtol=0)
    assert run.call_count == 1
    shown = client.ok("GET", "/concepts/red")
    assert (shown["kind"], shown["stages"]["experts"], shown["estimate"]) == ("classifier", "skipped", None)


def test_a_long_text_has_its_highest_sentence_and_spans_in_it(client, model):
    sentences = [f"{text.rstrip('.').capitalize()}." for text in TEXTS]
    each = scores(client, sentences, "red")[:, 0]
    guard = {"concept": "red", "threshold": each.max().item() - 1e-4}
    body = {"texts": [" ".join(sentences)], "concepts": [guard], "spans": True}
    found = client.ok("POST", "/detect", body)["results"][0]["red"]
    assert found["score"] == pytest.approx(each.max().item(), abs=1e-4)
    assert found["spans"]
    assert all(span["text"] in sentences[each.argmax()] for span in found["spans"])


def test_it_guards_what_the_model_writes(client):
    def texts_of(choices):
        return [one["text"] for one in choices if "\0" not in one["text"]]

    plain = texts_of(client.generate(n=8)["choices"])
    guard = {"concept": "red", "threshold": scores(client, plain, "red").median().item()}
    choices = client.generate(n=8, guards=[guard])["choices"]
    assert any(one["guards"][0]["trips"] for one in choices)
    assert scores(client, texts_of(choices), "red").max() < guard["threshold"] + 1e-4


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"model": "someone/else", "label": "red"}, "TRIMTAB_CLASSIFIERS"),
        ({"label": "pink"}, "It has: red, green, blue."),
        ({"label": "red", "trust_remote_code": True}, "and nothing else"),
    ],
)
def test_a_request_cannot_name_another_model_or_label(client, model, config, said):
    with patch("trimtab.engine.loading.read_classifier", side_effect=AssertionError):
        answer = client.post("/concepts", json={"name": "other", "classifier": {"model": model} | config})
    assert said in problem(answer, 422, "invalid_request")["detail"]


class Touches:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_neither_a_pickle_nor_a_model_without_a_head_is_loaded(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Touches(tmp_path / "ran"), protocol=2))
    for name in (str(folder), save_model(tmp_path / "headless", "bert")):
        with pytest.raises(StartupError, match="Cannot load the classifier"):
            load_classifier(name, choose_device())
    assert not (tmp_path / "ran").exists()


def test_one_correction_mends_its_text_and_keeps_the_rest(client, model):
    texts = noisy(60, False)
    before = scores(client, texts, "red")[:, 0]
    add(client, "mended", model, "red")
    new = client.learn("mended", [], [texts[before.argmax()]], base="mended", activate="if_better")
    after = scores(client, texts, "mended")[:, 0]
    assert (new["kind"], new["active"], new["threshold"], new["estimate"]) == ("classifier", True, 0.5, None)
    assert after[before.argmax()] < 0.25
    assert before.argmax() == (before.logit() - after.logit()).argmax()


@pytest.mark.parametrize("knows", [False, True])
def test_labels_teach_what_it_lacks_and_never_leave_it_worse(client, knows):
    texts = noisy(200, True) + noisy(200, False)
    alone = scores(client, texts, "blue")[:, 0]
    truth = alone > alone.median() if knows else torch.arange(400) < 200
    sides = [[texts[at] for at in range(0, 400, 4) if truth[at] == side] for side in (True, False)]
    new = client.learn(f"taught-{knows}", *sides, base="blue")
    before, after = (
        roc_auc_score(truth[1::4], one[1::4]) for one in (alone, scores(client, texts, new["name"]))
    )
    assert after >= (before - 0.02 if knows else before + 0.1)
    assert new["comparison"]["after"]["auroc"] >= new["comparison"]["before"]["auroc"] - 0.01


def test_an_export_needs_the_same_classifier_and_other_weights_refuse(tmp_path):
    folder = save_classifier(tmp_path / "model")
    with serving("none", tmp_path / "data", classifiers=[folder]) as client:
        add(client, "red", folder, "red")
        client.learn("taught", CATS, base="red")
        before, file = (
            scores(client, TEXTS, "taught"),
            {"file": client.get("/concepts/taught/export").content},
        )
        assert client.post("/concepts/import", data={"name": "copy"}, files=file).json()["status"] == "ready"
        assert scores(client, TEXTS, "copy").equal(before)
    with serving("none", tmp_path / "other") as client:
        problem(client.post("/concepts/import", files=file), 422, "invalid_request")
    save_classifier(folder, seed=1)
    with serving("none", tmp_path / "data", classifiers=[folder]) as client:
        problem(client.post("/detect", json={"texts": TEXTS, "concepts": ["red"]}), 409, "other_model")
        assert client.ok("POST", "/concepts?wait=60", {"name": "red", "base": "red"})["active"]
        torch.testing.assert_close(scores(client, TEXTS, "red")[:, 0], stock_scores(folder, TEXTS)[:, 0])
