"""Thresholds for a false-positive rate, against a search over every score."""

import numpy as np
import pytest

from trimtab.detection.measures.thresholds import HeldOut, OperatingPoint, for_topic


@pytest.mark.parametrize("seed", range(30))
def test_a_rate_is_never_passed_and_no_other_threshold_within_it_has_more_recall(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(rng.integers(10, 400)) % 3 == 0
    scores = (0.99 / (1 + np.exp(-rng.normal(3 * labels - 1, 2)))).round(rng.integers(1, 9)).clip(max=0.999)
    held_out = HeldOut(labels, scores)
    for rate in (0, 0.01, 0.07, 0.5):
        within = [one for one in [*scores, 1] if (scores[~labels] >= one).mean() <= rate]
        flagged = scores >= held_out.choose(rate).threshold
        assert flagged[~labels].mean() <= rate
        assert flagged[labels].sum() == (scores[labels] >= min(within)).sum()


def test_the_table_has_rows_where_all_scores_are_above_the_round_thresholds():
    labels = np.arange(400) >= 200
    scores = np.concatenate([np.linspace(0, 0.96, 200), np.linspace(0.955, 0.98, 200)])
    assert any(
        one.false_positive_rate == 0 and one.recall > 0.75 for one in HeldOut(labels, scores).table(0.5)
    )


@pytest.mark.parametrize(
    ("negatives", "positives", "low", "high"),
    [
        ([0.1, 0.2], [0.95, 0.99], 0.9, 0.9),  # it does as well, and so stays
        ([0.1, 0.93], [0.95, 0.99], 0.931, 0.95),  # a new false alarm raises it
        ([0.1, 0.2], [0.7, 0.8], 0.21, 0.7),  # lost recall lowers it
        ([0.1, 0.75], [0.7, 0.8], 0.751, 0.8),  # but not into false alarms
    ],
)
def test_a_threshold_moves_only_to_keep_its_bases_rates(negatives, positives, low, high):
    held_out = HeldOut(np.array([False, False, True, True]), np.array(negatives + positives))
    assert low <= held_out.threshold_like(OperatingPoint(0.9, 1, 0)) <= high


def test_a_few_corrections_do_not_count_and_many_do():
    others = [(True, 0.9, False), *[(False, 0.1, False)] * 20]
    rates = [
        HeldOut.of(others + [(False, 0.99, True)] * count).at(0.5).false_positive_rate for count in (2, 20)
    ]
    assert rates == [0, 0.5]


def test_a_topic_has_the_highest_threshold_that_lets_nearly_all_of_it_in():
    points = [OperatingPoint(0.3, 1, 0.2), OperatingPoint(0.7, 0.97, 0), OperatingPoint(0.9, 0.9, 0)]
    assert [for_topic(points, 0.5), for_topic(points, 0.8), for_topic([], 0.5)] == [0.7, 0.8, 0.5]
