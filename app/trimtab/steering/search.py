"""Decide which methods and amounts to try next when inducing is calibrated, and when to stop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from trimtab.steering.levels import MARGIN, Aims, Curve, Point, Trials, choose, effects, reaches
from trimtab.steering.methods import Method

_SHARES = (1 / 2, 1, 2 / 3, 1 / 2, 1 / 2)  # at each amount in turn. The second is usually near `medium`.
_GLANCE = 1 / 3
_OVERSHOT = 0.75  # an effect at the lowest amount that leaves too much below it to guesswork
_STRONGER = 1.25  # than `medium`, at least, is the highest amount that `strong` may choose
_HEADROOM = 1.25  # by which a method's effect may still grow, if its perplexity allows more


class Trial(NamedTuple):
    """A setting to measure."""

    method: Method
    amount: float
    """A strength, or a number of experts."""
    share: float
    """How much of the usual number of samples it gets."""


class Search:
    """Climbs the first method's amounts, and glances at the others. Only one that may beat it goes on."""

    def __init__(self, amounts: Mapping[Method, Sequence[float]], plain: Point, aims: Aims) -> None:
        self._ladders = {
            method: [Trial(method, *pair) for pair in zip(its, _SHARES, strict=False)]
            for method, its in amounts.items()
        }
        self._usual, *self._others = amounts
        self._plain, self._aims = plain, aims
        self._measured: Trials = {self._usual: [plain]}
        self._glances: Trials = {}

    def wanted(self) -> list[Trial]:
        """The trials of the next batch, or none when the search is over."""
        if len(points := self._measured[self._usual]) == 1:
            glances = [self._ladders[one][:2][-1]._replace(share=_GLANCE) for one in self._others]
            return self._ladders[self._usual][:2] + glances
        lowest = self._ladders[self._usual][0]
        overshot = points[1].amount == lowest.amount and effects("induce", points)[1] >= _OVERSHOT
        own = [lowest._replace(amount=lowest.amount / 2)] * overshot + self._higher(self._usual)
        return own or [trial for one in self._others if self._contends(one) for trial in self._higher(one)]

    def record(self, trial: Trial, point: Point) -> None:
        found = self._glances if trial.share == _GLANCE else self._measured
        points = found.setdefault(trial.method, [self._plain])
        points[1:] = sorted([*points[1:], point], key=lambda one: one.amount)

    def curve(self) -> Curve:
        """Choose the levels. A glance is reported, but rests on too few samples to be chosen."""
        curve = choose("induce", self._measured, self._aims)
        glances = {method: points for method, points in self._glances.items() if method not in self._measured}
        return replace(curve, others=curve.others | glances)

    def _higher(self, method: Method) -> list[Trial]:
        """A method's next trial, unless it has had its effect or costs too much already."""
        ladder = self._ladders[method]
        if not (points := self._measured.get(method)):
            return ladder[:2][-1:]
        found, highest = reaches("induce", points, self._aims), points[-1].amount
        met = found["medium"].effect >= self._aims["medium"].effect
        enough = effects("induce", points)[-1] == 1 or (met and found["medium"].amount * _STRONGER <= highest)
        if enough or found["strong"].amount < highest:
            return []
        return [trial for trial in ladder if trial.amount > points[-1].amount][:1]

    def _contends(self, method: Method) -> bool:
        """Whether what is known of a method promises more at `medium` than the first method has."""
        points, aim = self._measured.get(method) or self._glances[method], self._aims["medium"]
        own, rival = (
            reaches("induce", its, self._aims)["medium"] for its in (points, self._measured[self._usual])
        )
        hope = own.effect * (_HEADROOM if own.amount >= points[-1].amount else 1)
        return min(hope, aim.effect) > rival.effect + MARGIN
