"""What a user may ask for, and do(c, k): from a concept's experts to the edit that the engine applies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import fsum
from typing import TypeAlias

import torch

from trimtab.engine.edits import Edit
from trimtab.experts.methods import Level, Method, Mode, combine, steer
from trimtab.experts.ranking import Expert
from trimtab.experts.references import Reference
from trimtab.experts.statistics import Statistics
from trimtab.model.model import Model, Units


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
Pull: TypeAlias = tuple[Sequence[Expert], float]
"""A concept's top k experts, and a strength."""


def do(units: Units, interventions: Iterable[Pull]) -> Edit | None:
    """Move each given expert to its mean over the positives: `z * (1 - s) + s * on_mean` at strength s.

    At strength 1 that is the paper's equation 2.
    A unit that several of them set moves to the mean of their targets, weighted by strength, as far as
    the strongest would move it. Their order does not matter, to the last bit.
    """
    pulls: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for experts, strength in interventions:
        for expert in experts if strength else ():
            pulls[units.number(expert.layer, expert.unit)].append((strength, expert.on_mean))
    if not pulls:
        return None

    numbers = sorted(pulls)
    s = torch.tensor([max(strength for strength, _ in pulls[number]) for number in numbers])
    target = torch.tensor([_weighted_mean(pulls[number]) for number in numbers])
    return Edit(torch.tensor(numbers), scale=1 - s, shift=s * target)


@dataclass(frozen=True)
class Plan:
    """A request's interventions, kept apart so that more experts can join them."""

    units: Units
    pulls: Sequence[Pull] = ()
    others: Sequence[Edit | None] = ()

    def edit(self, *more: Pull) -> Edit | None:
        return combine([do(self.units, [*self.pulls, *more]), *self.others])


def plan(
    model: Model,
    interventions: Sequence[tuple[int, Explicit]],
    ranking: Callable[[int], Sequence[Expert]],
    statistics: Callable[[int], Statistics],
) -> Plan:
    """Each intervention comes with the id of its version, which `ranking` and `statistics` take."""
    pulls = [(ranking(its)[: one.k], one.strength) for its, one in interventions if one.method == "experts"]
    # Sorted, so that their order in the request does not move the last bit of a sum.
    others = sorted(
        (its, one.mode, one.method, one.strength) for its, one in interventions if one.method != "experts"
    )
    edits = [
        steer(model.stream, statistics(its), mode, method, strength) for its, mode, method, strength in others
    ]
    return Plan(model.units, pulls, edits)


def _weighted_mean(pulls: Sequence[tuple[float, float]]) -> float:
    return fsum(weight * value for weight, value in pulls) / fsum(weight for weight, _ in pulls)
