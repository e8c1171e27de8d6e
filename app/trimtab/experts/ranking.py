"""Rank all of a model's units by their expertise for a concept."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trimtab.engine.runner import Runner, Slices, within
from trimtab.errors import ComputationFailed
from trimtab.experts.expertise import auroc, average_precision, separation
from trimtab.experts.responses import responses


@dataclass(frozen=True)
class Expert:
    rank: int
    layer: str
    unit: int
    ap: float
    auroc: float
    on_mean: float
    """The mean response over the positives: what do(c, k) sets the unit to."""


def rank(
    runner: Runner, positives: Sequence[Sequence[int]], negatives: Sequence[Sequence[int]], keep: int
) -> Slices[list[Expert]]:
    """The `keep` best experts for a concept given as sentences of tokens."""
    z = yield from within(0, 0.95, responses(runner, [*positives, *negatives]))

    def sides(units: Tensor) -> tuple[Tensor, Tensor]:
        by_unit = units.T.contiguous().float()
        return by_unit[:, : len(positives)], by_unit[:, len(positives) :]

    # Allocated once: small results kept between large temporaries would stop the heap from shrinking.
    ap, gap = torch.empty(2, z.shape[1], dtype=torch.float64, device=z.device)
    width = 2 * runner.slice_tokens
    for start in range(0, z.shape[1], width):
        yield 0.95 + 0.05 * start / z.shape[1]
        on, off = sides(z[:, start : start + width])
        ap[start : start + width] = average_precision(on, off)
        gap[start : start + width] = separation(on, off)
    if not gap.isfinite().all():
        raise ComputationFailed("The model's responses to these sentences are not finite.")

    # With few sentences many units tie, often at 1. The wider gap goes first, not the earlier layer.
    by_gap = gap.argsort(descending=True, stable=True)
    best = by_gap[ap[by_gap].argsort(descending=True, stable=True)][:keep]
    on, off = sides(z[:, best])
    columns = best.tolist(), ap[best].tolist(), auroc(on, off).tolist(), on.mean(dim=1).tolist()
    experts = []
    for place, (number, *scores) in enumerate(zip(*columns, strict=True), start=1):
        site = runner.model.units.site_of(number)
        experts.append(Expert(place, site.name, number - site.units.start, *scores))
    return experts
