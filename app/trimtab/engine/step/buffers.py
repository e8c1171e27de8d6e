"""Where the edits in use are kept on the device, and how a pass applies them to a site's output."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trimtab.engine.edits import Edit
from trimtab.model.info import Units


@dataclass(frozen=True)
class Gates:
    """All G gates that a pass has at one site."""

    push: Tensor  # [G, width]
    probe: Tensor  # [G, width]
    floor: Tensor  # [G]
    rows: Tensor  # [G], the buffer row of the edit that each belongs to

    def apply(self, z: Tensor, rows: Tensor) -> Tensor:
        """Apply the gates to `z` [1, T, width].

        `rows` [T] is each token's buffer row, and picks its gates.
        """
        present = nn.functional.linear(z.float(), self.probe, -self.floor).relu()
        return z + (present.where(rows[:, None] == self.rows, 0) @ self.push).to(z.dtype)


@dataclass(frozen=True)
class StepEdits:
    """The edits of one forward pass, by the names of the sites that it touches."""

    rows: Tensor
    """Each token's row in the buffers, [T]."""
    gates: Mapping[str, Gates]
    dense: Mapping[str, Iterable[Tensor]]
    """Each site's scales and shifts, both [buffer rows, width]."""

    def apply(self, site: str, z: Tensor) -> Tensor:
        """Edit a site's output [1, T, width]. A token with no edit gets `z * 1 + 0`, which is exactly `z`."""
        if site in self.gates:
            z = self.gates[site].apply(z, self.rows)
        if site in self.dense:
            scale, shift = (table.index_select(0, self.rows) for table in self.dense[site])
            return torch.addcmul(shift, z, scale)
        return z


@dataclass(frozen=True)
class HeldEdit:
    """Where an edit lies in the buffers."""

    row: int
    places: NDArray[np.int64]
    """The indexes of each unit's scale and of its shift in the buffer, [2, k]."""
    sites: frozenset[str]


class EditBuffers:
    """Dense tables of scales and shifts at fixed addresses, with a row for each edit in use.

    Row 0 changes nothing. An edit is written when a step first uses it, over the least recently used one, so
    no request has to release anything.
    """

    def __init__(self, editable: Units, capacity: int, device: torch.device, dtype: torch.dtype) -> None:
        self._capacity = capacity
        self._names = [site.name for site in editable.sites]
        self._bounds = np.array(editable.bounds)
        self._widths = np.diff(self._bounds)
        size = 2 * (capacity + 1)
        self.buffer = torch.zeros(size * editable.count, device=device, dtype=dtype)
        parts = zip(self._names, self.buffer.split((size * self._widths).tolist()), strict=True)
        self.tables = {name: part.view(2, capacity + 1, -1) for name, part in parts}
        for table in self.tables.values():
            table[0] = 1
        self._free = list(range(1, capacity + 1))
        self._held: OrderedDict[Edit, HeldEdit] = OrderedDict()
        self._gated: list[tuple[Edit, int]] = []
        self._gates: dict[str, Gates] = {}
        self._bound: tuple[Sequence[Edit | None], StepEdits] | None = None

    def bind(self, edits: Sequence[Edit | None]) -> StepEdits:
        """Prepare a pass's edits, given each token's.

        The last result is cached, since most steps repeat it.
        """
        if self._bound and self._bound[0] == edits:
            return self._bound[1]
        rows, gates = self.hold(edits)
        touched = set[str]().union(*(self._held[edit].sites for edit in set(edits) if edit))
        dense = {name: self.tables[name] for name in touched}
        bound = StepEdits(torch.tensor(rows, device=self.buffer.device), gates, dense)
        self._bound = edits, bound
        return bound

    def hold(self, edits: Sequence[Edit | None]) -> tuple[list[int], Mapping[str, Gates]]:
        """Put edits in the buffers, and return each one's row, and their gates by site.

        The gates are the same object for as long as they do not change, so a caller can compare them with
        `is`.
        """
        self._bound = None
        wanted = dict.fromkeys(edit for edit in edits if edit)
        if len(wanted) > self._capacity:
            raise ValueError(f"A step holds at most {self._capacity} different edits.")
        for edit in wanted.keys() & self._held.keys():
            self._held.move_to_end(edit)
        if new := [edit for edit in wanted if edit not in self._held]:
            self._write(new)
        if (gated := [(edit, self._held[edit].row) for edit in wanted if edit.gates]) != self._gated:
            self._gates, self._gated = _stacked(gated, self.buffer.device), gated
        return [self._held[edit].row if edit else 0 for edit in edits], self._gates

    def _write(self, edits: Sequence[Edit]) -> None:
        if stale := list(self._held)[: max(len(edits) - len(self._free), 0)]:
            self._put([self._held[edit] for edit in stale], torch.tensor([[1.0], [0.0]]))
            self._free += [self._held.pop(edit).row for edit in stale]
        placed = {edit: self._place(edit, row) for edit, row in zip(edits, self._free, strict=False)}
        scales, shifts = [edit.scale for edit in edits], [edit.shift for edit in edits]
        self._put(placed.values(), torch.cat(scales + shifts).unflatten(0, (2, -1)))
        self._held.update(placed)
        del self._free[: len(edits)]

    def _place(self, edit: Edit, row: int) -> HeldEdit:
        numbers = edit.units.numpy()
        sites = self._bounds.searchsorted(numbers, side="right") - 1
        start, width = self._bounds[sites], self._widths[sites]
        scales = 2 * (self._capacity + 1) * start + row * width + numbers - start
        places = np.stack([scales, scales + (self._capacity + 1) * width])
        return HeldEdit(row, places, frozenset(self._names[site] for site in np.unique(sites)))

    def _put(self, held: Collection[HeldEdit], values: Tensor) -> None:
        """Write the scales and shifts of many edits at once, since each write costs a GPU a transfer."""
        places = torch.from_numpy(np.hstack([one.places for one in held]))
        self.buffer[places.to(self.buffer.device)] = values.to(self.buffer)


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
