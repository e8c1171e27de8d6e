"""What a detector will do on texts like the user's own, where a stated share of them is positive."""

from dataclasses import dataclass

from trimtab.detection.measures.intervals import Interval, wilson
from trimtab.detection.measures.thresholds import OperatingPoint

USUAL_PREVALENCE = 0.02
# An interval is for the rate among the next so many positives, and so many negatives. It never shrinks to
# nothing, since the detector that serves is not quite any of those that were measured.
_NEXT_POSITIVES, _NEXT_NEGATIVES = 150, 300


@dataclass(frozen=True)
class Intervals:
    prevalence: Interval
    recall: Interval
    precision: Interval
    false_positive_rate: Interval


# What a version does at its threshold, measured on held-out sentences of the user's own.
@dataclass(frozen=True)
class Estimate:
    prevalence: float
    prevalence_stated: bool
    recall: float
    precision: float | None
    false_positive_rate: float
    intervals: Intervals
    positives: int
    negatives: int


def precision(recall: float, false_positive_rate: float, prevalence: float | None) -> float | None:
    """The share of flags that are right, or None if nothing is flagged."""
    share = prevalence or USUAL_PREVALENCE
    flagged = recall * share + false_positive_rate * (1 - share)
    return recall * share / flagged if flagged else None


def estimate(point: OperatingPoint, counts: tuple[int, int], prevalence: float | None) -> Estimate:
    caught = wilson(point.recall, 1 / (1 / counts[0] + 1 / _NEXT_POSITIVES))
    alarms = wilson(point.false_positive_rate, 1 / (1 / counts[1] + 1 / _NEXT_NEGATIVES))
    low, high = (precision(*ends, prevalence) or 0 for ends in zip(caught, reversed(alarms), strict=True))
    share = prevalence or USUAL_PREVALENCE
    return Estimate(
        share,
        prevalence is not None,
        point.recall,
        precision(point.recall, point.false_positive_rate, prevalence),
        point.false_positive_rate,
        Intervals((share, share), caught, (low, high), alarms),
        *counts,
    )
