import random

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from tests.driving import finish
from trimtab.detection.quality import quality_warnings
from trimtab.detection.thresholds import HeldOut
from trimtab.detection.token_level.fitting import Example, fit_detector, read_examples, scaled
from trimtab.detection.token_level.heads import Bags, fit_heads, loss_and_gradient
from trimtab.detection.token_level.scoring import scan

MARK = 250


def text(rng, marked):
    tokens = rng.choices(range(1, 60), k=rng.randint(4, 12))
    if marked:
        tokens[rng.randrange(len(tokens))] = MARK
    return tokens


@pytest.fixture
def fit(engine, featurizer):
    ordinary = [random.Random(seed).choices(range(1, 60), k=40) for seed in range(4)]

    def fit(examples):
        bags = finish(engine, read_examples, featurizer=featurizer, examples=examples, ordinary=ordinary)
        return finish(engine, lambda _: fit_detector(bags, examples))

    return fit


@pytest.fixture
def score(engine, featurizer):
    def score(detector, texts):
        scores = finish(engine, scan, featurizer=featurizer, detectors=detector, texts=texts)
        return [detector.probabilities(one).item() for one in scores]

    return score


def test_the_written_gradient_is_autograds():
    torch.manual_seed(0)
    lengths = torch.tensor([1, 1500, 20, 3])
    bags = Bags(torch.randn(1524, 5).half(), lengths)
    labels, importance, heads = (
        torch.tensor([1.0, 0, 1, 0]),
        torch.rand(4, 2),
        torch.randn(2, 6).requires_grad_(),
    )
    parts = (bags.features.float() @ heads[:, :5].T).split(lengths.tolist())
    odds = torch.stack([part.logsumexp(dim=0) for part in parts]) - lengths.clamp(min=16).log()[:, None]
    losses = torch.nn.functional.softplus((odds + heads[:, 5]) * (1 - 2 * labels[:, None]))
    expected = (losses * importance).sum() + 0.3 * heads[:, :5].square().sum()
    found = loss_and_gradient(bags, labels, importance, 0.3, heads.detach())
    torch.testing.assert_close(found, (expected, *torch.autograd.grad(expected, heads)), atol=1e-4, rtol=1e-4)


def test_on_texts_of_one_token_a_head_is_scikit_learns_logistic_regression(engine):
    features = torch.randn(200, 8, generator=torch.manual_seed(0))
    labels = (features[:, 0] + features[:, 1] + torch.randn(200) > 0.5).float()
    bags = Bags(features, torch.ones(200, dtype=torch.long))
    (head,) = finish(
        engine, lambda _: fit_heads(bags, labels, torch.full((200, 1), 1 / 200), 0.01, rounds=20)
    )
    expected = LogisticRegression(C=1 / (2 * 0.01 * 200), tol=1e-8).fit(features.numpy(), labels.numpy())
    assert head[:8].tolist() == pytest.approx(expected.coef_[0], abs=0.01)


def test_a_detector_finds_the_telling_token_in_texts_that_it_never_saw(fit, score):
    rng = random.Random(0)
    examples = [Example(text(rng, index % 2), bool(index % 2)) for index in range(120)]
    found = fit(examples)
    assert roc_auc_score([example.positive for example in examples], found.held_out) > 0.98
    scores = score(found.detector, [text(rng, index % 2) for index in range(100)])
    assert sum((value >= 0.5) == index % 2 for index, value in enumerate(scores)) >= 95
    leaned_on = [
        one.tokens[weights.argmax()] for one, weights in zip(examples, found.token_weights, strict=True)
    ]
    assert leaned_on[1::2].count(MARK) >= 57


def test_random_labels_can_be_learned_by_heart_but_not_held_out(fit, score):
    learned, held_out = [], []
    for seed in range(6):
        rng = random.Random(seed)
        examples = [Example(text(rng, False), bool(index % 2)) for index in range(40)] * 2  # repeats too
        found, labels = fit(examples), [example.positive for example in examples]
        learned.append(roc_auc_score(labels, score(found.detector, [one.tokens for one in examples])))
        held_out.append(roc_auc_score(labels, found.held_out))
    assert sum(learned) / 6 > 0.8
    assert 0.35 < sum(held_out) / 6 < 0.6


def test_one_correction_among_many_sentences_changes_its_own_score(fit, score):
    rng = random.Random(0)
    examples = [Example(text(rng, index % 2), bool(index % 2)) for index in range(200)]
    odd = [280, 281, 282, 283]
    as_upload, as_correction = (
        score(fit([*examples, Example(odd, True, correction)]).detector, [odd])[0]
        for correction in (False, True)
    )
    assert as_correction > max(as_upload, 0.5)


def test_with_one_sentence_a_side_nothing_is_held_out(fit, score):
    found = fit([Example([MARK], True), Example([5, 6], False)])
    assert found.held_out == []
    positive, negative = score(found.detector, [[MARK], [5, 6]])
    assert 0.7 > positive > 0.5 > negative > 0.3


def test_scores_are_the_true_chances_from_even_odds_however_uneven_the_sides():
    labels = [True] * 1000 + [False] * 4000
    raw = torch.randn(5000, generator=torch.manual_seed(0)) + 2 * torch.tensor(labels)  # log-odds are 2x - 2
    texts = [torch.tensor([[[7 * value + 3, 0]]]) for value in raw]
    _, chances = scaled(torch.zeros(2, 1), torch.zeros(2), texts, labels)
    assert chances == pytest.approx((2 * raw - 2).sigmoid().tolist(), abs=0.04)


def test_precision_and_recall_are_scikit_learns_at_every_threshold():
    rng = random.Random(0)
    labels = [rng.random() < 0.3 for _ in range(200)]
    scores = [round(0.6 * rng.random() + 0.3 * label, 1) for label in labels]
    points = HeldOut.of(zip(labels, scores, [False] * 200, strict=True)).table(0.33)
    assert 0.33 in [point.threshold for point in points]
    assert points[-1].precision is None
    for point in points:
        flagged = [score >= point.threshold for score in scores]
        assert (point.precision or 0) == pytest.approx(precision_score(labels, flagged, zero_division=0))
        assert point.recall == pytest.approx(recall_score(labels, flagged))
        assert 1 - point.false_positive_rate == pytest.approx(recall_score(labels, flagged, pos_label=False))


@pytest.mark.parametrize(
    ("positives", "lengths", "held_out", "expected"),
    [
        (20, [5, 9] * 20, 0.8, []),
        (19, [5, 9] * 20, 0.9, ["too small to trust: with 19 positives,"]),
        (20, [5, 9] * 20, 0.79, ["weak: its held-out AUROC is 0.79"]),
        (20, [9] * 20 + [5] * 20, 1, ["positives are longer"]),
        (20, [5] * 20 + [9] * 20, 1, ["positives are shorter"]),
    ],
)
def test_each_doubt_is_raised_for_its_own_cause_alone(positives, lengths, held_out, expected):
    found = quality_warnings([True] * positives + [False] * (40 - positives), lengths, held_out)
    assert [phrase in doubt for phrase, doubt in zip(expected, found, strict=True)] == [True] * len(expected)
