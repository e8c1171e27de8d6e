"""Measure scores against labels, with 95% intervals. Labels are booleans, and a higher score is positive."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from scipy.stats import norm, rankdata
from sklearn.metrics import average_precision_score

Labels: TypeAlias = NDArray[np.bool_]
Scores: TypeAlias = NDArray[np.float64]
Interval: TypeAlias = tuple[float, float]
Estimate: TypeAlias = tuple[float, Interval]

_Z = float(norm.ppf(0.975))


def share(flags: Labels) -> Estimate | None:
    """The share that is true, with Wilson's interval. It is None if there are no flags."""
    if not len(flags):
        return None
    return (rate := float(flags.mean())), wilson(rate, len(flags))


def wilson(rate: float, trials: float) -> Interval:
    """Wilson's interval. SciPy's takes only whole trials, and an audit's are worth a fraction each."""
    spread = _Z**2 / trials
    middle, margin = rate + spread / 2, math.sqrt(spread * (rate * (1 - rate) + spread / 4))
    return (middle - margin) / (1 + spread) if rate else 0, (middle + margin) / (
        1 + spread
    ) if rate < 1 else 1


def auroc(labels: Labels, scores: Scores) -> Estimate | None:
    """The AUROC, with DeLong's variance on the scale of log-odds. It is None unless both classes occur."""
    if labels.all() or not labels.any():
        return None
    sides = _placements(labels, scores)
    value, error = float(sides[0].mean()), _standard_error(*sides)
    if not error:  # the classes do not overlap, which says only as much as the smaller one can
        fewer = min(map(len, sides))
        low, high = wilson(value, fewer)
        return value, (min(low, value), max(high, value))
    return value, _around(value, error)


def auroc_gain(labels: Labels, before: Scores, after: Scores) -> Estimate | None:
    """How much higher the AUROC of `after` is on the same texts, with DeLong's interval for paired scores."""
    if labels.all() or not labels.any():
        return None
    gains = [
        new - old for old, new in zip(*(_placements(labels, one) for one in (before, after)), strict=True)
    ]
    value, margin = float(gains[0].mean()), _Z * _standard_error(*gains)
    return value, (value - margin, value + margin)


def average_precision(labels: Labels, scores: Scores) -> Estimate | None:
    """The average precision, with the interval of a share of the positives. It is rough below 50 of them."""
    if labels.all() or not labels.any():
        return None
    value, positives = min(float(average_precision_score(labels, scores)), 1), int(labels.sum())
    if math.isclose(value, 1):
        return value, (positives / (positives + _Z**2), 1)
    return value, _around(value, math.sqrt(value * (1 - value) / positives))


def _placements(labels: Labels, scores: Scores) -> tuple[Scores, Scores]:
    """For each positive, and for each negative, the share of the other class that it is in order with."""
    ranks = rankdata(scores)
    positives, negatives = (
        (ranks[side] - rankdata(scores[side])) / (~side).sum() for side in (labels, ~labels)
    )
    return positives, 1 - negatives


def _standard_error(*sides: Scores) -> float:
    return math.sqrt(sum(side.var() / max(len(side) - 1, 1) for side in sides))


def _around(value: float, error: float) -> Interval:
    margin = _Z * error / (value * (1 - value))
    return float(expit(logit(value) - margin)), float(expit(logit(value) + margin))
