"""Estimate what a detector does on a pile's kind of traffic, from answers that were not chosen at random.

Questions are chosen by their scores. That changes which scores are seen, and not the chance that a text with
a given score is positive. So that chance is fitted to the answers, and carried over to the unanswered texts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import expit, logit, softmax
from sklearn.metrics import roc_auc_score

from trimtab.detection.measures.estimates import NEXT_POSITIVES, Estimate, Intervals
from trimtab.detection.measures.intervals import Interval, Labels, Scores
from trimtab.detection.measures.thresholds import FEWEST, ChosenPoint, OperatingPoint, Rates, between
from trimtab.tensor_checks import check_sound

_PREFIX = "pile/"
_FEWEST_FOUND = 2
# The curves that are tried. The chance is a floor plus a logistic function of the standardised log-odds.
_SLOPES, _USUAL_SLOPE, _SLOPE_SPREAD = np.geomspace(0.25, 12, 16), 2.0, 0.8
_MIDDLES = np.linspace(-14, 4, 55)  # the log-odds of the median text
_FLOORS = np.array([0.00001, 0.00003, 0.0001, 0.0004, 0.0015])  # of positives that the detector cannot see
_DOUBT = 0.3  # in the log-odds of all unanswered texts together, since they may differ from the answered
# New traffic is flagged more than held-out scores say: those come from four fifths of the labels, and leave a
# sentence's windows out. These are the mean and the spread of that, in the log-odds of each rate.
_MORE_ALARMS, _MORE_RECALL = (0.1, 0.5), (0.6, 0.4)  # the second is for a detector that finds all
_BINS, _DRAWS, _LEVEL = 100, 1000, 0.95
_RECALL_WORTH = 2.0  # relative to precision, as the square of the F-score's beta
_NEXT, _WORTH_ASKING, _NARROW = 50, 0.05, 0.2


@dataclass(frozen=True)
class Survey(Rates):
    """N scored texts: a concept's own, with held-out scores, and a random sample of its pile."""

    scores: Scores
    weights: Scores
    """How many of the pile's texts each stands for. It is 0 for a sentence from elsewhere."""
    known: Labels
    positive: Labels
    asked: Labels
    """Whether it is an answer, and so was chosen before its label was known."""

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {_PREFIX + one.name: torch.tensor(getattr(self, one.name)) for one in fields(self)}

    @classmethod
    def among(cls, tensors: Mapping[str, torch.Tensor]) -> Self | None:
        """The one that is stored beside a detector, if there is one."""
        found = [tensors.get(_PREFIX + one.name) for one in fields(cls)]
        if not (present := [one for one in found if one is not None]):
            return None
        shape = (present[0].numel(),)
        check_sound("pile", len(present) == len(found) and all(one.shape == shape for one in present))
        scores, weights, *flags = present
        check_sound("pile", bool(((scores >= 0) & (scores <= 1) & (weights >= 0) & (weights < 1e12)).all()))
        known, positive, asked = (one.bool().numpy() for one in flags)
        return cls(scores.double().numpy(), weights.double().numpy(), known, positive, asked)

    def __bool__(self) -> bool:
        """Whether there are enough labels to say anything."""
        found, passed = (int((self.asked & side).sum()) for side in (self.positive, ~self.positive))
        enough = (found >= _FEWEST_FOUND and passed >= FEWEST) or min(self.counts) >= FEWEST
        return enough and all(side.sum() > 0 for side in self._sides)

    @property
    def counts(self) -> tuple[int, int]:
        return int(self.positive.sum()), int((self.known & ~self.positive).sum())

    @property
    def auroc(self) -> float:
        labels = np.repeat([True, False], len(self.scores))
        return float(
            roc_auc_score(labels, np.tile(self.scores, 2), sample_weight=np.concatenate(self._sides))
        )

    def at(self, threshold: float) -> OperatingPoint:
        flagged = self.scores >= threshold
        return OperatingPoint(
            threshold, *(min(float(one[flagged].sum() / one.sum()), 1) for one in self._sides)
        )

    def threshold_for(self, rate: float) -> float:
        _, _, alarms = self._by_threshold
        return self._threshold(int(np.searchsorted(alarms, rate * alarms[-1] + 1e-9, "right")))

    def choose(self, rate: float) -> ChosenPoint:
        point = self.at(self.threshold_for(rate))
        highest = self.estimate(point.threshold).intervals.false_positive_rate[1]
        return ChosenPoint(
            **vars(point),
            negatives=self.counts[1],
            highest_rate=highest,
            enough_negatives=highest <= 2 * rate,
        )

    def best_threshold(self) -> float:
        """The one with the best F-score."""
        _, caught, alarms = self._by_threshold
        return self._threshold(1 + int((caught / (_RECALL_WORTH * caught[-1] + caught + alarms)).argmax()))

    def estimate(self, threshold: float) -> Estimate:
        """Its intervals are for new traffic, of which the pile is a sample too."""
        draws, flagged = np.random.default_rng(0), self.scores >= threshold
        doubts = draws.normal(0, _DOUBT, (_DRAWS, 1))
        unanswered = expit(logit(self._drawn_chances) + doubts)
        tallies = []
        for part in (flagged, ~flagged):
            texts = np.bincount(self._bins[1], self.weights * (part & ~self.known), unanswered.shape[1])
            scale = self.weights[~self.known].mean() if not self.known.all() else 1
            for side, chances in ((self.positive, unanswered), (~self.positive, 1 - unanswered)):
                answered = self.weights[part & self.known & side].sum()
                expected = chances @ texts + answered + 0.5
                spread = (scale * (chances @ texts) + answered + 0.5) / expected  # a sampled text counts more
                tallies.append(draws.gamma(expected / spread, spread))
        caught, alarms, missed, passed = tallies
        recalls = expit(
            np.log(caught / missed) + self.at(threshold).recall * draws.normal(*_MORE_RECALL, _DRAWS)
        )
        alarms = alarms * draws.lognormal(*_MORE_ALARMS, _DRAWS)
        point, (positives, negatives) = self.at(threshold), (float(side.sum()) for side in self._sides)
        prevalence, right = positives / (positives + negatives), point.recall * positives
        precision = (
            right / (right + point.false_positive_rate * negatives) if flagged.any() and right else None
        )
        intervals = Intervals(
            _around(prevalence, (caught + missed) / sum(tallies)),
            _around(point.recall, draws.binomial(NEXT_POSITIVES, recalls) / NEXT_POSITIVES),
            _around(precision or 0, caught / (caught + alarms)),
            _around(point.false_positive_rate, alarms / (alarms + passed)),
        )
        done = (
            self._next_found < _WORTH_ASKING * self.counts[0]
            or intervals.recall[1] - intervals.recall[0] < _NARROW
        )
        return Estimate(
            prevalence,
            False,
            point.recall,
            precision,
            point.false_positive_rate,
            intervals,
            *self.counts,
            enough_answers=bool(done),
        )

    @cached_property
    def _chances(self) -> Scores:
        """That each text is positive, by its score alone."""
        return np.asarray(self._drawn_chances.mean(axis=0)[self._bins[1]])

    @cached_property
    def _sides(self) -> tuple[Scores, Scores]:
        """How many of the pile's positives each text stands for, and how many of its negatives."""
        chances = np.where(self.known, self.positive, self._chances)
        return self.weights * chances, self.weights * (1 - chances)

    @property
    def _next_found(self) -> float:
        """How many positives the likeliest unanswered texts should hold."""
        order = np.flatnonzero(~self.known)[np.argsort(-self.scores[~self.known])]
        taken = np.diff(self.weights[order].cumsum().clip(max=_NEXT), prepend=0)
        return float(taken @ self._chances[order])

    @cached_property
    def _bins(self) -> tuple[Scores, np.ndarray]:
        """Evenly spaced log-odds, in standard deviations from the pile's median, and each text's place."""
        odds = logit(self.scores.clip(1e-12, 1 - 1e-12))
        low, middle, high = np.quantile(
            odds, [0.1, 0.5, 0.7], weights=self.weights + 1e-9, method="inverted_cdf"
        )
        standard = ((odds - middle) / max((high - low) / 1.8, 1e-3)).clip(-4, 12)
        centres = np.linspace(standard.min(), standard.max() + 1e-6, _BINS)
        return centres, np.rint((standard - centres[0]) / (centres[1] - centres[0])).astype(int)

    @cached_property
    def _drawn_chances(self) -> Scores:
        """Curves from the posterior, [draws, bins]."""
        centres, places = self._bins
        slopes, middles, floors = (one.reshape(-1, 1) for one in np.meshgrid(_SLOPES, _MIDDLES, _FLOORS))
        curves = (floors + (1 - floors) * expit(slopes * centres + middles)).clip(max=1 - 1e-4)
        found, passed, given, pile = (
            np.bincount(places, one, _BINS)
            for one in (
                self.asked & self.positive,
                self.asked & ~self.positive,
                ~self.asked & self.positive,
                self.weights / self.weights.sum(),
            )
        )
        # An uploaded positive was chosen for being one, so it only shows how positives score.
        fit = (
            np.log(curves) @ (found + given)
            - given.sum() * np.log(curves @ pile)
            + np.log1p(-curves) @ passed
        )
        prior = -((np.log(slopes[:, 0] / _USUAL_SLOPE) / _SLOPE_SPREAD) ** 2) / 2
        return np.asarray(np.random.default_rng(0).choice(curves, _DRAWS, p=softmax(fit + prior)))

    @cached_property
    def _by_threshold(self) -> tuple[Scores, Scores, Scores]:
        """The distinct scores from the highest down, and the positives and negatives that each would flag."""
        distinct, places = np.unique(-self.scores, return_inverse=True)
        caught, alarms = (np.bincount(places, side).cumsum() for side in self._sides)
        return -distinct, caught, alarms

    def _threshold(self, flagged: int) -> float:
        """One that flags so many of the distinct scores."""
        edges = [1.0, *self._by_threshold[0].tolist(), 0.0]
        return between(edges[flagged + 1], edges[flagged])


def _around(value: float, draws: Scores) -> Interval:
    low, high = np.quantile(draws, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2]).tolist()
    return min(low, value), max(high, value)
