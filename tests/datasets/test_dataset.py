import hashlib
import json
import random

import pytest

from trimtab.datasets import dataset
from trimtab.datasets.dataset import DatasetBuilder
from trimtab.errors import InvalidRequest, LimitExceeded
from trimtab.model.checkpoint import read_checkpoint


@pytest.fixture(scope="module")
def builder(tiny_gpt2):
    return DatasetBuilder(
        read_checkpoint(tiny_gpt2).info.tokenizer, max_sentences=5000, sample_size=1000, max_tokens=100
    )


def side(dataset, positive):
    return [sentence.text for sentence in dataset if sentence.used and sentence.positive == positive]


def test_blanks_repeats_and_sentences_on_both_sides_are_counted(builder):
    dataset = builder.build(["a", " a\r\n", "a", "b", "both", " "], ["c", "both ", "c"])
    assert (side(dataset, True), side(dataset, False)) == (["a", "b"], ["c"])
    assert dataset.warnings == [
        "1 sentence is blank, and skipped.",
        "3 sentences are repeated; each sentence counts once.",
        "1 sentence is on both sides, and left out of both.",
    ]
    assert dataset.digest == builder.build(["b", "a"], ["c"]).digest
    assert dataset.digest != builder.build(["b"], ["a", "c"]).digest


def test_decomposed_accents_and_no_break_spaces_read_as_clean_text(builder):
    assert side(builder.build(["un\u00a0cafe\u0301"], ["a"]), True) == ["un caf\u00e9"]


def test_a_long_sentence_is_kept_whole_and_counted_as_cut(builder):
    dataset = builder.build(["z" * 100, "z" * 101, "z" * 10**6], ["a"])
    assert dataset.warnings == [
        "2 sentences are cut to the limit of 100 tokens for steering. The detector reads all of each."
    ]
    assert [len(text) for text in side(dataset, True)] == [100, 101, 10**6]


def test_a_large_side_is_sampled_the_same_way_in_any_order_and_nothing_is_lost(builder):
    many = [f"sentence {number:04}" for number in range(3000)]
    dataset = builder.build(many, ["a"])
    assert dataset.warnings == ["A seeded sample of 1000 of the 3000 positives is ranked."]
    assert (len(side(dataset, True)), len(list(dataset))) == (1000, 3001)
    assert 450 < sum(text < many[1500] for text in side(dataset, True)) < 550
    shuffled = builder.build(random.Random(0).sample(many, 3000), ["a"])
    assert set(side(shuffled, True)) == set(side(dataset, True))


def test_a_correction_wins_and_is_never_sampled_out(builder):
    base = builder.build([f"sentence {number}" for number in range(3000)], ["wrong", "right"]).labelled
    corrections = ["wrong", *(f"new {number}" for number in range(50))]
    dataset = builder.build(corrections, None, "correction", base)
    assert set(corrections) <= set(side(dataset, True))
    assert (len(side(dataset, True)), side(dataset, False)) == (1000, ["right"])
    assert side(builder.build(["wrong"], ["wrong"], "correction", base), False) == ["right"]
    with pytest.raises(LimitExceeded, match="1001 corrections"):
        builder.build([f"new {number}" for number in range(1001)], None, "correction", base)


@pytest.mark.parametrize(
    ("positives", "negatives", "message"),
    [
        ([], ["a"], "^positives has no"),
        (["  "], None, "^positives has no .* blank"),
        (["a"], [], "^negatives has no .* Leave the field out"),
        (["a", "b"], ["a"], "^negatives has no .* both sides"),
    ],
)
def test_an_empty_side_is_refused_with_the_reason(builder, positives, negatives, message):
    with pytest.raises(InvalidRequest, match=message):
        builder.build(positives, negatives)


@pytest.mark.parametrize("cut_at", [None, 100])
def test_the_digest_that_stored_versions_are_found_by_stays_the_same(monkeypatch, cut_at):
    monkeypatch.setattr(dataset, "_AT_ONCE", 64)
    rng = random.Random(0)
    triples = [(f'"é😀{rng.random()}', rng.random() < 0.5, rng.random() < 0.5) for _ in range(300)]
    sentences = [(text, positive, "upload") for text, positive, _ in triples]
    expected = hashlib.sha256(json.dumps([sorted(triples), cut_at]).encode()).hexdigest()
    assert dataset._digest(sentences, {text for text, _, used in triples if used}, cut_at) == expected
