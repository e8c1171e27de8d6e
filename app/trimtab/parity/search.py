"""The search for parity: scan for the first crossing, then land on it. No tensors here."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal, TypeAlias, TypeVar

T = TypeVar("T")
Reason: TypeAlias = Literal["parity", "already_even", "jump", "collapsed", "no_probability", "not_reached"]

PAPERS_MAX_K = 300
LEAST_MASS = 0.02
"""Two sides that hold less between them are not at parity, however small their gap."""
_LANDINGS = 6
_NUDGES = tuple(sign * step / 50 for step in range(1, 13) for sign in (-1, 1))


@dataclass(frozen=True, slots=True)
class Measurement:
    amount: float
    """Of steering. 9.4 means nine experts, and the tenth at a strength of 0.4."""
    chances: tuple[float, float]

    @property
    def gap(self) -> float:
        return self.chances[0] - self.chances[1]

    @property
    def mass(self) -> float:
        return self.chances[0] + self.chances[1]

    @property
    def weaker(self) -> int:
        return int(self.gap > 0)

    @property
    def least_mass(self) -> float:
        """For the unsteered point: what the sides must still hold, under steering, to be compared at all.

        Enough experts of any concept wreck the model, and then every gap closes. Real parity raises the
        weaker side, so that may lose no more than a quarter, and the two together no more than two thirds.
        """
        return max(LEAST_MASS, 2 * 0.75 * min(self.chances), self.mass / 3)


@dataclass(frozen=True)
class Outcome:
    reason: Reason
    best: Measurement
    """At parity, or else the nearest to it where the sides have kept their probability."""
    curve: list[Measurement]
    """Every point measured, by amount."""
    across: tuple[Measurement, Measurement] | None = None
    """Where the gap crosses zero without closing, the nearest point on each side."""

    @property
    def reached(self) -> bool:
        return self.reason in ("parity", "already_even")


Asking: TypeAlias = Generator[Sequence[float], Sequence[Measurement], T]
"""Yields amounts of the weaker side's concept, and is sent the point at each."""


def k_and_strength(amount: float) -> tuple[int, float]:
    """How many experts move, and how far the last one does."""
    return ceil(amount), round(amount + 1 - ceil(amount), 6)


@dataclass(frozen=True)
class Search:
    grid: Sequence[float]
    """The amounts to scan, rising."""
    tolerance: float
    share: float = 1.0
    """The gap must also be within this share of what both sides hold."""
    thorough: bool = True
    """Whether to try a start with no real probability, and to look around a jump.

    In bfloat16 most jumps are only rounding, and parity lies beside them.
    """

    def closed(self, point: Measurement, least_mass: float) -> bool:
        return point.mass >= least_mass and abs(point.gap) <= min(self.tolerance, self.share * point.mass)

    def run(self, start: Measurement, width: int) -> Asking[Outcome]:
        """From the unsteered point, asking for at least `width` amounts at a time."""
        if self.closed(start, LEAST_MASS):
            return Outcome("already_even", start, [start])
        curve = [start]
        hopeful = start.gap and (self.thorough or start.mass >= LEAST_MASS)
        crossing = (yield from self._scan(curve, width)) if hopeful else None
        across = (yield from self._land(curve, *crossing)) if crossing else None
        curve.sort(key=lambda point: point.amount)
        if best := next((point for point in curve if self.closed(point, start.least_mass)), None):
            return Outcome("parity", best, curve)
        intact = [point for point in curve if point.mass >= start.least_mass]
        best = min(intact, key=lambda point: abs(point.gap), default=start)
        return Outcome(self._why_not(curve, across), best, curve, across)

    def _why_not(
        self, curve: Sequence[Measurement], across: tuple[Measurement, Measurement] | None
    ) -> Reason:
        if across:
            held = min(point.mass for point in curve if across[0].amount <= point.amount <= across[1].amount)
            if held >= LEAST_MASS:
                return "jump" if held >= curve[0].least_mass else "collapsed"
        if any(self.closed(point, LEAST_MASS) for point in curve):
            return "collapsed"
        return "no_probability" if across or all(one.mass < LEAST_MASS for one in curve) else "not_reached"

    def _scan(self, curve: list[Measurement], width: int) -> Asking[tuple[Measurement, Measurement] | None]:
        """Until a point is closed, or the gap has changed its sign between the two points returned."""
        before, done = curve[0], 0
        while amounts := self.grid[done : done + max(width, done // 8)]:
            done += len(amounts)
            for point in (yield amounts):
                curve.append(point)
                if self.closed(point, curve[0].least_mass):
                    return None
                if point.gap * before.gap < 0:
                    return before, point
                before = point if point.gap else before
        return None

    def _land(
        self, curve: list[Measurement], before: Measurement, after: Measurement
    ) -> Asking[tuple[Measurement, Measurement]]:
        """Narrow a crossing until a point is closed. Under top-k the gap has steps, so there may be none."""
        low, high = before.amount, after.amount
        for tries in range(_LANDINGS):
            share = before.gap / (before.gap - after.gap) if tries < 3 else 0.5  # a line can miss a step
            (point,) = yield [round(before.amount + share * (after.amount - before.amount), 4)]
            curve.append(point)
            if self.closed(point, curve[0].least_mass) or not point.gap:
                return before, after
            before, after = (point, after) if point.gap * before.gap > 0 else (before, point)
        nearby = [amount for nudge in _NUDGES if low < (amount := round(point.amount + nudge, 4)) < high]
        if self.thorough and nearby:
            curve += yield nearby
        return before, after
