"""`Runner.execute` on OpenVINO, with the runner's own KV cache and edit buffers."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import openvino as ov
import torch
from torch import Tensor, nn

from trimtab.engine.backends.openvino.graph import as_torch, filled, shared
from trimtab.engine.inspector import Row
from trimtab.engine.sampling import Draw
from trimtab.engine.step.attention import PAGE
from trimtab.engine.step.buffers import Gates
from trimtab.engine.step.cores import team_size
from trimtab.engine.step.layers import Head, Int8Linear, Linear
from trimtab.engine.step.runner import Runner

_READ_AGAIN = 128  # tokens, beyond which torch is faster, since it reads a shared prefix once


class CompiledStep:
    """Compiles the graph in a file for a runner. Each text must lie in whole pages.

    With `rounded`, it has its own copy of the weights, in 8 bits.
    """

    def __init__(self, file: Path, runner: Runner, rounded: bool = False) -> None:
        weights = runner.weights
        layers = (*weights.network.modules(), *(weights.head.modules() if weights.head else ()))
        self._copies: Mapping[nn.Module, nn.Module] = {
            one: Int8Linear(one.weight, one.bias) for one in layers if rounded and isinstance(one, Linear)
        }
        settings = {
            "INFERENCE_NUM_THREADS": team_size(),
            "INFERENCE_PRECISION_HINT": (precision := "bf16" if runner.dtype == torch.bfloat16 else "f32"),
            "KV_CACHE_PRECISION": precision,
            # 8-bit products round each token's inputs by themselves, so no request changes another's.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64,
            "ENABLE_CPU_PINNING": False,
        }
        graph = filled(file, runner, self._copies)
        self._request = ov.Core().compile_model(graph, "CPU", settings).create_infer_request()
        self._runner = runner
        self._inputs: dict[str, object] = {}
        self._gated_sites = {site.name for site in runner.model.stream.outputs}
        self._gates: Mapping[str, Gates] | None = None
        for name, pages in zip(("keys", "values"), runner.cache.states.transpose(3, 4), strict=True):
            for block, its in enumerate(pages):
                self._request.set_tensor(f"{name} {block}", shared(its))
        self._request.set_tensor("edits", shared(runner.buffers.buffer))

    def __call__(
        self, rows: Sequence[Row], places: Sequence[int], draws: Sequence[Draw]
    ) -> tuple[Tensor, list[int]]:
        if (logits := self._run(rows, places)) is None:
            return self._runner.execute(rows, places, draws)
        return logits, self._runner.sample(logits, draws) if places else []

    def logits(self, rows: Sequence[Row], places: Sequence[int]) -> Tensor | None:
        """A task's logits. Paged attention needs slots, so rows that have none borrow the spare pages."""
        if rows[0].slots is not None:
            return logits if (logits := self._run(rows, places)) is None else logits.clone()
        whole, own, spare, line = list[Row](), list[int](), self._runner.spare_pages, 0
        for row in rows:  # a prefix that is shared is read again
            tokens = [*(whole[-1].tokens[: row.shared] if row.shared else ()), *row.tokens]
            whole.append(Row(tokens, row.edit, spare.start * PAGE + np.arange(len(tokens))))
            own += range(line + row.shared, line := line + len(tokens))
            if (pages := -(-len(tokens) // PAGE)) > len(spare):
                return None
            spare = spare[pages:]
        if line > len(own) + _READ_AGAIN:
            return None
        logits = self._run(whole, [own[place] for place in places])
        return logits if logits is None else logits.clone()  # the next pass overwrites it

    def _run(self, rows: Sequence[Row], places: Sequence[int]) -> Tensor | None:
        """The logits at `places`, or None if an edit has a gate that the graph lacks."""
        runner, head = self._runner, self._runner.weights.head
        edit_rows, gates = runner.buffers.hold([row.edit for row in rows])
        if not gates.keys() <= self._gated_sites:
            return None
        if gates is not self._gates:
            self._set_gates(gates)
        pages = [(row.slots[::PAGE] // PAGE).tolist() for row in rows if row.slots is not None]
        inputs = {
            "tokens": [token for row in rows for token in row.tokens],
            "positions": [at for row in rows for at in range(row.start, row.start + len(row.tokens))],
            "rows": [its for row, its in zip(rows, edit_rows, strict=True) for _ in row.tokens],
            "past": [row.start for row in rows],
            "starts": [0, *accumulate(len(row.tokens) for row in rows)],
            "pages": [page for its in pages for page in its],
            "page_starts": [0, *accumulate(map(len, pages))],
            "longest": max(row.start + len(row.tokens) for row in rows),
            "places": list(places) or [0],
        }
        for name, values in inputs.items():
            if values != self._inputs.get(name):
                self._request.set_tensor(name, ov.Tensor(np.array(values, np.int32)))
        self._inputs = inputs
        self._request.infer(share_outputs=True)
        if not places:
            return torch.empty(0, 0)
        assert isinstance(head, Head)
        return head.uncentred(*(as_torch(one, runner.dtype) for one in self._request.output_tensors))

    def _set_gates(self, gates: Mapping[str, Gates]) -> None:
        stream = self._runner.model.stream
        none = Gates(
            torch.zeros(1, stream.width), torch.zeros(1, stream.width), torch.zeros(1), torch.tensor([-1])
        )
        self._gate_inputs = {
            f"{name} {site.name}": tensor.int() if name == "rows" else tensor
            for site in stream.outputs
            for name, tensor in vars(gates.get(site.name, none)).items()
        }
        for name, tensor in self._gate_inputs.items():
            self._request.set_tensor(name, shared(tensor))
        self._gates = gates
