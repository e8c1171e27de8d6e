"""An intervention is the steering that a user asks for. A plan turns a request's into one edit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
    concept: Reference
    mode: Mode
    method: Method
    strength: float
    k: int | None = None
    """Only for the method `experts`."""


@dataclass(frozen=True)
class Calibrated:
    concept: Reference
    mode: Mode
    level: Level


Intervention: TypeAlias = Explicit | Calibrated


@dataclass(frozen=True)
class Plan:
    """A request's interventions, kept apart so that more experts can join them."""

    units: Units
    top_experts: Sequence[TopExperts] = ()
    others: Sequence[Edit | None] = ()

    def edit(self, *more: TopExperts) -> Edit | None:
        return combine([do(self.units, [*self.top_experts, *more]), *self.others])


def plan(
    model: ModelInfo,
    interventions: Sequence[tuple[int, Explicit]],
    ranking: Callable[[int], Sequence[Expert]],
    statistics: Callable[[int], Statistics],
) -> Plan:
    """Each intervention comes with the id of its version, which `ranking` and `statistics` take."""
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
