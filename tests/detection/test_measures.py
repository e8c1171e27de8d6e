"""Intervals, checked by drawing many samples from scores whose true measures are known."""

import numpy as np
import pytest
from scipy.stats import norm

from trimtab.detection.measures import intervals


def test_the_intervals_hold_the_true_value_nineteen_times_in_twenty():
    rng, labels = np.random.default_rng(0), np.arange(300) < 100
    many = np.arange(300_000) < 100_000
    precision = intervals.average_precision(many, rng.normal(size=len(many)) + many)[0]
    truth = [norm.cdf(1 / 2**0.5), precision, norm.cdf(1), norm.cdf(1.5 / 2**0.5) - norm.cdf(1 / 2**0.5)]
    held = []
    for _ in range(300):
        scores = rng.normal(size=300) + labels
        better = 0.8 * (scores - labels) + 0.6 * rng.normal(size=300) + 1.5 * labels
        estimates = (
            intervals.auroc(labels, scores),
            intervals.average_precision(labels, scores),
            intervals.share(scores[labels] > 0),
            intervals.auroc_gain(labels, scores, better),
        )
        held.append([low <= true <= high for true, (_, (low, high)) in zip(truth, estimates, strict=True)])
    assert np.mean(held, axis=0) == pytest.approx([0.95] * 4, abs=0.035)


def test_a_few_perfect_scores_are_not_called_certain():
    labels = np.arange(10) < 5
    for measure in (intervals.auroc, intervals.average_precision):
        value, (low, high) = measure(labels, labels * 1.0)
        assert (value, high, low < 0.6) == (1, 1, True)
        assert measure(labels[:5], np.ones(5)) is None
    assert intervals.auroc(labels, np.ones(10))[0] == 0.5
