"""Fitting, on made-up readings in which the truth is known."""

import pytest
import torch
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from trimtab.detection.heads import Head, directions
from trimtab.detection.kinds.learned.detector import Detector
from trimtab.detection.kinds.learned.features import ngrams, unit_rows
from trimtab.detection.kinds.learned.fitting import Labels, fit_detector
from trimtab.detection.kinds.learned.readings import Readings
from trimtab.detection.kinds.learned.regression import Design, loss_and_gradient, regress
from trimtab.detection.text.passages import Passages
from trimtab.engine.tasks import finish


def made_up(positives, negatives, shown_in=2, gap=2.0, seed=0):
    """The classes differ by `gap` standard deviations in one number of one view. The words are noise."""
    random, count = torch.manual_seed(seed), positives + negatives
    positive, views = torch.arange(count) < positives, torch.randn(count, 4, 16, generator=random)
    views[:, shown_in, 0] += gap * positive
    digests = torch.randint(256, [count, 16], generator=random, dtype=torch.uint8)
    characters = torch.randint(97, 123, [count * 8], generator=random, dtype=torch.uint8)
    ones = torch.ones(count, dtype=torch.long)
    none = torch.zeros_like(positive)
    return Readings(digests, ones, ones, none, views.half(), 8 * ones, characters), Labels(
        positive, none, none, none, none
    )


def scores(detector, readings):
    """By the definition, which the product computes in another way."""
    dense = (
        directions(readings.views.float(), detector.head.centre, detector.head.spread) * detector.head.weights
    )
    sparse = unit_rows(ngrams(readings.texts)) @ detector.ngram_weights.numpy()
    return (dense.sum(dim=(1, 2)) + torch.from_numpy(sparse) + detector.bias).sigmoid()


def fitted(readings, labels):
    fit = finish(fit_detector(readings, labels))
    head = Head(*(fit.tensors[name] for name in ("centre", "spread", "weights")))
    return Detector(
        head, fit.tensors["ngram_weights"], fit.tensors["bias"]
    ), fit.odds.sigmoid() if fit.folds else []


@pytest.mark.parametrize("view", [0, 3])
def test_a_concept_learns_which_depth_to_read(view):
    detector, _ = fitted(*made_up(300, 300, view))
    sizes = detector.head.weights.norm(dim=1)
    assert (sizes.argmax(), sizes.max() > 3 * sizes.sort().values[-2]) == (view, True)


def test_held_out_scores_find_nothing_in_noise():
    readings, labels = made_up(150, 150, gap=0)
    detector, held_out = fitted(readings, labels)
    assert roc_auc_score(labels.positive, held_out) == pytest.approx(0.5, abs=0.1)
    assert roc_auc_score(labels.positive, scores(detector, readings)) > 0.7  # on the texts that it has seen


@pytest.mark.parametrize("sizes", [(400, 400), (40, 3960)])
def test_its_estimate_and_its_probabilities_hold_on_new_texts_however_rare_the_positives(sizes):
    readings, labels = made_up(*sizes)
    detector, held_out = fitted(readings, labels)
    new, truth = made_up(1000, 1000, seed=1)
    chances = scores(detector, new)
    assert 0.86 < (auroc := roc_auc_score(truth.positive, chances)) < 0.93  # the best possible is 0.92
    assert roc_auc_score(labels.positive, held_out) == pytest.approx(auroc, abs=0.05)
    bins = (chances * 5).long().clamp(max=4)
    assert torch.bincount(bins, chances - truth.positive.float()).abs().sum() / len(chances) < 0.07


def test_one_sentence_a_side_gives_a_detector_and_no_held_out_scores():
    readings, labels = made_up(1, 1)
    detector, held_out = fitted(readings, labels)
    positive, negative = scores(detector, readings)
    assert (len(held_out), positive > 0.5 > negative) == (0, True)


def design_of(counts):
    random = torch.manual_seed(0)
    lengths = torch.randint(50, 65, [counts.sum()], generator=random)
    passages = Passages.every(lengths, torch.zeros(len(lengths), dtype=torch.bool), counts)
    features = torch.randn(counts.sum(), 8, generator=random).half()
    return Design(features[:, :5], csr_array(features[:, 5:].float().numpy()), passages), features.float()


def test_with_one_passage_a_text_it_is_scikit_learns_logistic_regression():
    design, features = design_of(torch.ones(200, dtype=torch.long))
    labels = features[:, 0] + features[:, 6] > torch.randn(200, generator=torch.manual_seed(1))
    weights = finish(regress(design, labels.float(), torch.ones(200, 1), torch.zeros(9, 1), torch.ones(9, 1)))
    stock = LogisticRegression(fit_intercept=False).fit(torch.cat([features, torch.ones(200, 1)], 1), labels)
    assert weights[:, 0].tolist() == pytest.approx(stock.coef_[0], abs=0.02)


def test_the_gradient_through_pooling_is_the_slope_of_the_loss():
    design, _ = design_of(torch.tensor([1, 4, 2, 3]))
    weights = torch.randn(9, 1, generator=torch.manual_seed(1))

    def at(weights):
        return loss_and_gradient(design, torch.tensor([1.0, 0, 1, 0]), torch.ones(4, 1), weights)

    slopes = [
        (at(weights + step)[0] - at(weights - step)[0]) / 0.02 for step in torch.eye(9)[..., None] / 100
    ]
    assert at(weights)[1][:, 0].tolist() == pytest.approx([float(slope) for slope in slopes], abs=0.01)


def test_hundreds_of_near_copies_of_one_text_can_be_learned():
    readings, labels = made_up(500, 6, gap=5)
    readings.views[1:500] = readings.views[0]
    readings.characters.view(506, 8)[1:500] = readings.characters[:8].clone()
    _, held_out = fitted(readings, labels)
    assert held_out[:500].min() > 0.5 > held_out[500:].max()
