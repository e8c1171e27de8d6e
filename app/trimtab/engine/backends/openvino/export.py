"""Export the forward pass as an OpenVINO graph, from the model's configuration alone. It holds no weights.

Linear layers and attention are *gaps*: what goes into one is an output of the graph, and what comes out of it
is an input. `graph` fills them with the library's own operations, in any precision.

torch.export changes the whole process while it traces, so a server runs this module as a program.
"""

import json
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset15 as ops
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from trimtab.engine.step.buffers import Gates, StepEdits
from trimtab.engine.step.network import Network
from trimtab.engine.step.weights import swap_layers
from trimtab.model.describe import shape_of, weight_of

_TOKENS, _GATES = 7, 5  # in the example, which must differ from each other and from 1


class _Gap(nn.Module):
    def __init__(self, fill: Any) -> None:
        super().__init__()
        self.forward = fill


class _Pass(nn.Module):
    """`Network` with gaps, as a function from tensors by name to tensors by name."""

    def __init__(self, config: dict[str, Any], dtype: torch.dtype) -> None:
        super().__init__()
        self.stock = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=dtype).eval()
        self.shape = shape = shape_of(self.stock)
        blocks, _, size = shape.cache_shape
        self.per_token = {
            name: torch.empty(_TOKENS, dtype=torch.int32) for name in ("tokens", "positions", "rows")
        }
        self.per_token |= {
            f"attended {at}": torch.empty(_TOKENS, shape.heads, size, dtype=dtype) for at in range(blocks)
        }

        def linear(path: str, layer: nn.Module) -> nn.Module:
            self.per_token[f"product {path}"] = torch.empty(_TOKENS, len(weight_of(layer)), dtype=dtype)
            return _Gap(partial(self._linear, path))

        delattr(self.stock, shape.family.head)
        swap_layers(self.stock, linear, partial(nn.GELU, approximate="tanh"))
        self._network = Network(self.stock, shape)
        self.scales: dict[int, float] = {}

    def forward(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        self._given, self._found = given, dict[str, Tensor]()
        edits = StepEdits(
            given["rows"],
            {
                site.name: Gates(*(given[f"{one.name} {site.name}"] for one in fields(Gates)))
                for site in self.shape.stream.outputs
            },
            {
                site.name: (given[f"scale {site.name}"], given[f"shift {site.name}"])
                for site in self.shape.editable.sites
            },
        )
        hidden = self._network(given["tokens"], given["positions"], edits, self._attend)
        return self._found | {"hidden": hidden}

    def _linear(self, path: str, x: Tensor) -> Tensor:
        self._found[f"factor {path}"] = x
        return self._given[f"product {path}"][None]

    def _attend(self, block: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.scales[block] = scale
        self._found |= {f"query {block}": query, f"key {block}": key, f"value {block}": value}
        return self._given[f"attended {block}"]


def export(config: dict[str, Any], dtype: torch.dtype, edit_rows: int, file: Path) -> None:
    with torch.device("meta"):
        one = _Pass(config, dtype)
        width, per_gate, fixed = one.shape.stream.width, dict[str, Tensor](), dict[str, Tensor]()
        for site in one.shape.stream.outputs:
            per_gate |= {f"{name} {site.name}": torch.empty(_GATES, width) for name in ("push", "probe")}
            per_gate |= {
                f"floor {site.name}": torch.empty(_GATES),
                f"rows {site.name}": torch.empty(_GATES, dtype=torch.int32),
            }
        for site in one.shape.editable.sites:
            size = edit_rows, site.units.stop - site.units.start
            fixed |= {f"{name} {site.name}": torch.empty(size, dtype=dtype) for name in ("scale", "shift")}
    state = {name: its.detach() for name, its in (*one.named_parameters(), *one.named_buffers())}
    examples, names = one.per_token | per_gate | fixed | state, list[str]()

    def flat(tensors: list[Tensor]) -> list[Tensor]:
        given = dict(zip(examples, tensors, strict=True))
        found = torch.func.functional_call(one, {name: given[name] for name in state}, (given,))
        names[:] = found
        return list(found.values())

    varying = one.per_token.keys() | per_gate.keys()
    shapes = [{0: torch.export.Dim.AUTO} if name in varying else None for name in examples]
    with torch.no_grad():
        program = torch.export.export(_Gap(flat), ([*examples.values()],), dynamic_shapes=(shapes,))
    sizes = [[-1, *its.shape[1:]] if name in varying else list(its.shape) for name, its in examples.items()]
    graph = ov.convert_model(program, input=[ov.PartialShape(size) for size in sizes])
    for port, name in zip([*graph.inputs, *graph.outputs], [*examples, *names], strict=True):
        port.get_node().set_friendly_name(name)
    _count_tokens_once(graph, one.per_token)
    graph.set_rt_info(json.dumps({"outputs": names, "scales": list(one.scales.values())}), "gaps")
    ov.save_model(graph, file, compress_to_fp16=False)


def _count_tokens_once(graph: ov.Model, per_token: dict[str, Tensor]) -> None:
    """The graph may take the number of tokens from a later gap, which is a circle once that is filled."""
    inputs = dict(zip(per_token, graph.get_parameters(), strict=False))
    count = ops.shape_of(inputs["tokens"])
    for name, example in per_token.items():
        whole = ops.concat([count, ops.constant(np.array(example.shape[1:], np.int64))], 0)
        for user in inputs[name].output(0).get_target_inputs():
            if example.dim() > 1 and (node := user.get_node()).get_type_name() == "ShapeOf":
                node.output(0).replace(ops.convert(whole, node.get_element_type()).output(0))


if __name__ == "__main__":
    config, dtype, edit_rows, file = json.loads(sys.argv[1])
    export(config, getattr(torch, dtype), edit_rows, Path(file))
