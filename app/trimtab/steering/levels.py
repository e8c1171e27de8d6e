"""Choose the method and the strength for `light`, `medium` and `strong` from measured curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.isotonic import isotonic_regression

from trimtab.steering.methods import Level, Method, Mode


@dataclass(frozen=True)
class Point:
    """What the samples at one strength were like."""

    strength: float
    concept_rate: float
    """The share of the samples that show the concept."""
    perplexity: float
    """The samples' perplexity under the unsteered model."""
    distinct_trigrams: float
    mean_tokens: float
    ordinary_perplexity_ratio: float | None
    """The factor by which suppressing is expected to raise the perplexity of ordinary text."""
    k: int | None = None
    """The number of experts, which that method varies in place of its strength."""

    @property
    def amount(self) -> float:
        return self.strength if self.k is None else self.k


@dataclass(frozen=True)
class LevelSetting:
    """What one level applies, and the share of samples that are then expected to show the concept."""

    method: Method
    strength: float
    k: int | None
    concept_rate: float


Trials: TypeAlias = dict[Method, list[Point]]
"""The points that were measured for each method. Each list begins with the unsteered model's."""


@dataclass(frozen=True)
class Curve:
    """A concept's calibration for one mode. `method` is the best at `medium` of those with a strength."""

    method: Method
    levels: dict[Level, float]
    """Each level's strength, for that method."""
    points: list[Point]
    chosen: dict[Level, LevelSetting]
    """The best of all methods for each level."""
    others: Trials = field(default_factory=dict)
    key_words: list[str] = field(default_factory=list)
    """The words that weigh most in the method `words`."""


Calibration: TypeAlias = dict[Mode, Curve]


@dataclass(frozen=True)
class Aim:
    """The effect that a level aims for, and the limits on what it may cost."""

    effect: float
    """The share of the way from the unsteered concept rate to 1, or to 0."""
    perplexity: float
    """The largest factor by which the samples' perplexity may rise."""
    variety: float
    """The smallest share of the distinct trigrams that must remain."""
    length: float
    """The smallest share of the length that must remain."""
    ordinary: float = np.inf
    """The largest factor by which the perplexity of ordinary text may rise."""


Aims: TypeAlias = Mapping[Level, Aim]

# `medium` promises a perplexity of 1.5 times, and keeps room for the luck of a few samples.
# Short samples only begin to loop, so a small loss of trigrams here is a large one in a longer text.
INDUCING: Aims = {
    "light": Aim(0.45, perplexity=1.3, variety=0.97, length=0.9),
    "medium": Aim(0.95, perplexity=1.42, variety=0.97, length=0.9),
    "strong": Aim(1.0, perplexity=2.5, variety=0.9, length=0.85),
}
# An answer ends by itself, so its length varies by more than those limits allow. It is also scored after
# its prompt, and so gets less likely just by turning to a topic that the prompt did not ask about.
INDUCING_CHAT: Aims = {
    "light": Aim(0.45, perplexity=1.6, variety=0.97, length=0.8),
    "medium": Aim(0.9, perplexity=2.25, variety=0.97, length=0.8),
    "strong": Aim(1.0, perplexity=3.5, variety=0.9, length=0.7),
}
# An encoder-decoder's answers are short, and repeat themselves by chance.
INDUCING_ANSWERS: Aims = {
    "light": Aim(0.45, perplexity=1.3, variety=0.8, length=0.8),
    "medium": Aim(0.95, perplexity=2.0, variety=0.8, length=0.8),
    "strong": Aim(1.0, perplexity=3.0, variety=0.7, length=0.7),
}
# Text that avoids what its prompt leads to is unlikely by design, so suppression is held to ordinary text.
# Each level goes as far as that allows, since no rate of an unwanted concept is low enough.
SUPPRESSING: Aims = {
    "light": Aim(np.inf, perplexity=2.0, variety=0.9, length=0.9, ordinary=1.05),
    "medium": Aim(np.inf, perplexity=2.5, variety=0.88, length=0.88, ordinary=1.1),
    "strong": Aim(np.inf, perplexity=3.5, variety=0.8, length=0.8, ordinary=1.25),
}

_APART = 1.2  # times the next lighter level's amount, at least
_LEAST_ROOM = 0.2
MARGIN = 0.15
"""By how much effect a method must beat the first, since the best of several is partly luck."""
_WEAK = 0.6


class Reach(NamedTuple):
    """How far one method gets towards one aim."""

    amount: float
    effect: float
    concept_rate: float


