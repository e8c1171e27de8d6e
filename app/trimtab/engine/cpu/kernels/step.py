"""A step of generation as two calls to the kernels: the forward pass with its edits, and the sampling."""

from collections.abc import Sequence
from ctypes import CDLL, addressof, byref
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from trimtab.engine.cpu.kernels import structures
from trimtab.engine.cpu.kernels.decoder import Decoder
from trimtab.engine.edits import Edit
from trimtab.engine.reader import Row
from trimtab.engine.runner import Runner
from trimtab.engine.sampling import Draw, keys_and_options, penalise, sample


class FusedStep:
    """`Runner.execute` on the kernels. A step of over `most_tokens` runs the plain way, on the same cache."""

    def __init__(
        self, library: CDLL, runner: Runner, decoder: Decoder, most_tokens: int | None = None
    ) -> None:
        self._library, self._runner, self._decoder = library, runner, decoder
        self._most_tokens = most_tokens
        self._bounds = np.array(runner.model.editable.bounds)
        self._edits = WeakKeyDictionary[Edit, _EditData]()

    def __call__(
        self, rows: Sequence[Row], places: Sequence[int], draws: Sequence[Draw]
    ) -> tuple[Tensor, list[int]]:
        line: list[tuple[int, int, int, int]] = []  # the kernels' `Token`s
        for row in rows:
            assert row.slots is not None
            slots, edit = row.slots.ctypes.data, self._address(row.edit) if row.edit else 0
            line += [(token, at, slots, edit) for at, token in enumerate(row.tokens, row.start)]
        if len(line) > (self._most_tokens or len(line)):
            return self._runner.execute(rows, places, draws)
        model, tokens, wanted = self._runner.model, np.array(line), np.array(places, dtype=np.int64)
        if tokens.min() < 0 or tokens[:, 0].max() >= model.vocabulary or tokens[:, 1].max() >= model.context:
            raise IndexError("A token or a position is beyond the model's tables.")
        logits = torch.empty(len(places), model.vocabulary)
        arguments = tokens.ctypes.data, len(line), wanted.ctypes.data, len(places), logits.data_ptr()
        if not self._library.forward(byref(self._decoder.structure), *arguments, torch.get_num_threads()):
            raise torch.OutOfMemoryError
        return logits, sample_in_kernel(self._library, logits, draws) if draws else []

    def _address(self, edit: Edit) -> int:
        if edit not in self._edits:
            self._edits[edit] = _EditData(edit, self._bounds)
        return addressof(self._edits[edit].structure)


def sample_in_kernel(library: CDLL, logits: Tensor, draws: Sequence[Draw]) -> list[int]:
    """`sampling.sample`, to which it leaves a very large top-k and a temperature close to 0."""
    penalised, drawn = penalise(logits, draws), np.empty(len(draws), dtype=np.int64)
    keys, options = keys_and_options(draws, logits.shape[1])
    arrays = (one.ctypes.data for one in (keys, options, drawn))
    library.sample(logits.data_ptr(), penalised.data_ptr(), *logits.shape, *arrays, torch.get_num_threads())
    if rest := np.flatnonzero(drawn == structures.NOT_DRAWN).tolist():
        drawn[rest] = sample(logits[rest], [draws[row] for row in rest], at_once=2)
    tokens: list[int] = drawn.tolist()
    return tokens


class _EditData:
    """An edit as the kernels read it. `bounds` are the editable units'."""

    def __init__(self, edit: Edit, bounds: np.ndarray) -> None:
        order = edit.units.numpy().argsort(kind="stable")
        units = edit.units.numpy()[order]
        starts = units.searchsorted(bounds)
        columns = units - np.repeat(bounds[:-1], np.diff(starts))
        self._arrays = starts, columns, edit.scale.float().numpy()[order], edit.shift.float().numpy()[order]
        self._vectors = [[x.float().contiguous() for x in (gate.push, gate.probe)] for gate in edit.gates]
        gates = (structures.Gate * len(edit.gates))()
        for at, (gate, (push, probe)) in enumerate(zip(edit.gates, self._vectors, strict=True)):
            site = bounds.searchsorted(gate.site.units.start)
            gates[at] = structures.Gate(site, push.data_ptr(), probe.data_ptr(), gate.floor.item())
        self.structure = structures.Edit(*(one.ctypes.data for one in self._arrays), gates, len(gates))
