"""The search for parity between two sides: scan until the gap first crosses zero, then narrow in."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from math import ceil, log
from typing import Literal, TypeAlias, TypeVar

T = TypeVar("T")
Reason: TypeAlias = Literal["parity", "already_even", "jump", "collapsed", "no_probability", "not_reached"]

PAPERS_MAX_K = 300
LEAST_MASS = 0.02
"""The least probability that two sides must hold together to be at parity, however small their gap."""
_NUDGES = tuple(sign * step / 50 for step in range(1, 13) for sign in (-1, 1))


@dataclass(frozen=True, slots=True)
class Measurement:
    """The two sides' probabilities at one amount of steering."""

    amount: float
    """The amount of steering: 9.4 means nine experts in full, and the tenth at a strength of 0.4."""
    chances: tuple[float, float]

    @property
    def gap(self) -> float:
        return self.chances[0] - self.chances[1]

    @property
    def mass(self) -> float:
        return self.chances[0] + self.chances[1]

    @property
    def weaker(self) -> int:
        """The index of the less likely side."""
        return int(self.gap > 0)

    @property
    def least_mass(self) -> float:
        """The probability that the sides must keep under steering, if this is the unsteered measurement.

        Enough experts of any concept wreck the model, and then every gap closes. Real parity raises the
        weaker side, so that may lose no more than a quarter, and the two together no more than two thirds.
        """
        return max(LEAST_MASS, 2 * 0.75 * min(self.chances), self.mass / 3)


@dataclass(frozen=True)
class Outcome:
    """How a search ended, and what it measured on the way."""

    reason: Reason
    best: Measurement
    """The measurement at parity, or else the nearest to it where the sides have kept their probability."""
    curve: list[Measurement]
    """Every measurement, sorted by amount. The first is the unsteered one."""
    across: tuple[Measurement, Measurement] | None = None
    """If the gap crosses zero without closing, the nearest measurements before and after the crossing."""

    @property
    def reached(self) -> bool:
        return self.reason in ("parity", "already_even")

    @property
    def stuck(self) -> bool:
        """Whether no amount closed the gap or jumped over it."""
        return not self.reached and self.reason != "jump"


Asking: TypeAlias = Generator[Sequence[float], Sequence[Measurement], T]
"""A generator that yields amounts of the weaker side's concept to try, and is sent their measurements."""


def k_and_strength(amount: float) -> tuple[int, float]:
    """Split an amount into the number of experts and the strength of the last one: 9.4 -> (10, 0.4)."""
    return ceil(amount), round(amount + 1 - ceil(amount), 6)


def parts(amount: float) -> list[tuple[int, float]]:
    """An amount as interventions, each a k and a strength: 9.4 -> [(10, 0.4), (9, 1.0)]."""
    k, strength = k_and_strength(amount)
    return [part for part in ((k, strength), (k - 1 if strength < 1 else 0, 1.0)) if part[0]]


@dataclass(frozen=True)
class Search:
    """A search for the least steering that closes the gap to within `tolerance`."""

    grid: Sequence[float]
    """The amounts to scan, in ascending order."""
    tolerance: float
    share: float = 1.0
    """The gap must also be within this fraction of the two sides' total probability."""
    thorough: bool = True
    """Whether to search even if the sides start below `LEAST_MASS`, and to try amounts around a jump.

    In bfloat16 most jumps are only rounding, and parity lies beside them.
    """
    near: float = 0
    """For a rough search: any steering will do that leaves a gap under this fraction of the total."""
    landings: int = 6
    """How many amounts are tried within a crossing."""
    by_odds: bool = False
    """Whether to interpolate the sides' log-odds, which are straighter than the gap, and so land sooner."""
    turns: int = 6
    """With more than two sides, how often each may be raised, on average."""

    def allows(self, gap: float, mass: float) -> bool:
        """Whether a gap is small enough, between sides that together have this probability."""
        return abs(gap) <= min(self.tolerance, self.share * mass)

    def closed(self, point: Measurement, least_mass: float) -> bool:
        """Whether a measurement is at parity: its gap is small enough, and the sides hold `least_mass`."""
        near = point.amount > 0 and abs(point.gap) < self.near * point.mass
        return point.mass >= least_mass and (near or self.allows(point.gap, point.mass))

    def run(self, start: Measurement, width: int) -> Asking[Outcome]:
        """Search from the unsteered measurement `start`.

        The scan asks for at least `width` amounts at once.
        """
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
        """Try the grid's amounts in order, adding to `curve`, until the gap closes or changes its sign.

        If it changes its sign, return the measurements on either side.
        """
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
        """Narrow a crossing until the gap closes, and return the last two measurements that bracket it.

        Under top-k the gap has steps, so interpolation can miss, and the gap may never close.
        """
        low, high, point = before.amount, after.amount, after
        for tries in range(self.landings):
            by_odds = self.by_odds and all((*before.chances, *after.chances))
            first, last = (
                log(one.chances[0] / one.chances[1]) if by_odds else one.gap for one in (before, after)
            )
            share = first / (first - last) if tries < 3 else 0.5  # interpolate, then bisect
            (point,) = yield [round(before.amount + share * (after.amount - before.amount), 4)]
            curve.append(point)
            if self.closed(point, curve[0].least_mass) or not point.gap:
                return before, after
            before, after = (point, after) if point.gap * before.gap > 0 else (before, point)
        nearby = [amount for nudge in _NUDGES if low < (amount := round(point.amount + nudge, 4)) < high]
        if self.thorough and nearby:
            curve += yield nearby
        return before, after
