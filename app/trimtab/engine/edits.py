"""Edits, and the buffers that hold those of the rows in a step."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trimtab.model.model import Model, Site


@dataclass(frozen=True, eq=False)
class Edit:
    """`z[units] = z[units] * scale + shift` at every position. The units are distinct; all three are [k]."""

    units: Tensor
    scale: Tensor
    shift: Tensor


@dataclass(frozen=True)
class StepEdits:
    """The edits of one forward pass."""

    scale: Tensor  # [buffer rows, units]
    shift: Tensor  # [buffer rows, units]
    rows: Tensor  # [T], each token's row in the buffers
    sites: frozenset[str]

    def apply(self, site: Site, z: Tensor) -> Tensor:
        """Edit a site's output [1, T, width]. A token with no edit gets `z * 1 + 0`, which is exactly `z`."""
        if site.name not in self.sites:
            return z
        scale = self.scale[:, site.units].index_select(0, self.rows)
        shift = self.shift[:, site.units].index_select(0, self.rows)
        return torch.addcmul(shift, z, scale)


class EditBuffers:
    """Dense scales and shifts, a row for each edit in use. Row 0 changes nothing.

    An edit is written when a step first names it, over the one unused for longest. So no request
    has to release anything.
    """

    def __init__(self, model: Model, capacity: int) -> None:
        self._units = model.units
        self._scale = torch.ones(capacity + 1, model.units.count, device=model.device, dtype=model.dtype)
        self._shift = torch.zeros_like(self._scale)
        self._free = list(range(1, capacity + 1))
        self._held: OrderedDict[Edit, tuple[int, frozenset[str]]] = OrderedDict()

    def bind(self, edits: Sequence[Edit | None], lengths: Sequence[int]) -> StepEdits:
        """For rows of `lengths` tokens each, packed one after another."""
        wanted = dict.fromkeys(edit for edit in edits if edit is not None)
        if len(wanted) >= len(self._scale):
            raise ValueError(f"A step holds at most {len(self._scale) - 1} different edits.")
        for edit in wanted.keys() & self._held.keys():
            self._held.move_to_end(edit)
        for edit in wanted.keys() - self._held.keys():
            self._write(edit)
        rows = [0 if edit is None else self._held[edit][0] for edit in edits]
        of_tokens = [row for row, length in zip(rows, lengths, strict=True) for _ in range(length)]
        sites = frozenset[str]().union(*(self._held[edit][1] for edit in wanted))
        return StepEdits(self._scale, self._shift, torch.tensor(of_tokens, device=self._scale.device), sites)

    def _write(self, edit: Edit) -> None:
        if not self._free:
            _, (stale, _) = self._held.popitem(last=False)
            self._free.append(stale)
        row = self._free[-1]
        units = edit.units.to(self._scale.device)
        self._scale[row].fill_(1)[units] = edit.scale.to(self._scale)
        self._shift[row].fill_(0)[units] = edit.shift.to(self._shift)
        sites = frozenset(self._units.site_of(unit).name for unit in edit.units.tolist())
        self._held[edit] = self._free.pop(), sites
