"""Where the edits in use are kept on the device, and how a pass is given its own."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trimtab.engine.edits import Edit, Gates, Sparse, StepEdits
from trimtab.model.model import Model

_SPARSE = 1 / 16  # on a CPU, the share of a site's values up to which it is faster to pick them out


@dataclass(frozen=True)
class _Held:
    row: int
    units: NDArray[np.int64]
    """[4, k]: each unit's site and column, and the places of its scale and its shift in the buffer."""
    counts: NDArray[np.int64]
    """Its units at each site."""


class EditBuffers:
    """Dense scales and shifts that never move, with a row for each edit in use. Row 0 changes nothing.

    An edit is written when a step first names it, over the one unused for longest. So no request
    has to release anything.
    """

    def __init__(self, model: Model, capacity: int) -> None:
        self._capacity = capacity
        self._names = [site.name for site in model.editable.sites]
        self._bounds = np.array([0, *(site.units.stop for site in model.editable.sites)])
        self._widths = np.diff(self._bounds)
        size = 2 * (capacity + 1)
        self._buffer = torch.zeros(size * model.editable.count, device=model.device, dtype=model.dtype)
        parts = zip(self._names, self._buffer.split((size * self._widths).tolist()), strict=True)
        self.tables = {name: part.view(capacity + 1, 2, -1) for name, part in parts}
        for table in self.tables.values():
            table[:, 0] = 1
        self._free = list(range(1, capacity + 1))
        self._held: OrderedDict[Edit, _Held] = OrderedDict()
        self._gated: list[tuple[Edit, int]] = []
        self._gates: dict[str, Gates] = {}
        self._bound: tuple[Sequence[Edit | None], StepEdits] | None = None

    def bind(self, edits: Sequence[Edit | None]) -> StepEdits:
        """For a pass whose tokens have these edits. Most steps have those of the step before."""
        if self._bound and self._bound[0] == edits:
            return self._bound[1]
        rows, gates = self.hold(edits)
        held = {token: self._held[edit] for token, edit in enumerate(edits) if edit}
        counts = sum((one.counts for one in held.values()), 0 * self._widths)
        dense = counts > (_SPARSE * len(edits) * self._widths if self._buffer.is_cpu else 0)
        bound = StepEdits(
            torch.tensor(rows, device=self._buffer.device),
            gates,
            {self._names[site]: self.tables[self._names[site]] for site in dense.nonzero()[0]},
            self._sparse(held, ~dense) if counts[~dense].any() else {},
        )
        self._bound = edits, bound
        return bound

    def hold(self, edits: Sequence[Edit | None]) -> tuple[list[int], Mapping[str, Gates]]:
        """Each edit's row, and their gates: the very same mapping for as long as those do not change."""
        self._bound = None
        wanted = dict.fromkeys(edit for edit in edits if edit)
        if len(wanted) > self._capacity:
            raise ValueError(f"A step holds at most {self._capacity} different edits.")
        for edit in wanted.keys() & self._held.keys():
            self._held.move_to_end(edit)
        if new := [edit for edit in wanted if edit not in self._held]:
            self._write(new)
        if (gated := [(edit, self._held[edit].row) for edit in wanted if edit.gates]) != self._gated:
            self._gates, self._gated = _stacked(gated, self._buffer.device), gated
        return [self._held[edit].row if edit else 0 for edit in edits], self._gates

    def _sparse(self, held: Mapping[int, _Held], chosen: NDArray[np.bool_]) -> dict[str, Sparse]:
        """At the chosen sites, for the edit of each token that has one."""
        by_row = {one.row: one for one in held.values()}
        units = {row: one.units[:, chosen[one.units[0]]] for row, one in by_row.items()}
        parts = [units[one.row] for one in held.values()]
        joined, tokens = np.hstack(parts), np.repeat(list(held), [part.shape[1] for part in parts])
        order = joined[0].astype(np.int16).argsort(kind="stable")
        sites, columns, sizes = joined[0, order], joined[1, order], np.bincount(joined[0]).tolist()
        places = torch.from_numpy(tokens[order] * self._widths[sites] + columns)
        scale, shift = self._buffer[torch.from_numpy(joined[2:, order])]
        scales = scale.split(sizes) if scale.any() else [None] * len(sizes)
        found = zip(self._names, sizes, places.split(sizes), scales, shift.split(sizes), strict=False)
        return {name: Sparse(at, times, plus) for name, size, at, times, plus in found if size}

    def _write(self, edits: Sequence[Edit]) -> None:
        if stale := list(self._held)[: max(len(edits) - len(self._free), 0)]:
            self._put([self._held[edit] for edit in stale], torch.tensor([[1.0], [0.0]]))
            self._free += [self._held.pop(edit).row for edit in stale]
        placed = {edit: self._place(edit, row) for edit, row in zip(edits, self._free, strict=False)}
        scales, shifts = [edit.scale for edit in edits], [edit.shift for edit in edits]
        self._put(placed.values(), torch.cat(scales + shifts).unflatten(0, (2, -1)))
        self._held.update(placed)
        del self._free[: len(edits)]

    def _place(self, edit: Edit, row: int) -> _Held:
        numbers = edit.units.numpy()
        sites = self._bounds.searchsorted(numbers, side="right") - 1
        start, width = self._bounds[sites], self._widths[sites]
        scales = 2 * (self._capacity + 1) * start + 2 * row * width + numbers - start
        units = np.stack([sites, numbers - start, scales, scales + width])
        return _Held(row, units, np.bincount(sites, minlength=len(self._names)))

    def _put(self, held: Collection[_Held], values: Tensor) -> None:
        """One write for any number of edits, since each costs a GPU a transfer."""
        places = torch.from_numpy(np.hstack([one.units[2:] for one in held]))
        self._buffer[places.to(self._buffer.device)] = values.to(self._buffer)


def _stacked(edits: Iterable[tuple[Edit, int]], device: torch.device) -> dict[str, Gates]:
    by_site: dict[str, list[tuple[Tensor, Tensor, Tensor, int]]] = defaultdict(list)
    for edit, row in edits:
        for gate in edit.gates:
            by_site[gate.site.name].append((gate.push, gate.probe, gate.floor, row))
    stacked = {}
    for site, gates in by_site.items():
        *vectors, rows = zip(*gates, strict=True)
        push, probe, floor = (torch.stack(column).to(device) for column in vectors)
        stacked[site] = Gates(push, probe, floor, torch.tensor(rows, device=device))
    return stacked
