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
    """The share that the concept's detector flags."""
    perplexity: float
    """Under the unsteered model."""
    distinct_trigrams: float
    mean_tokens: float
    ordinary_perplexity_ratio: float | None
    """When suppressing: the expected factor on the perplexity of ordinary text."""


@dataclass(frozen=True)
class Curve:
    method: Method
    levels: dict[Level, float]
    """Each level's strength."""
    points: list[Point]


Calibration: TypeAlias = dict[Mode, Curve]


@dataclass(frozen=True)
class _Aim:
    effect: float
    """The share of the way from the unsteered concept rate to 1, or to 0."""
    perplexity: float
    """The most that it may rise, as a factor."""
    kept: float
    """The least that is kept of the distinct trigrams, and of the length."""
    ordinary: float = np.inf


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


def choose(mode: Mode, points: Sequence[Point]) -> dict[Level, float]:
    """For each level, the gentlest strength that has its effect, or else the most that its costs allow.

    `points` begin at strength 0. They are few samples each, so they are first made monotone, and then joined
    by straight lines. Costs grow with the square of the strength.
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
    for level, aim in _AIMS[mode].items():
        too_costly = (perplexity > aim.perplexity) | (ordinary > aim.ordinary)
        too_costly |= np.maximum(repetition, shortening) > 1 - aim.kept
        enough = strengths[too_costly | (effect >= aim.effect)]
        levels[level] = round(float(enough.min(initial=strengths[-1])), 3)
    return levels


def settled(mode: Mode, points: Sequence[Point]) -> bool:
    """Whether a stronger setting could change no level."""
    return _effects(mode, points)[-1] == 1 or choose(mode, points)["strong"] < points[-1].strength


def _effects(mode: Mode, points: Sequence[Point]) -> list[float]:
    """Where the unsteered samples leave little to change, a change is luck, and the costs alone decide."""
    left = [1 - point.concept_rate if mode == "induce" else point.concept_rate for point in points]
    return [1 - share / left[0] if left[0] >= _LEAST_ROOM else 0 for share in left]


def steering_warnings(calibration: Calibration) -> list[str]:
    if not (curve := calibration.get("induce")):
        return []
    strengths, rates = zip(*((point.strength, point.concept_rate) for point in curve.points), strict=True)
    if (rate := np.interp(curve.levels["strong"], strengths, rates)) >= 0.5:
        return []
    return [
        f"This concept steers weakly: even at strong, only {rate:.0%} of fluent samples show it. "
        "Upload positives that have more in common."
    ]
