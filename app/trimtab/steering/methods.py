"""The steering methods that turn a concept's statistics into an edit. do(c, k) is in `experts.do`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from trimtab.engine.edits import Edit, Gate
from trimtab.model.info import Site, Stream
from trimtab.steering.statistics import NORMS, OUTPUTS, Statistics

Mode: TypeAlias = Literal["induce", "suppress"]
Level: TypeAlias = Literal["light", "medium", "strong"]
Method: TypeAlias = Literal["experts", "direction", "norms", "projection", "words"]

_NATS = 1.3  # by which `words` at 1 raises its words' logits
_OWN_NATS = 2.0  # and `projection` at 1 moves its own


def direction(stream: Stream, statistics: Statistics, amount: float) -> Edit:
    """Add `amount` times the difference of means to the middle block's output."""
    middle = len(stream.outputs) // 2
    return shifts([stream.outputs[middle]], amount * statistics.difference[OUTPUTS, middle])


def norms(stream: Stream, statistics: Statistics, amount: float) -> Edit:
    """Shift the input of attention towards the concept by `amount` tenths of its spread.

    The first quarter of the blocks is left alone. The text then seems to have been about the concept, while
    each token still stands for itself.
    """
    first = len(stream.norms) // 4
    return shifts(
        stream.norms[first:], _tenths(statistics, statistics.weighted_difference[NORMS], amount)[first:]
    )


def words(stream: Stream, statistics: Statistics, amount: float) -> Edit:
    """Shift the input of attention as the key words do, from the middle block on, and raise their logits.

    The first makes the text turn to their subject, and the second makes it say so at little cost in fluency.
    """
    first = len(stream.norms) // 2
    attended = _tenths(statistics, statistics.word_difference, amount)[first:]
    push = amount * _NATS * statistics.word_push
    return shifts([*stream.norms[first:], stream.outputs[-1]], torch.cat([attended, push[None]]))


def _tenths(statistics: Statistics, difference: Tensor, amount: float) -> Tensor:
    """Scale each block's difference to `amount` tenths of the spread of its input to attention."""
    spread = statistics.negative_variance[NORMS].sum(dim=1, keepdim=True).sqrt()
    return amount / 10 * spread * torch.nn.functional.normalize(difference, dim=1)


def projection(stream: Stream, statistics: Statistics, amount: float) -> Edit:
    """Add `amount` times as much of the concept's direction as a token has above the negatives' mean.

    It acts from the middle block on. At -1 it removes what is present, and leaves other tokens alone. It also
    moves the logits of the words with which the model shows the concept, if those are known.
    """
    gates, blocks = [], gated_blocks(stream)
    for block, (difference, mean, variance) in zip(
        blocks, statistics.gates.unbind(1)[blocks.start :], strict=True
    ):
        # Divide by the variance, or a few huge dimensions would decide what counts as present.
        probe = difference / variance
        probe = probe / (probe @ difference).clamp(min=1e-12)
        gates.append(Gate(stream.outputs[block], amount * difference, probe, probe @ mean))
    if statistics.own_push.numel():
        return replace(
            shifts(stream.outputs[-1:], amount * _OWN_NATS * statistics.own_push), gates=tuple(gates)
        )
    return Edit(torch.empty(0, dtype=torch.long), torch.empty(0), torch.empty(0), tuple(gates))


def gated_blocks(stream: Stream) -> range:
    return range(max(len(stream.outputs) // 2 - 1, 0), len(stream.outputs))


_METHODS: Mapping[Method, Callable[[Stream, Statistics, float], Edit]] = {
    "direction": direction,
    "norms": norms,
    "projection": projection,
    "words": words,
}
MODES: Mapping[Method, tuple[Mode, ...]] = {
    "experts": ("induce",),
    "direction": ("induce", "suppress"),
    "norms": ("induce", "suppress"),
    "projection": ("suppress",),
    "words": ("induce",),
}
"""The modes that each method supports."""
DEFAULT: Mapping[Mode, Method] = {"induce": "norms", "suppress": "projection"}
"""The method that a strength alone means in each mode."""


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
    scales, added = torch.cat([edit.scale for edit in present]), torch.cat([edit.shift for edit in present])
    return Edit(
        units,
        scale=torch.ones(len(units)).scatter_reduce(0, places, scales, "prod"),
        shift=torch.zeros(len(units)).index_add(0, places, added),
        gates=tuple(gate for edit in present for gate in edit.gates),
    )


def shifts(sites: Sequence[Site], by: Tensor) -> Edit:
    """The edit that adds a row of `by` to each site."""
    units = torch.cat([torch.arange(site.units.start, site.units.stop) for site in sites])
    return Edit(units, torch.ones(len(units)), by.flatten())
