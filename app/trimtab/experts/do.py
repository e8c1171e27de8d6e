"""do(c, k): set a concept's top k experts to the values that they have when the concept is present."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import fsum
from typing import TypeAlias

import torch

from trimtab.engine.edits import Edit
from trimtab.experts.ranking import Expert
from trimtab.model.info import Units

TopExperts: TypeAlias = tuple[Sequence[Expert], float]
"""A concept's top k experts, and the strength to apply them at."""


def do(units: Units, interventions: Iterable[TopExperts]) -> Edit | None:
    """Move each given expert to its mean over the positives: `z * (1 - s) + s * on_mean` at strength s.

    At strength 1 that is the paper's equation 2.
    A unit that several of them set moves to the mean of their targets, weighted by strength, as far as
    the strongest would move it. Their order does not matter, to the last bit.
    """
    targets: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for experts, strength in interventions:
        for expert in experts if strength else ():
            targets[units.number(expert.layer, expert.unit)].append((strength, expert.on_mean))
    if not targets:
        return None

    numbers = sorted(targets)
    s = torch.tensor([max(strength for strength, _ in targets[number]) for number in numbers])
    target = torch.tensor([_weighted_mean(targets[number]) for number in numbers])
    return Edit(torch.tensor(numbers), scale=1 - s, shift=s * target)


def _weighted_mean(targets: Sequence[tuple[float, float]]) -> float:
    return fsum(weight * value for weight, value in targets) / fsum(weight for weight, _ in targets)