def choose(mode: Mode, trials: Trials, aims: Aims) -> Curve:
    """Choose for each level the method with the most effect, up to the level's aim and within its costs."""
    found = {method: reaches(mode, points, aims, apart=True) for method, points in trials.items()}
    usual = next(iter(trials))

    def best(level: Level, methods: Sequence[Method]) -> Method:
        return max(
            methods,
            key=lambda one: min(found[one][level].effect, aims[level].effect) + MARGIN * (one == usual),
        )

    def choice(level: Level) -> LevelSetting:
        amount, _, rate = found[method := best(level, list(trials))][level]
        strength, k = (1.0, max(round(amount), 1)) if method == "experts" else (amount, None)
        return LevelSetting(method, strength, k, rate)

    main = best("medium", [method for method in trials if method != "experts"])
    return Curve(
        method=main,
        levels={level: reach.amount for level, reach in found[main].items()},
        points=trials[main],
        chosen={level: choice(level) for level in aims},
        others={method: points for method, points in trials.items() if method != main},
    )


def has_room(mode: Mode, plain: Point) -> bool:
    """Whether the unsteered samples leave enough to change. If not, a change in their rate is luck."""
    return _left(mode, plain) >= _LEAST_ROOM


def reaches(mode: Mode, points: Sequence[Point], aims: Aims, apart: bool = False) -> dict[Level, Reach]:
    """For each level, the lowest amount that has its effect, or the highest that its costs allow.

    Each point rests on few samples, so they are made monotone before they are interpolated. The samples'
    costs are taken to grow with the square of the amount. With `apart`, of two levels that would be nearly
    alike the stronger goes further, or, if its costs forbid that, the lighter less far.
    """
    plain, measured = points[0], np.array([point.amount for point in points])
    amounts = np.linspace(0, measured[-1], 201)[1:]

    def curve(values: Sequence[float], power: int = 2, rising: bool = True) -> np.ndarray:
        monotone = isotonic_regression(values, increasing=rising)
        return np.asarray(np.interp(amounts**power, measured**power, monotone))

    effect = curve(effects(mode, points), power=1)
    rate = curve([point.concept_rate for point in points], power=1, rising=mode == "induce")
    perplexity = np.exp(curve([np.log(point.perplexity / plain.perplexity) for point in points]))
    variety = curve([point.distinct_trigrams / plain.distinct_trigrams for point in points], rising=False)
    length = curve([point.mean_tokens / plain.mean_tokens for point in points], rising=False)
    ordinary = curve([point.ordinary_perplexity_ratio or 1 for point in points], power=1)

    stops: list[int] = []
    for aim in aims.values():
        done = effect >= aim.effect
        if apart and stops:
            done &= amounts >= _APART * amounts[stops[-1]]
        stop = done | (perplexity > aim.perplexity) | (ordinary > aim.ordinary)
        stop |= (variety < aim.variety) | (length < aim.length)
        stops.append(int(stop.argmax()) if stop.any() else len(stop) - 1)
    for lighter in reversed(range(len(stops) - 1) if apart else ()):
        stops[lighter] = max(min(stops[lighter], int((stops[lighter + 1] + 1) / _APART) - 1), 0)
    return {
        level: Reach(round(float(amounts[at]), 3), float(effect[at]), round(float(rate[at]), 3))
        for level, at in zip(aims, stops, strict=True)
    }


def effects(mode: Mode, points: Sequence[Point]) -> list[float]:
    """Each point's effect: the share of the way from the unsteered concept rate to 1, or to 0.

    Without room for one, all effects are 0, and the costs alone decide.
    """
    room = has_room(mode, points[0])
    return [1 - _left(mode, point) / _left(mode, points[0]) if room else 0 for point in points]


def _left(mode: Mode, point: Point) -> float:
    return 1 - point.concept_rate if mode == "induce" else point.concept_rate


def steering_warnings(calibration: Calibration) -> list[str]:
    """Warnings for the user if `medium` induces the concept in too few samples, or if levels are alike."""
    alike = (mode for mode, curve in calibration.items() if len({*curve.chosen.values()}) < len(curve.chosen))
    found = [
        f"Its levels that {mode} it are alike, since even the least steering spoils the text."
        for mode in alike
    ]
    if (rate := round(calibration["induce"].chosen["medium"].concept_rate, 2)) < _WEAK:
        found.append(
            f"This concept steers weakly: at medium, only {rate:.0%} of samples show it. Upload positives "
            "that name it in many different words, and negatives from the same source about other things."
        )
    return found
