"""Settle a new detector's threshold, from the rate that was asked for or from the version that it follows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from trimtab.detection.measures.comparison import Comparison, compare
from trimtab.detection.measures.thresholds import DEFAULT_THRESHOLD, ChosenPoint, HeldOut, OperatingPoint
from trimtab.sentences.labelled import Labelled

Scored: TypeAlias = tuple[bool, float, bool]
"""A sentence's label, its held-out score, and whether it is a correction."""


@dataclass(frozen=True)
class HeldOutScores:
    """A version's held-out scores: its sentences' by their text, and those of any built-in negatives."""

    own: Mapping[str, Scored]
    background: Sequence[float]

    @classmethod
    def of(cls, sentences: Iterable[tuple[Labelled, float | None]], background: Sequence[float]) -> Self:
        """From sentences, each with its held-out score if it has one."""
        own = {
            text: (positive, score, source == "correction")
            for (text, positive, source), score in sentences
            if score is not None
        }
        return cls(own, background)

    @property
    def measured(self) -> HeldOut:
        return HeldOut.of([*self.own.values(), *((False, score, False) for score in self.background)])

    def shared_with(self, base: "HeldOutScores") -> tuple[HeldOut, HeldOut]:
        """The base's scores and these, for the sentences that have the same label in both."""
        same = [text for text, one in self.own.items() if text in base.own and base.own[text][0] == one[0]]
        both = bool(self.background and base.background)
        before = {text: (*base.own[text][:2], self.own[text][2]) for text in same}
        after = {text: self.own[text] for text in same}
        return (
            HeldOutScores(before, base.background if both else ()).measured,
            HeldOutScores(after, self.background if both else ()).measured,
        )


@dataclass(frozen=True)
class Base:
    """The version that a new one follows."""

    reference: str
    threshold: float
    scores: HeldOutScores


@dataclass(frozen=True)
class Setting:
    """A version's threshold, with the figures that explain it."""

    threshold: float
    thresholds: list[OperatingPoint]
    chosen: ChosenPoint | None
    """None unless a false-positive rate decided the threshold."""
    comparison: Comparison | None = None


def settle(
    scores: HeldOutScores, rate: float | None, threshold: float | None, base: Base | None = None
) -> Setting:
    """Choose by `rate`, or else keep `threshold`, or else keep the base's false-positive rate."""
    measured = scores.measured
    before, after = scores.shared_with(base.scores) if base else (None, None)
    chosen = measured.choose(rate) if rate is not None and measured else None
    if chosen:
        threshold = chosen.threshold
    elif threshold is None and base:
        threshold = after.threshold_like(before.at(base.threshold)) if before and after else base.threshold
    elif threshold is None:
        threshold = DEFAULT_THRESHOLD
    comparison = None
    if base and before and after:
        comparison = compare(base.reference, before, after, (base.threshold, threshold))
    return Setting(threshold, measured.table(threshold), chosen, comparison)
