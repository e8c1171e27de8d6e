"""Fill the gaps of an exported graph with a runner's weights and its KV cache."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset15 as ops
import torch
from openvino.op import Constant, _PagedAttentionExtension
from torch import Tensor, nn

from trimtab.engine.step.layers import Head, Int8Linear, Linear
from trimtab.engine.step.runner import Runner

_TYPES = {
    torch.float32: ov.Type.f32,
    torch.bfloat16: ov.Type.bf16,
    torch.int8: ov.Type.i8,
    torch.int32: ov.Type.i32,
    torch.int64: ov.Type.i64,
}
_PAGING = ("past", "starts", "pages", "page_starts")
# The types and shapes of paged attention's last fifteen inputs, all of which are for features that are off.
_UNUSED = (
    *[(np.int32, [0])] * 3, *[(np.float32, [0])] * 2, *[(np.int32, [])] * 2, (np.float32, [0, 0, 0, 0]),
    (np.int32, []), *[(np.int32, [0])] * 4, (np.uint8, [0]), (np.int32, [0]),
)  # fmt: skip


def shared(tensor: Tensor) -> ov.Tensor:
    """A contiguous tensor as OpenVINO's, in the same memory. The caller must keep it alive."""
    return ov.Tensor(
        tensor.detach().flatten().view(torch.uint8).numpy(), ov.Shape(tensor.shape), _TYPES[tensor.dtype]
    )


def as_torch(tensor: ov.Tensor, dtype: torch.dtype) -> Tensor:
    """The reverse of `shared`. numpy has no bfloat16."""
    return torch.from_numpy(tensor.data).view(dtype)


def filled(file: Path, runner: Runner, copies: Mapping[nn.Module, nn.Module]) -> ov.Model:
    """The graph from a step's inputs to the hidden states at its `places`, and their centred logits.

    `copies` has any linear layers that take the place of the runner's. The graph shares their memory.
    """
    graph, network, head = ov.Core().read_model(file), runner.weights.network, runner.weights.head
    gaps = json.loads(graph.get_rt_info("gaps").astype(str))
    inputs = {one.get_friendly_name(): one for one in graph.get_parameters()}
    outputs = dict(zip(gaps["outputs"], graph.get_results(), strict=True))

    def parameter(name: str, shape: list[int], kind: ov.Type = ov.Type.i32) -> ov.Node:
        return inputs.setdefault(name, ops.parameter(shape, kind, name=name))

    def fill(name: str, value: ov.Node) -> None:
        inputs.pop(name).output(0).replace(value.output(0))

    for path, weight in (*network.named_parameters(), *network.named_buffers()):
        fill(f"stock.{path}", _constant(weight))
    for path, layer in network.named_modules():
        if isinstance(layer, Linear | Int8Linear):
            product = linear(copies.get(layer, layer), outputs[f"factor {path}"].input_value(0))
            fill(f"product {path}", ops.reshape(product, [-1, len(layer.weight)], False))
    # One input holds all tables of edits, since each input costs time in every step.
    tables = {
        f"{name} {site}": table
        for site, both in runner.buffers.tables.items()
        for name, table in zip(("scale", "shift"), both, strict=True)
    }
    edits = parameter("edits", [len(runner.buffers.buffer)], _TYPES[runner.dtype])
    parts = ops.variadic_split(edits, 0, np.array([table.numel() for table in tables.values()]))
    for (name, table), part in zip(tables.items(), parts.outputs(), strict=True):
        fill(name, ops.reshape(part, list(table.shape), False))
    _, cached_heads, size = runner.model.cache_shape
    for block, scale in enumerate(gaps["scales"]):
        states = [
            ops.reshape(outputs[f"{name} {block}"].input_value(0), [-1, heads * size], False)
            for name, heads in (("query", runner.model.heads), ("key", cached_heads), ("value", cached_heads))
        ]
        cache = [parameter(f"{name} {block}", [-1] * 4, ov.Type.dynamic) for name in ("keys", "values")]
        plain = [
            ops.constant(np.float32(scale)),
            ops.constant(np.int32(0)),
            ops.constant(np.zeros(0, np.float32)),
        ]
        arguments = (
            *states,
            *cache,
            *(parameter(name, [-1]) for name in _PAGING),
            *plain,
            parameter("longest", []),
        )
        unused = (ops.constant(np.zeros(shape, kind)) for kind, shape in _UNUSED)
        attention = _PagedAttentionExtension([node.output(0) for node in (*arguments, *unused)])
        for name, value in {
            "num_k_heads": cached_heads,
            "num_v_heads": cached_heads,
            "k_head_size": size,
            "v_head_size": size,
        }.items():
            attention.get_rt_info()[name] = value
        fill(f"attended {block}", ops.reshape(attention.output(0), [-1, runner.model.heads, size], False))
    assert isinstance(head, Head)
    hidden = ops.gather(outputs["hidden"].input_value(0), parameter("places", [-1]), 0)
    results = [linear(copies.get(head.centred, head.centred), hidden), hidden]
    for name, node in inputs.items():
        node.output(0).get_tensor().set_names({name})
    whole = ov.Model(results, list(inputs.values()))
    whole.validate_nodes_and_infer_types()
    return whole


def _constant(tensor: Tensor) -> ov.Node:
    return Constant(shared(tensor), shared_memory=True)


def linear(layer: nn.Module, x: ov.Output | ov.Node) -> ov.Node:
    """The layer's `forward`, in the form that OpenVINO knows as one operation."""
    assert isinstance(layer, Linear | Int8Linear)
    weight = _constant(layer.weight)
    kind = x.get_element_type()
    if isinstance(layer, Int8Linear):
        x = ops.multiply(ops.convert(x, ov.Type.f32), _constant(layer.input_scales))
        weight = ops.multiply(ops.convert(weight, ov.Type.f32), _constant(layer.scales))
    z = ops.matmul(x, weight, False, True)
    return ops.convert(z if layer.bias is None else ops.add(z, _constant(layer.bias)), kind)
