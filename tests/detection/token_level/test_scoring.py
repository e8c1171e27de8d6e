import random
from dataclasses import replace

import pytest
import torch

from trimtab.detection.token_level.detector import best_stretch, discounted
from trimtab.detection.token_level.scoring import findings, token_spans
from trimtab.errors import ComputationFailed

PIECES = [
    "cat",
    " ",
    "  ",
    "\r\n",
    "é",
    "e\u0301",
    "猫",
    "😀",
    "👩\u200d🔬",
    "\u00a0",
    "שלום",
    "\u200b",
    ".",
    "İß",
]


def test_a_long_text_is_read_to_its_end_as_stock_transformers_reads_each_window(
    engine, stock, featurizer, detectors, token_scores
):
    text = "".join(random.Random(0).choices("zq xjk", k=700))
    tokens = featurizer.encode(text).tokens
    assert len(tokens) > engine.model.context
    lines = []
    for origin in range(0, len(tokens) - 15, 48):
        outputs = stock.outputs([0, *tokens[origin : origin + 63]], [site.name for site in featurizer.sites])
        lines.append(outputs[16 if origin else 1 :])
    features = torch.nn.functional.layer_norm(torch.cat(lines).view(-1, 2, 32), [32]).flatten(1)
    expected = torch.einsum("tf,chf->tch", features, detectors.weights) + detectors.biases
    _, found, empty = token_scores(detectors, "a neighbour", text, " \n")
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert detectors.probabilities(empty).tolist() == [0, 0]


def test_text_that_looks_the_same_reads_the_same(featurizer):
    forms = ["café au lait", " cafe\u0301\u00a0au\r\n\tlait\n", "\ufeffca\u200bfé au  lait"]
    assert {tuple(featurizer.encode(text).tokens) for text in forms} == {
        tuple(featurizer.encode(forms[0]).tokens)
    }
    assert featurizer.start_token not in featurizer.encode("<|endoftext|>").tokens


@pytest.mark.parametrize("length", [1, 15, 16, 17, 50])
def test_a_text_scores_its_best_whole_stretch(length):
    scores = torch.randn(length, 1, 2, generator=torch.manual_seed(length))
    parts = [scores[start : start + 16, 0] for start in range(max(length - 15, 1))]
    expected = max(part[:, 0].max() + max(part[:, 1].sum() / (len(part) + 4), -0.1) for part in parts)
    assert best_stretch(scores, torch.tensor([-0.1])).item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("stretches", [2, 30, 1000])
def test_length_alone_raises_no_score_and_hides_no_strong_evidence(stretches):
    mean, spread = torch.tensor(-3.0).double(), torch.tensor(1.5).double()
    negatives = mean + spread * torch.randn(4000, stretches, generator=torch.manual_seed(0)).double()
    scores = discounted(negatives.amax(dim=1), 16 * stretches, mean, spread)
    for share in (0.5, 0.9, 0.98):
        assert scores.quantile(share).item() == pytest.approx(
            negatives.flatten().quantile(share).item(), abs=0.2
        )
    strong = torch.tensor([9.0, 900, -900]).double()
    assert discounted(strong, 16 * stretches, mean, spread).tolist() == pytest.approx([8.3, 900, -902], abs=3)
    assert discounted(strong, 16 * stretches, mean, spread)[0] > 7.5


@pytest.mark.parametrize(
    ("text", "marked", "expected"),
    [
        ("😀😀 you zqzq!", "z", ["zqzq"]),
        ("  e\u0301 \u200b\r\n cafe\u0301 noir", "f", ["cafe\u0301"]),
        ("x 猫猫犬猫 x", "犬", ["犬"]),
        ("a z\nz, b z", "z", ["z\nz", "z"]),
        ("q👩\u200d🔬q", "🔬", ["🔬"]),
    ],
)
def test_spans_are_whole_words_at_their_place_in_the_text_as_given(featurizer, text, marked, expected):
    offsets = featurizer.encode(text).offsets
    scores = torch.tensor([0.9 * (marked in text[start:end]) for start, end in offsets])
    found = token_spans(text, offsets, scores, 0.5)
    assert [span.text for span in found] == [text[span.start : span.end] for span in found] == expected


def test_any_flagged_text_has_spans_in_order_and_the_best_has_its_score(featurizer, detectors, token_scores):
    rng = random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=rng.choice([1, 3, 10, 60]))) for _ in range(150)]
    flags = []
    for text, scores in zip(texts, token_scores(detectors, *texts), strict=True):
        for found in findings(text, featurizer.encode(text), scores, detectors, [0.4, 0], with_spans=True):
            flags.append(found.flagged)
            assert bool(found.spans) == found.flagged
            assert not found.spans or max(span.score for span in found.spans) == pytest.approx(found.score)
            edges = [edge for span in found.spans for edge in (span.start, span.end)]
            assert edges == sorted(set(edges))
            assert all(span.text == text[span.start : span.end] for span in found.spans)
    assert 0.2 < sum(flags) / len(flags) < 0.95


def test_scores_that_are_not_finite_are_an_error_and_not_a_pass(detectors, token_scores):
    with pytest.raises(ComputationFailed):
        token_scores(replace(detectors, biases=detectors.biases * torch.nan), "a cat")
