"""The steering methods that turn a concept's statistics into an edit. do(c, k) is in `experts.do`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from trimtab.engine.edits import Edit, Gate
from trimtab.model.info import Site, Stream
from trimtab.steering.statistics import NORMS, OUTPUTS, Statistics

Mode: TypeAlias = Literal["induce", "suppress"]
Level: TypeAlias = Literal["light", "medium", "strong"]
Method: TypeAlias = Literal["experts", "direction", "norms", "projection"]


def direction(stream: Stream, statistics: Statistics, amount: float) -> Edit:
    """Add `amount` times the difference of means to the middle block's output."""
    middle = len(stream.outputs) // 2
    return _shifts([stream.outputs[middle]], amount * statistics.difference[OUTPUTS, middle])


def norms(stream: Stream, statistics: Statistics, amount: float) -> Edit:
    """Shift the input of attention towards the concept by `amount` tenths of its spread.

    The first quarter of the blocks is left alone. The text then seems to have been about the concept, while
    each token still stands for itself.
    """
    first = len(stream.norms) // 4
    heading = torch.nn.functional.normalize(statistics.weighted_difference[NORMS, first:], dim=1)
    spread = statistics.negative_variance[NORMS, first:].sum(dim=1, keepdim=True).sqrt()
    return _shifts(stream.norms[first:], amount / 10 * spread * heading)


def projection(stream: Stream, statistics: Statistics, amount: float) -> Edit:
    """Add `amount` times as much of the concept's direction as a token has above the negatives' mean.

    It acts from the middle block on. At -1 it removes what is present, and leaves other tokens alone.
    """
    gates = []
    for block in gated_blocks(stream):
        weighted_difference = statistics.weighted_difference[OUTPUTS, block]
        # Divide by the variance, or a few huge dimensions would decide what counts as present.
        probe = weighted_difference / statistics.negative_variance[OUTPUTS, block]
        probe = probe / (probe @ weighted_difference).clamp(min=1e-12)
        floor = probe @ statistics.negative_mean[OUTPUTS, block]
        gates.append(Gate(stream.outputs[block], amount * weighted_difference, probe, floor))
    return Edit(torch.empty(0, dtype=torch.long), torch.empty(0), torch.empty(0), tuple(gates))


def gated_blocks(stream: Stream) -> range:
    return range(max(len(stream.outputs) // 2 - 1, 0), len(stream.outputs))


_METHODS: Mapping[Method, Callable[[Stream, Statistics, float], Edit]] = {
    "direction": direction,
    "norms": norms,
    "projection": projection,
}
MODES: Mapping[Method, tuple[Mode, ...]] = {
    "experts": ("induce",),
    "direction": ("induce", "suppress"),
    "norms": ("induce", "suppress"),
    "projection": ("suppress",),
}
"""The modes that each method supports."""
BEST: Mapping[Mode, Method] = {"induce": "norms", "suppress": "projection"}
"""The method that levels use in each mode."""


def steer(stream: Stream, statistics: Statistics, mode: Mode, method: Method, strength: float) -> Edit | None:
    """The edit for any method but `experts`, or None at strength 0. Suppressing negates the strength."""
    if not strength:
        return None
    return _METHODS[method](stream, statistics, strength if mode == "induce" else -strength)


def combine(edits: Iterable[Edit | None]) -> Edit | None:
    """Merge edits into one: scales multiply, shifts add, and all gates are kept."""
    present = [edit for edit in edits if edit]
    if len(present) < 2:
        return next(iter(present), None)
    units, places = torch.cat([edit.units for edit in present]).unique(return_inverse=True)
    scales, shifts = torch.cat([edit.scale for edit in present]), torch.cat([edit.shift for edit in present])
    return Edit(
        units,
        scale=torch.ones(len(units)).scatter_reduce(0, places, scales, "prod"),
        shift=torch.zeros(len(units)).index_add(0, places, shifts),
        gates=tuple(gate for edit in present for gate in edit.gates),
    )


def _shifts(sites: Sequence[Site], shifts: Tensor) -> Edit:
    units = torch.cat([torch.arange(site.units.start, site.units.stop) for site in sites])
    return Edit(units, torch.ones(len(units)), shifts.flatten())
