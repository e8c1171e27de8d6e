"""Edits that write only the values that they change. Dense edits for each row cost a tenth of a step."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trimtab.engine.buffers import EditBuffers, Gates, HeldEdit, StepEdits

_SPARSE = 1 / 16  # the fraction of a site's values up to which a sparse edit is faster than a dense one


@dataclass(frozen=True)
class Sparse:
    """A pass's edits at a site where they change few values. All three are [values]."""

    places: Tensor
    """The indexes of the changed values in the flattened output."""
    scale: Tensor | None
    """The scales, or None if all are 0, as in do(c, k)."""
    shift: Tensor

    def apply(self, z: Tensor) -> Tensor:
        """Edit a site's output, [1, T, width], in place."""
        if self.scale is None:
            return z.put_(self.places, self.shift)
        return z.put_(self.places, self.shift.addcmul(z.take(self.places), self.scale))


@dataclass(frozen=True)
class SparseStepEdits(StepEdits):
    """A pass's edits, of which those at each site are either dense or sparse."""

    sparse: Mapping[str, Sparse]

    def apply(self, site: str, z: Tensor) -> Tensor:
        if site in self.gates or site in self.dense:
            z = super().apply(site, z)
        return self.sparse[site].apply(z) if site in self.sparse else z


class SparseEditBuffers(EditBuffers):
    """Edit buffers that give a pass sparse edits at the sites where it changes few values."""

    def _step_edits(
        self,
        rows: Tensor,
        gates: Mapping[str, Gates],
        held: Mapping[int, HeldEdit],
        counts: NDArray[np.int64],
    ) -> StepEdits:
        dense = counts > _SPARSE * len(rows) * self._widths
        tables = super()._step_edits(rows, gates, held, counts * dense).dense
        return SparseStepEdits(
            rows, gates, tables, self._sparse(held, ~dense) if counts[~dense].any() else {}
        )

    def _sparse(self, held: Mapping[int, HeldEdit], chosen: NDArray[np.bool_]) -> dict[str, Sparse]:
        """The sparse edits at the chosen sites, from the edit of each token that has one."""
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
