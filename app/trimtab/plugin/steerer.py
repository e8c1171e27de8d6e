"""Apply each request's edit to its own tokens, in one of vLLM's workers.

The hooks read only fixed buffers, so vLLM compiles them and captures them in its CUDA graphs once.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trimtab.engine.edits import Edit, Gate
from trimtab.engine.step.buffers import EditBuffers
from trimtab.model.info import Shape, Units
from trimtab.plugin.wire import MAX_GATES, decode
from trimtab.steering.methods import gated_blocks

_REMEMBERED_EDITS = 64


@dataclass(frozen=True)
class Capacity:
    """The most that one of vLLM's steps can hold."""

    requests: int
    tokens: int


@dataclass(frozen=True, eq=False)
class _Shard:
    """This worker's part of an edit."""

    edit: Edit
    """Its scales and shifts, on the worker's own columns."""
    gates: tuple[Gate, ...]
    paths: frozenset[str]
    """The modules that it scales or shifts."""


class SiteEdits(nn.Module):
    """Edits one module's output. A token of row 0 gets `z * 1 + 0`, which is exactly `z`."""

    rows: Tensor  # [tokens]
    table: Tensor  # [2, rows, width]: scales and shifts
    gates: Tensor  # [rows, gates, 2, width]: pushes and probes
    floors: Tensor  # [rows, gates]

    def __init__(self, rows: Tensor, table: Tensor, gates: int) -> None:
        super().__init__()
        _, count, width = table.shape
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("table", table, persistent=False)
        self.register_buffer(
            "gates", rows.new_zeros(count, gates, 2, width, dtype=torch.float32), persistent=False
        )
        self.register_buffer("floors", rows.new_zeros(count, gates, dtype=torch.float32), persistent=False)
        self.shifting, self.gating = True, gates > 0

    def forward(self, z: Tensor) -> Tensor:
        """[T, width] -> [T, width]. vLLM's Transformers backend has [1, T, width] instead."""
        rows = self.rows[: z.shape[-2]]
        if self.gating:
            push, probe = self.gates.index_select(0, rows).unbind(2)
            present = (
                (z.float()[..., None, :] * probe).sum(dim=-1) - self.floors.index_select(0, rows)
            ).relu()
            z = z + (present[..., None] * push).sum(dim=-2).to(z.dtype)
        if self.shifting:
            scale, shift = self.table.index_select(1, rows).unbind()
            z = torch.addcmul(shift, z, scale)
        return z


def _edit_output(module: Any, _: object, output: Any) -> Any:
    """vLLM's linear layers also return a bias, and its norms the residual."""
    edits = module.trimtab
    if not (edits.shifting or edits.gating):
        return output
    return (edits.forward(output[0]), *output[1:]) if isinstance(output, tuple) else edits.forward(output)


def _edit_block(module: Any, inputs: object, output: Any) -> Any:
    """A Llama's block returns two parts, which the next block adds up. The change goes into the first."""
    edits = module.trimtab
    if not (isinstance(output, tuple) and (edits.shifting or edits.gating)):
        return _edit_output(module, inputs, output)
    hidden, residual = output
    z = hidden + residual
    return hidden + (edits.forward(z) - z), residual


class Steerer:
    """Hooks a worker's network, and keeps the edits of its requests. `columns` is from `local_units`.

    If the network is `eager`, which means neither compiled nor captured, a step skips the unedited modules.
    """

    def __init__(
        self,
        shape: Shape,
        network: nn.Module,
        columns: Mapping[str, Tensor],
        capacity: Capacity,
        device: torch.device,
        dtype: torch.dtype,
        eager: bool,
    ) -> None:
        self._shape, self._dtype, self._eager = shape, dtype, eager
        self._local = Units({path: len(units) for path, units in columns.items()})
        self._column_of = torch.full([shape.editable.count], -1)
        self._column_of[torch.cat(list(columns.values()))] = torch.arange(self._local.count)
        self._buffers = EditBuffers(self._local, capacity.requests, device, dtype)
        self._rows = torch.zeros(capacity.tokens, dtype=torch.long, device=device)
        outputs = [site.name for site in shape.stream.outputs]
        gated = {outputs[block] for block in gated_blocks(shape.stream)}
        self._sites: dict[str, SiteEdits] = {}
        for path, table in self._buffers.tables.items():
            module = network.get_submodule(path)
            self._sites[path] = module.trimtab = SiteEdits(self._rows, table, MAX_GATES * (path in gated))
            module.register_forward_hook(_edit_block if path in outputs else _edit_output)
        self._shard = lru_cache(_REMEMBERED_EDITS)(self._read)
        self._requests: dict[str, _Shard] = {}
        self._gates_in: dict[int, tuple[Gate, ...]] = {}
        self._bound: tuple[list[_Shard | None], list[int]] | None = None

    def update(self, finished: Iterable[str], begun: Mapping[str, str | None]) -> None:
        """Note which requests have ended, and each new one's edit. A preempted request keeps its own."""
        for request in (*finished, *begun):
            self._requests.pop(request, None)
        self._requests |= {request: self._shard(text) for request, text in begun.items() if text}

    def bind(self, requests: Sequence[str], counts: list[int]) -> None:
        """Prepare a step that has so many tokens of each of these requests, in this order."""
        shards = [self._requests.get(request) for request in requests]
        if (shards, counts) == self._bound:
            return
        self._bound = shards, counts
        rows, _ = self._buffers.hold([shard.edit if shard else None for shard in shards])
        line = np.zeros(len(self._rows), dtype=np.int64)  # padding has no edit
        line[: sum(counts)] = np.repeat(rows, counts)
        self._rows.copy_(torch.from_numpy(line), non_blocking=True)
        held = {row: shard for row, shard in zip(rows, shards, strict=True) if shard}
        for row, shard in held.items():
            self._write_gates(row, shard.gates)
        if self._eager:
            shifted = set[str]().union(*(shard.paths for shard in held.values()))
            gated = {gate.site.name for shard in held.values() for gate in shard.gates}
            for path, site in self._sites.items():
                vars(site).update(
                    shifting=path in shifted, gating=path in gated
                )  # a module's setattr is slow

    def _read(self, text: str) -> _Shard:
        edit = decode(text, self._shape, self._dtype)
        columns = self._column_of[edit.units]
        here = columns >= 0
        starts = torch.tensor([site.units.start for site in self._local.sites])
        touched = (torch.searchsorted(starts, columns[here], right=True) - 1).unique().tolist()
        paths = frozenset(self._local.sites[index].name for index in touched)
        return _Shard(Edit(columns[here], edit.scale[here], edit.shift[here]), edit.gates, paths)

    def _write_gates(self, row: int, gates: tuple[Gate, ...]) -> None:
        if (earlier := self._gates_in.get(row, ())) == gates:
            return
        self._gates_in[row] = gates
        for path in {gate.site.name for gate in (*earlier, *gates)}:
            site = self._sites[path]
            site.gates[row] = site.floors[row] = 0
            for place, gate in enumerate(one for one in gates if one.site.name == path):
                site.gates[row, place], site.floors[row, place] = (
                    torch.stack([gate.push, gate.probe]),
                    gate.floor,
                )
