"""Rank all of a model's units by their expertise for a concept."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trimtab.engine.inspector import Forward
from trimtab.engine.tasks import Task, within
from trimtab.errors import ComputationFailed
from trimtab.experts.expertise import auroc, average_precision, separation
from trimtab.experts.responses import Responses


# A unit with its place in a concept's ranking, from 1, and its scores. `unit` counts within `layer`.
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
    forward: Forward,
    positives: Sequence[Sequence[int]],
    negatives: Sequence[Sequence[int]],
    keep: int,
    after_start_token: bool = False,
) -> Task[list[Expert]]:
    """Find the `keep` units with the highest AP, best first, for a concept given as tokenized sentences."""
    model, responses = forward.model, Responses(forward, [*positives, *negatives], after_start_token)
    blocks = len(model.stream.outputs)
    best = torch.empty(0, 5, dtype=torch.float64, device=forward.device)
    for block in range(blocks):
        z = yield from within(block / blocks, (block + 1) / blocks, responses.of_block(block))
        width = 2 * forward.batch_tokens
        for start, some in zip(model.units_of(block)[::width], z.split(width, dim=1), strict=True):
            yield (block + 1) / blocks
            by_unit = some.T.contiguous().float()
            if not by_unit.sum().isfinite():
                raise ComputationFailed("The model's responses to these sentences are not finite.")
            on, off = by_unit[:, : len(positives)], by_unit[:, len(positives) :]
            best = _merge(forward, best, start, on, off, keep)

    experts = []
    for place, (number, ap, _, *scores) in enumerate(best.tolist(), start=1):
        site = model.units.site_of(int(number))
        experts.append(Expert(place, site.name, int(number) - site.units.start, ap, *scores))
    return experts


def _merge(forward: Forward, best: Tensor, start: int, on: Tensor, off: Tensor, keep: int) -> Tensor:
    """Merge the units numbered from `start` into the ranking `best`, and keep the top `keep`.

    `on` [U, P] and `off` [U, N] are their responses to the positives and the negatives. A row of `best` holds
    a unit's number, AP, separation, AUROC and mean over the positives.
    """
    needed = best[-1, 1].item() if len(best) == keep else 0
    sorted_on, sorted_off = forward.sort(on), forward.sort(off)
    ap = average_precision(sorted_on, sorted_off, at_least=needed)
    good = (ap >= needed).nonzero()[:, 0]
    if not len(good):
        return best
    on, off, area = on[good], off[good], auroc(sorted_on[good], sorted_off[good])
    columns = start + good, ap[good], separation(on, off), area, on.mean(dim=1)
    best = torch.cat([best, torch.stack([column.double() for column in columns], dim=1)])
    # With few sentences many units tie, often at 1. The larger separation wins, not the earlier layer.
    best = best[best[:, 2].argsort(descending=True, stable=True)]
    return best[best[:, 1].argsort(descending=True, stable=True)[:keep]]
