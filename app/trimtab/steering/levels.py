"""Choose the strengths for `light`, `medium` and `strong` from a measured curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from sklearn.isotonic import isotonic_regression

from trimtab.steering.methods import Level, Method, Mode


@dataclass(frozen=True)
class Point:
    """What the samples at one strength were like."""

    strength: float
    concept_rate: float
    """The share of the samples that the concept's detector flags."""
    perplexity: float
    """The samples' perplexity under the unsteered model."""
    distinct_trigrams: float
    mean_tokens: float
    ordinary_perplexity_ratio: float | None
    """The factor by which suppressing is expected to raise the perplexity of ordinary text."""


# A concept's calibration for one mode: the measured points, and the levels chosen from them.
@dataclass(frozen=True)
class Curve:
    method: Method
    levels: dict[Level, float]
    """Each level's strength."""
    points: list[Point]


Calibration: TypeAlias = dict[Mode, Curve]


@dataclass(frozen=True)
class _Aim:
    """The effect that a level aims for, and the limits on what it may cost."""

    effect: float
    """The share of the way from the unsteered concept rate to 1, or to 0."""
    perplexity: float
    """The largest factor by which the samples' perplexity may rise."""
    kept: float
    """The smallest share of the distinct trigrams, and of the length, that must remain."""
    ordinary: float = np.inf
    """The largest factor by which the perplexity of ordinary text may rise."""


_LEAST_ROOM = 0.2

# Short samples only begin to loop, so a small loss of trigrams here is a large one in a longer text.
# Text that avoids what its prompt leads to is unlikely by design, so suppression is held to ordinary text.
_AIMS: Mapping[Mode, Mapping[Level, _Aim]] = {
    "induce": {
        "light": _Aim(0.45, perplexity=1.3, kept=0.985),
        "medium": _Aim(0.95, perplexity=1.5, kept=0.985),
        "strong": _Aim(1.0, perplexity=2.5, kept=0.9),
    },
    "suppress": {
        "light": _Aim(0.75, perplexity=1.6, kept=0.9, ordinary=1.06),
        "medium": _Aim(0.9, perplexity=2.0, kept=0.88, ordinary=1.1),
        "strong": _Aim(1.0, perplexity=3.0, kept=0.8, ordinary=1.25),
    },
}
# An answer ends by itself, so its length varies by more than those limits allow. It is also scored after
# its prompt, and so gets less likely just by turning to a topic that the prompt did not ask about.
_AIMS_FOR_ANSWERS: Mapping[Mode, Mapping[Level, _Aim]] = {
    "induce": {
        "light": _Aim(0.45, perplexity=1.3, kept=0.8),
        "medium": _Aim(0.95, perplexity=2.0, kept=0.8),
        "strong": _Aim(1.0, perplexity=3.0, kept=0.7),
    },
    "suppress": _AIMS["suppress"],
}


def choose(mode: Mode, points: Sequence[Point], answers: bool = False) -> dict[Level, float]:
    """Choose for each level the lowest strength that has its effect, or the highest that its costs allow.

    `points` begin at strength 0. Each rests on few samples, so they are made monotone before they are
    interpolated. The samples' costs are taken to grow with the square of the strength. `answers` is for a
    model that answers its prompt.
    """
    plain, measured = points[0], np.array([point.strength for point in points])
    strengths = np.linspace(0, measured[-1], 201)[1:]

    def curve(values: Sequence[float], power: int = 2) -> np.ndarray:
        return np.asarray(np.interp(strengths**power, measured**power, isotonic_regression(values)))

    effect = curve(_effects(mode, points), power=1)
    perplexity = np.exp(curve([np.log(point.perplexity / plain.perplexity) for point in points]))
    repetition = curve([1 - point.distinct_trigrams / plain.distinct_trigrams for point in points])
    shortening = curve([1 - point.mean_tokens / plain.mean_tokens for point in points])
    ordinary = curve([point.ordinary_perplexity_ratio or 1 for point in points], power=1)

    levels = {}
    for level, aim in (_AIMS_FOR_ANSWERS if answers else _AIMS)[mode].items():
        too_costly = (perplexity > aim.perplexity) | (ordinary > aim.ordinary)
        too_costly |= np.maximum(repetition, shortening) > 1 - aim.kept
        enough = strengths[too_costly | (effect >= aim.effect)]
        levels[level] = round(float(enough.min(initial=strengths[-1])), 3)
    return levels


def settled(mode: Mode, points: Sequence[Point], answers: bool = False) -> bool:
    """Whether calibration can stop, because measuring a higher strength could change no level."""
    return _effects(mode, points)[-1] == 1 or choose(mode, points, answers)["strong"] < points[-1].strength


def _effects(mode: Mode, points: Sequence[Point]) -> list[float]:
    """Each point's effect: the share of the way from the unsteered concept rate to 1, or to 0.

    Where the unsteered samples leave little to change, a change is luck. All effects are then 0, and the
    costs alone decide.
    """
    left = [1 - point.concept_rate if mode == "induce" else point.concept_rate for point in points]
    return [1 - share / left[0] if left[0] >= _LEAST_ROOM else 0 for share in left]


def steering_warnings(calibration: Calibration) -> list[str]:
    """A warning for the user if even `strong` induces the concept in under half of the samples."""
    if not (curve := calibration.get("induce")):
        return []
    strengths, rates = zip(*((point.strength, point.concept_rate) for point in curve.points), strict=True)
    if (rate := np.interp(curve.levels["strong"], strengths, rates)) >= 0.5:
        return []
    return [
        f"This concept steers weakly: even at strong, only {rate:.0%} of fluent samples show it. "
        "Upload positives that have more in common."
    ]
