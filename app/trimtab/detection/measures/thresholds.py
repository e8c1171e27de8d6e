"""Choose a detector's threshold from its held-out scores, and say what each threshold would do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from trimtab.detection.measures import intervals, quality
from trimtab.detection.measures.intervals import Labels, Scores

EVEN_ODDS = 0.5
FEWEST = 10
"""With fewer sentences on either side, a detector's quality is unknown."""
LEAST_RECALL = 0.15
"""Below this, a detector catches almost nothing."""
ROUND_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_RATES = (0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_TOPIC_RECALL = 0.96
_FEW_CORRECTIONS = 0.2  # of a side
_ALARMS_TO_TRUST = 3  # with fewer to expect, the true rate may be several times the measured one


# How a detector does on held-out sentences at one threshold.
@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    recall: float
    false_positive_rate: float


# The threshold that was chosen for a false-positive rate, with what it does on held-out sentences.
@dataclass(frozen=True)
class ChosenPoint(OperatingPoint):
    negatives: int
    """How many the rate was measured on."""
    highest_rate: float
    """The upper end of the rate's 95% interval."""
    enough_negatives: bool


class Rates(ABC):
    """What is known of a detector's recall and false alarms. It is false if nothing can be measured."""

    @property
    @abstractmethod
    def counts(self) -> tuple[int, int]:
        """Of the positives that it rests on, and of the negatives."""

    @property
    @abstractmethod
    def auroc(self) -> float: ...

    @abstractmethod
    def at(self, threshold: float) -> OperatingPoint: ...

    @abstractmethod
    def threshold_for(self, rate: float) -> float:
        """The threshold with the most recall that flags at most this share of the negatives."""

    @abstractmethod
    def choose(self, rate: float) -> ChosenPoint: ...

    def table(self, chosen: float) -> list[OperatingPoint]:
        """The points at round thresholds, at round false-positive rates, and at the chosen threshold."""
        if not self:
            return []
        return list(map(self.at, sorted({*ROUND_THRESHOLDS, *map(self.threshold_for, _RATES), chosen})))


@dataclass(frozen=True)
class HeldOut(Rates):
    """Sentences' labels, and their scores from detectors that were fitted without them."""

    labels: Labels
    scores: Scores

    @classmethod
    def of(cls, sentences: Iterable[tuple[bool, float, bool]]) -> Self:
        """Take each sentence's label, its score, and whether it is a correction.

        A few corrections are left out. They were picked for being hard, and would make every rate look worse
        than it is on real traffic.
        """
        rows = np.array(list(sentences), np.float64).reshape(-1, 3)
        labels, corrections, kept = rows[:, 0] > 0, rows[:, 2] > 0, np.ones(len(rows), bool)
        for side in (labels, ~labels):
            if (side & corrections).sum() < _FEW_CORRECTIONS * side.sum():
                kept &= ~(side & corrections)
        return cls(labels[kept], rows[kept, 1])

    def __bool__(self) -> bool:
        """Whether it has both classes, without which nothing can be measured."""
        return all(self.counts)

    @property
    def enough(self) -> bool:
        return min(self.counts) >= FEWEST

    @property
    def counts(self) -> tuple[int, int]:
        return int(self.labels.sum()), int((~self.labels).sum())

    @property
    def auroc(self) -> float:
        return quality.auroc(self.labels.tolist(), self.scores.tolist())

    def at(self, threshold: float) -> OperatingPoint:
        flagged = self.scores >= threshold
        rates = float(flagged[self.labels].mean()), float(flagged[~self.labels].mean())
        return OperatingPoint(threshold, *rates)

    def choose(self, rate: float) -> ChosenPoint:
        point, negatives = self.at(self.threshold_for(rate)), self.scores[~self.labels]
        measured = intervals.share(negatives >= point.threshold)
        assert measured
        return ChosenPoint(
            **vars(point),
            negatives=len(negatives),
            highest_rate=measured[1][1],
            enough_negatives=len(negatives) >= negatives_needed(rate),
        )

    def threshold_for(self, rate: float) -> float:
        negatives = np.sort(self.scores[~self.labels])[::-1]
        allowed = math.floor(rate * len(negatives) + 1e-9)
        if allowed >= len(negatives):
            return 0
        highest_passed = float(negatives[allowed])
        return between(highest_passed, float(self.scores.min(where=self.scores > highest_passed, initial=1)))

    def threshold_like(self, other: OperatingPoint) -> float:
        """The threshold nearest to another detector's that has no more false alarms, and keeps its recall.

        Where both cannot be had, the false alarms decide.
        """
        lowest, threshold = self.threshold_for(other.false_positive_rate), other.threshold
        if self.at(threshold).false_positive_rate > other.false_positive_rate:
            return lowest
        if self.at(threshold).recall >= other.recall:
            return threshold
        positives = np.sort(self.scores[self.labels])[::-1]
        needed = float(positives[math.ceil(other.recall * len(positives) - 1e-9) - 1])
        below = float(self.scores.max(where=self.scores < needed, initial=0))
        return min(max(between(below, needed), lowest), threshold)


def negatives_needed(rate: float) -> float:
    """How many negatives it takes to trust a threshold for this false-positive rate."""
    return math.ceil(min(_ALARMS_TO_TRUST / rate, 1e18) - 1e-9) if rate else math.inf


def catches_far_less(recall: float, earlier: float | None) -> bool:
    """Whether a detector catches almost nothing, where an earlier one works or is not known to fail."""
    return recall < LEAST_RECALL and (earlier is None or earlier >= max(LEAST_RECALL, 2 * recall))


def rate_warnings(rate: float, negatives: int) -> list[str]:
    """`negatives` is 0 if nothing can be measured."""
    if not negatives:
        return [f"A false-positive rate of {rate:g} is not met: too few sentences are your own."]
    if negatives >= (needed := negatives_needed(rate)):
        return []
    advice = f"That takes at least {needed}." if rate else "No number of them can show a rate of 0."
    return [f"{negatives} negatives are too few to trust a false-positive rate of {rate:g}. {advice}"]


def between(low: float, high: float) -> float:
    """A short number near the middle of two scores, above the first and at most the second."""
    middle = (low + high) / 2
    rounded = (round(middle, digits) for digits in range(2, 17))
    return next((one for one in rounded if abs(one - middle) < (high - low) / 4), high)


def for_topic(points: Iterable[OperatingPoint], own: float) -> float:
    """The threshold of an allowed topic: the highest that still lets nearly all of its positives in.

    Requests on other subjects are more like those than its negatives may be, so their rate says little.
    """
    return max([own, *(one.threshold for one in points if one.recall >= _TOPIC_RECALL)])
