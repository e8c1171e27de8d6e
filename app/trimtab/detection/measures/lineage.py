"""Settle a new detector's threshold and figures, from its held-out scores and the version that it follows.

Figures come only from the user's own sentences. Model-written ones say little about real texts, and serve
only to place a threshold where there is nothing better.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from scipy.special import expit, logit
from scipy.stats import t
from torch import Tensor

from trimtab.detection.measures.comparison import Comparison, compare
from trimtab.detection.measures.estimates import Estimate
from trimtab.detection.measures.survey import Survey
from trimtab.detection.measures.thresholds import EVEN_ODDS, FEWEST, ChosenPoint, HeldOut, OperatingPoint
from trimtab.sentences.labelled import MODEL_WRITTEN, Labelled, Source

Scored: TypeAlias = tuple[bool, float, Source]
"""A sentence's label, its held-out score, and its source."""

_AIMED_RATE = 0.05
_FEW_NEGATIVES = 100
_GIVEN_UP, _HIGHEST_GUESS = 0.15, 0.8  # of its positives, for a concept whose false alarms cannot be measured
_FORGOTTEN = 0.15  # of the AUROC on a starter's own sentences


@dataclass(frozen=True)
class HeldOutScores:
    """A version's held-out scores: its sentences' by their text, and those of any built-in negatives."""

    sentences: Mapping[str, Scored]
    background: Sequence[float] = ()
    survey: Survey | None = None
    """Of its pile. If it has enough answers, all figures come from it."""

    @classmethod
    def of(cls, sentences: Iterable[tuple[Labelled, float | None]], detector: Mapping[str, Tensor]) -> Self:
        """From sentences, each with its held-out score if it has one, and what is stored with a detector."""
        return cls(
            {
                text: (positive, score, source)
                for (text, positive, source), score in sentences
                if score is not None
            },
            background_scores(detector),
            Survey.among(detector),
        )

    @cached_property
    def measured(self) -> HeldOut:
        """The user's own. A handful that correct a starter say nothing of it."""
        own = [one for one in self.sentences.values() if one[2] not in MODEL_WRITTEN]
        found = HeldOut.of((positive, score, source == "correction") for positive, score, source in own)
        return found if found.enough or len(own) == len(self.sentences) else HeldOut.of([])

    @cached_property
    def everything(self) -> HeldOut:
        every = [
            (positive, score, source == "correction") for positive, score, source in self.sentences.values()
        ]
        return HeldOut.of([*every, *((False, score, False) for score in self.background)])

    @property
    def model_written(self) -> HeldOut:
        return HeldOut.of((*one[:2], False) for one in self.sentences.values() if one[2] in MODEL_WRITTEN)

    def shared_with(self, base: Self) -> tuple[Self, Self]:
        """The base's scores and these, for the sentences that have the same label in both."""
        theirs, both = base.sentences, bool(self.background and base.background)
        after = {
            text: one for text, one in self.sentences.items() if text in theirs and theirs[text][0] == one[0]
        }
        before = {text: (*theirs[text][:2], one[2]) for text, one in after.items()}
        return type(self)(before, base.background if both else ()), type(self)(
            after, self.background if both else ()
        )


@dataclass(frozen=True)
class Base:
    """The version that a new one follows.

    Its `scores` may include those of sentences that only the new one has.
    """

    reference: str
    threshold: float
    scores: HeldOutScores
    lends_threshold: bool = True
    """Whether the new one should have its false alarms."""


@dataclass(frozen=True)
class Setting:
    """A version's threshold, with the figures that explain it. Without enough sentences, it has none."""

    threshold: float
    thresholds: list[OperatingPoint] = field(default_factory=list)
    counts: tuple[int, int] | None = None
    auroc: float | None = None
    chosen: ChosenPoint | None = None
    """None unless a false-positive rate decided the threshold."""
    comparison: Comparison | None = None
    forgets: bool = False
    """Whether it does far worse than its base on the model-written sentences that they share."""
    follows_measured: bool = False
    """Whether its base has figures of its own, so that it must be shown to be no worse."""
    surveyed: Estimate | None = None

    @property
    def recall(self) -> float | None:
        """At its threshold, if there are enough sentences to know it."""
        known = self.counts and min(self.counts) >= FEWEST
        return next(
            (one.recall for one in self.thresholds if known and one.threshold == self.threshold), None
        )


def background_scores(detector: Mapping[str, Tensor]) -> list[float]:
    """The held-out scores of the texts that stood in for a version's own negatives, if any did."""
    return detector["background_scores"].tolist() if "background_scores" in detector else []


def settle(
    scores: HeldOutScores, rate: float | None, threshold: float | None, base: Base | None = None
) -> Setting:
    """Choose by `rate`, or keep `threshold`, or keep the base's false alarms, or else aim at few of them."""
    measured, (before, after) = (
        scores.survey or scores.measured,
        scores.shared_with(base.scores if base else HeldOutScores({})),
    )
    chosen = measured.choose(rate) if rate is not None and measured else None
    if chosen:
        threshold = chosen.threshold
    elif threshold is None and base and base.lends_threshold and scores.survey and base.scores.survey:
        threshold = scores.survey.threshold_for(base.scores.survey.at(base.threshold).false_positive_rate)
    elif threshold is None and base and base.lends_threshold:
        old, new = (
            (before.measured, after.measured) if after.measured else (before.everything, after.everything)
        )
        threshold = new.threshold_like(old.at(base.threshold)) if new else base.threshold
    elif threshold is None:
        threshold = _aimed(scores)
    written = after.model_written
    forgets = written.enough and written.auroc < before.model_written.auroc - _FORGOTTEN
    setting = Setting(threshold, forgets=forgets, follows_measured=bool(base and base.scores.measured))
    if not measured:
        return setting
    if base and after.measured:
        comparison = compare(base.reference, before.measured, after.measured, (base.threshold, threshold))
        setting = replace(setting, comparison=comparison)
    if scores.survey:
        setting = replace(setting, surveyed=scores.survey.estimate(threshold))
    table = measured.table(threshold)
    return replace(setting, thresholds=table, counts=measured.counts, auroc=measured.auroc, chosen=chosen)


def _aimed(scores: HeldOutScores) -> float:
    """A threshold for few false alarms: the best such for a pile, and otherwise never below even odds."""
    if scores.survey:  # one surprising answer can make it seem worth flagging a quarter of the pile
        return max(scores.survey.best_threshold(), scores.survey.threshold_for(_AIMED_RATE))
    if (own := scores.measured).enough and own.counts[1] >= _FEW_NEGATIVES:
        return max(EVEN_ODDS, own.threshold_for(_AIMED_RATE))
    if own.enough:  # a normal curve through a few negatives is steadier than the highest of them
        odds = logit(own.scores[~own.labels].clip(1e-6, 1 - 1e-6))
        high = t.isf(
            _AIMED_RATE, len(odds) - 1, odds.mean(), odds.std(ddof=1) * (1 + 1 / len(odds)) ** 0.5 + 1e-9
        )
        return max(EVEN_ODDS, min(round(float(expit(high)), 2), own.threshold_for(0)))
    if not (every := scores.everything).enough:
        return EVEN_ODDS
    # Real texts lie nearer to the positives than stand-ins do, so it stays close under the positives.
    under = np.floor(100 * np.quantile(every.scores[every.labels], _GIVEN_UP)).item() / 100
    return max(EVEN_ODDS, every.threshold_for(_AIMED_RATE), min(under, _HIGHEST_GUESS))
