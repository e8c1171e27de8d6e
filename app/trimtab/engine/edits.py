"""Edits, and how those of a pass change a site's output."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from trimtab.model.model import Site


@dataclass(frozen=True, eq=False)
class Gate:
    """`z += push * relu(z . probe - floor)`: a shift that acts only where something is present."""

    site: Site
    push: Tensor  # [width]
    probe: Tensor  # [width]
    floor: Tensor  # []


@dataclass(frozen=True, eq=False)
class Edit:
    """`z[units] = z[units] * scale + shift` at every position. The units are distinct; all three are [k].

    Gates come first, and those at one site all read the same `z`.
    """

    units: Tensor
    scale: Tensor
    shift: Tensor
    gates: tuple[Gate, ...] = ()


@dataclass(frozen=True)
class Gates:
    """All G gates that a pass has at one site."""

    push: Tensor  # [G, width]
    probe: Tensor  # [G, width]
    floor: Tensor  # [G]
    rows: Tensor  # [G], the buffer row of the edit that each belongs to

    def apply(self, z: Tensor, rows: Tensor) -> Tensor:
        present = nn.functional.linear(z.float(), self.probe, -self.floor).relu()
        return z + (present.where(rows[:, None] == self.rows, 0) @ self.push).to(z.dtype)


@dataclass(frozen=True)
class Sparse:
    """A pass's edits at a site where they change few values. All three are [values]."""

    places: Tensor
    """In the flattened output."""
    scale: Tensor | None
    """None if all are 0, as in do(c, k)."""
    shift: Tensor

    def apply(self, z: Tensor) -> Tensor:
        if self.scale is None:
            return z.put_(self.places, self.shift)
        return z.put_(self.places, self.shift.addcmul(z.take(self.places), self.scale))


@dataclass(frozen=True)
class StepEdits:
    """The edits of one forward pass, by the names of the sites that it touches."""

    rows: Tensor
    """Each token's row in the buffers, [T]."""
    gates: Mapping[str, Gates]
    dense: Mapping[str, Tensor]
    """Scales and shifts: [buffer rows, 2, width]."""
    sparse: Mapping[str, Sparse] = field(default_factory=dict)

    def apply(self, site: str, z: Tensor) -> Tensor:
        """Edit a site's output [1, T, width]. A token with no edit gets `z * 1 + 0`, which is exactly `z`."""
        if site in self.gates:
            z = self.gates[site].apply(z, self.rows)
        if site in self.sparse:
            return self.sparse[site].apply(z)
        if site in self.dense:
            scale, shift = self.dense[site].index_select(0, self.rows).unbind(1)
            return torch.addcmul(shift, z, scale)
        return z
