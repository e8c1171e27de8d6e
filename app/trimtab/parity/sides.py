"""The search for parity among any number of sides. It raises one side at a time, and holds no tensors."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar

from trimtab.parity.contrast import Contrast
from trimtab.parity.search import LEAST_MASS, Measurement, Outcome, Reason, Search

T = TypeVar("T")
Amounts: TypeAlias = tuple[float, ...]
"""The amount of steering with each side's concept."""


@dataclass(frozen=True, slots=True)
class Point:
    """Each side's probability under some steering."""

    amounts: Amounts
    chances: tuple[float, ...]


@dataclass(frozen=True)
class Solution:
    """How a search ended, and what it measured on the way."""

    reason: Reason
    best: Point
    """The point at parity, or else the nearest to it where the sides have kept their probability."""
    curve: list[Point]
    """Every point, by its total amount. The first is the unsteered one."""
    stuck: frozenset[int] = frozenset()
    """The sides that no amount of their concept brought up to their share."""

    @property
    def reached(self) -> bool:
        return self.reason in ("parity", "already_even")


Asking: TypeAlias = Generator[Sequence[Amounts], Sequence[Point], T]
"""A generator that yields amounts to try, and is sent their points."""


def even_out(contrast: Contrast, search: Search, start: Point, width: int) -> Asking[Solution]:
    """Search from the unsteered point `start`, asking for at least `width` points at once."""
    if len(contrast.sides) > 2:
        return (yield from (_each_alone if search.near else _in_turn)(contrast, search, start, width))
    seen = {start.amounts: start}
    side, scaled = contrast.weakest(start.chances), partial(_side_by_side, contrast)
    outcome, best = yield from _raise(side, search, start, scaled, width, seen)
    stuck = frozenset([side] if outcome.stuck else ())
    return Solution(outcome.reason, best, _curve(seen), stuck)


def _in_turn(contrast: Contrast, search: Search, start: Point, width: int) -> Asking[Solution]:
    """Raise the side that is furthest below its share until it is level with the leader. Repeat."""
    shares, seen, path = contrast.shares, {start.amounts: start}, [start]
    evenly = min(chance / share for chance, share in zip(start.chances, shares, strict=True))
    least_mass = max(LEAST_MASS, 0.75 * evenly, sum(start.chances) / 3)  # as for two sides

    def closed(point: Point, least: float) -> bool:
        return (mass := sum(point.chances)) >= least and search.allows(contrast.gap(point.chances), mass)

    if closed(start, LEAST_MASS):
        return Solution("already_even", start, [start])
    stuck: dict[int, Reason] = {}
    jumped = False
    each = replace(search, thorough=False)
    for _ in range(search.turns * len(shares)):
        if len(free := [side for side in range(len(shares)) if side not in stuck]) < 2:
            break
        side = min(free, key=lambda side: path[-1].chances[side] / shares[side])
        as_two = partial(_against_the_leader, shares, side, free)
        outcome, point = yield from _raise(side, each, path[-1], as_two, width, seen)
        if outcome.reason == "already_even":
            break
        if outcome.across and outcome.reason == "jump":
            point, jumped = seen[_with(point.amounts, side, outcome.across[1].amount)], True
        if outcome.stuck:
            stuck[side] = outcome.reason
        elif sum(point.chances) < least_mass:
            stuck[side] = "collapsed"
        elif closed(point, least_mass):
            return Solution("parity", point, _curve(seen))
        else:
            path.append(point)
    best = min(path, key=lambda point: (point.chances.count(0), contrast.gap(point.chances)))
    reason = next(iter(stuck.values()), "jump" if jumped else "not_reached")
    return Solution(reason, best, _curve(seen), frozenset(stuck))


def _each_alone(contrast: Contrast, search: Search, start: Point, width: int) -> Asking[Solution]:
    """For a rough search: raise each side that is behind by itself, since one concept can drown another.

    No point need be near parity. It is enough that each side is near its share at some point.
    """
    if search.allows(contrast.gap(start.chances), sum(start.chances)):
        return Solution("already_even", start, [start])
    seen, scaled, sides = {start.amounts: start}, contrast.scaled(start.chances), range(len(contrast.sides))
    stuck: dict[int, Reason] = {}
    for side in (side for side in sides if scaled[side] < max(scaled)):
        as_two = partial(_against_the_leader, contrast.shares, side, sides)
        outcome, _ = yield from _raise(side, search, start, as_two, width, seen)
        if outcome.stuck:
            stuck[side] = outcome.reason
    return Solution(next(iter(stuck.values()), "jump"), start, _curve(seen), frozenset(stuck))


def _raise(
    side: int,
    search: Search,
    start: Point,
    as_two: Callable[[Sequence[float]], tuple[float, float]],
    width: int,
    seen: dict[Amounts, Point],
) -> Asking[tuple[Outcome, Point]]:
    """Raise one side's amount from `start` until the two probabilities that `as_two` gives are even."""

    def measured(point: Point) -> Measurement:
        seen[point.amounts] = point
        return Measurement(point.amounts[side], as_two(point.chances))

    further = [amount for amount in search.grid if amount > start.amounts[side]]
    asking = replace(search, grid=further).run(measured(start), width)
    try:
        amounts = next(asking)
        while True:
            points = yield [_with(start.amounts, side, amount) for amount in amounts]
            amounts = asking.send([measured(point) for point in points])
    except StopIteration as done:
        return done.value, seen[_with(start.amounts, side, done.value.best.amount)]


def _side_by_side(contrast: Contrast, chances: Sequence[float]) -> tuple[float, float]:
    return _adding_up(sum(chances), *contrast.scaled(chances))


def _against_the_leader(
    shares: Sequence[float], side: int, free: Sequence[int], chances: Sequence[float]
) -> tuple[float, float]:
    """The probabilities of a side and of the other `free` one that is furthest ahead, each over its share."""
    scaled = {one: chances[one] / shares[one] for one in free}
    return _adding_up(sum(chances), scaled.pop(side), max(scaled.values()))


def _adding_up(total: float, first: float, second: float) -> tuple[float, float]:
    """Two values in the same ratio that add up to the sides' real total, by which a collapse is told."""
    factor = total / (first + second) if first or second else 0
    return first * factor, second * factor


def _with(amounts: Amounts, side: int, amount: float) -> Amounts:
    return (*amounts[:side], amount, *amounts[side + 1 :])


def _curve(seen: dict[Amounts, Point]) -> list[Point]:
    return sorted(seen.values(), key=lambda point: sum(point.amounts))
