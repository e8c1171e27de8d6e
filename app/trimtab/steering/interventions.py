"""An intervention is the steering that a user asks for. A plan turns all of a request's into one edit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from trimtab.engine.edits import Edit
from trimtab.experts.do import TopExperts, do
from trimtab.experts.ranking import Expert
from trimtab.model.info import ModelInfo, Units
from trimtab.references import Reference
from trimtab.steering.methods import Level, Method, Mode, combine, steer
from trimtab.steering.statistics import Statistics


@dataclass(frozen=True)
class Explicit:
    """An intervention that gives its method and strength."""

    concept: Reference
    mode: Mode
    method: Method
    strength: float
    k: int | None = None
    """The number of experts. Only the method `experts` has one."""


@dataclass(frozen=True)
class Calibrated:
    """An intervention that names a level, and takes its method and strength from the calibration."""

    concept: Reference
    mode: Mode
    level: Level


Intervention: TypeAlias = Explicit | Calibrated


@dataclass(frozen=True)
class Plan:
    """A request's interventions, not yet combined, so that the search for parity can add more experts."""

    units: Units
    top_experts: Sequence[TopExperts] = ()
    others: Sequence[Edit | None] = ()

    def edit(self, *more: TopExperts) -> Edit | None:
        """Combine the interventions and any further experts into one edit. None means no change."""
        return self._combined(more) if more else self._own

    @cached_property
    def _own(self) -> Edit | None:
        return self._combined(())

    def _combined(self, more: Sequence[TopExperts]) -> Edit | None:
        return combine([do(self.units, [*self.top_experts, *more]), *self.others])


def plan(
    model: ModelInfo,
    interventions: Sequence[tuple[int, Explicit]],
    ranking: Callable[[int], Sequence[Expert]],
    statistics: Callable[[int], Statistics],
) -> Plan:
    """Build the plan for some interventions.

    Each comes with the id of its concept's version, by which `ranking` and `statistics` look up what was
    learned.
    """
    top_experts = [
        (ranking(its)[: one.k], one.strength) for its, one in interventions if one.method == "experts"
    ]
    # Sorted, so that their order in the request does not move the last bit of a sum.
    others = sorted(
        (its, one.mode, one.method, one.strength) for its, one in interventions if one.method != "experts"
    )
    edits = [
        steer(model.stream, statistics(its), mode, method, strength) for its, mode, method, strength in others
    ]
    return Plan(model.units, top_experts, edits)
