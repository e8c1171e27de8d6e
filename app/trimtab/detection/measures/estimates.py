"""What a detector will do on texts like the user's own, where a stated share of them is positive."""

from dataclasses import dataclass, replace

from trimtab.detection.measures.intervals import Interval, wilson
from trimtab.detection.measures.thresholds import OperatingPoint

USUAL_PREVALENCE = 0.02
# An interval is for the rate among the next so many positives, and so many negatives. It never shrinks to
# nothing, since the detector that serves is not quite any of those that were measured.
NEXT_POSITIVES, _NEXT_NEGATIVES = 150, 300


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
    model_labelled: int = 0
    """How many of those labels are a teacher's. The rest are people's."""
    enough_answers: bool | None = None
    """For a pile, whether more answers would add little."""


def precision(recall: float, false_positive_rate: float, prevalence: float | None) -> float | None:
    """The share of flags that are right, or None if nothing is flagged."""
    share = prevalence or USUAL_PREVALENCE
    flagged = recall * share + false_positive_rate * (1 - share)
    return recall * share / flagged if flagged else None


def restated(found: Estimate, prevalence: float) -> Estimate:
    """The same detector's estimate where another share of the texts is positive."""
    ends = zip(found.intervals.recall, reversed(found.intervals.false_positive_rate), strict=True)
    low, high = (precision(*one, prevalence) or 0 for one in ends)
    return replace(
        found,
        prevalence=prevalence,
        prevalence_stated=True,
        precision=precision(found.recall, found.false_positive_rate, prevalence),
        intervals=replace(found.intervals, prevalence=(prevalence, prevalence), precision=(low, high)),
    )


def estimate(point: OperatingPoint, counts: tuple[int, int], prevalence: float | None) -> Estimate:
    caught = wilson(point.recall, 1 / (1 / counts[0] + 1 / NEXT_POSITIVES))
    alarms = wilson(point.false_positive_rate, 1 / (1 / counts[1] + 1 / _NEXT_NEGATIVES))
    rates = Estimate(
        0,
        False,
        point.recall,
        None,
        point.false_positive_rate,
        Intervals((0, 0), caught, (0, 0), alarms),
        *counts,
    )
    return replace(restated(rates, prevalence or USUAL_PREVALENCE), prevalence_stated=prevalence is not None)
