"""An edit as the text that travels with a request to vLLM: safetensors in base64."""

from base64 import b64decode, b64encode
from collections import Counter

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from trimtab.engine.edits import Edit, Gate
from trimtab.model.info import Shape
from trimtab.steering.methods import gated_blocks

FORMAT = 1
"""Raise it when the tensors or the numbering of units change."""
ARGUMENT = "trimtab"
"""The edit's key in a request's `vllm_xargs`."""
MAX_GATES = 4
"""How many gates an edit may have at one site. Each takes memory for every place in vLLM's batch."""


def encode(edit: Edit) -> str:
    """Units go as runs of consecutive numbers, and scales only if any is not 1."""
    units, order = edit.units.sort()
    firsts = units.diff(prepend=torch.tensor([-2])) != 1
    tensors = {
        "format": torch.tensor([FORMAT]),
        "starts": units[firsts],
        "lengths": firsts.nonzero()[:, 0].diff(append=torch.tensor([len(units)])),
        "shift": edit.shift[order].float(),
    }
    if (edit.scale != 1).any():
        tensors["scale"] = edit.scale[order].float()
    if gates := edit.gates:
        tensors["sites"] = torch.tensor([gate.site.units.start for gate in gates])
        tensors["gates"] = torch.stack([torch.cat([one.push, one.probe, one.floor[None]]) for one in gates])
    return b64encode(save(tensors)).decode()


def decode(text: str, shape: Shape, dtype: torch.dtype) -> Edit:
    """Read an edit, and raise a `ValueError` unless a model of this shape and dtype can apply all of it."""
    try:
        tensors = load(b64decode(text, validate=True))
    except (SafetensorError, ValueError, KeyError) as error:
        raise ValueError("it is not safetensors in base64") from error

    def take(name: str, kind: torch.dtype, *size: int) -> Tensor:
        tensor = tensors.pop(name, torch.empty(0, *size[1:], dtype=kind))
        if tensor.dtype != kind or tensor.shape != (size or (tensor.numel(),)):
            raise ValueError(f"its {name} has the wrong type or shape")
        if kind.is_floating_point and not tensor.to(dtype).isfinite().all():
            raise ValueError(f"its {name} is not finite in {dtype}")
        return tensor

    if take("format", torch.long).tolist() != [FORMAT]:
        raise ValueError(f"it is not in the format {FORMAT}")
    starts, sites, width = take("starts", torch.long), take("sites", torch.long), shape.stream.width
    units = _units(starts, take("lengths", torch.long, len(starts)), shape)
    scale = take("scale", torch.float32, len(units)) if "scale" in tensors else torch.ones(len(units))
    shift, values = (
        take("shift", torch.float32, len(units)),
        take("gates", torch.float32, len(sites), 2 * width + 1),
    )
    if tensors:
        raise ValueError("it has an unknown tensor")
    return Edit(units, scale, shift, _gates(sites.tolist(), values, shape))


def _units(starts: Tensor, lengths: Tensor, shape: Shape) -> Tensor:
    count, embedding, ends = shape.editable.count, shape.stream.embedding.units, starts + lengths
    inside = (starts >= 0) & (starts < count) & (lengths > 0) & (lengths <= count) & (ends <= count)
    if not inside.all() or ((starts < embedding.stop) & (ends > embedding.start)).any():
        raise ValueError("it has units that the model's blocks lack")
    if (starts[1:] < ends[:-1]).any():
        raise ValueError("its units are not distinct and in order")
    return (ends - lengths.cumsum(0)).repeat_interleave(lengths) + torch.arange(int(lengths.sum()))


def _gates(sites: list[int], values: Tensor, shape: Shape) -> tuple[Gate, ...]:
    outputs, width = shape.stream.outputs, shape.stream.width
    allowed = {outputs[block].units.start: outputs[block] for block in gated_blocks(shape.stream)}
    if set(sites) - allowed.keys():
        raise ValueError("it has a gate where the plug-in has none")
    if max(Counter(sites).values(), default=0) > MAX_GATES:
        raise ValueError(f"it has more than {MAX_GATES} gates at one site")
    return tuple(
        Gate(allowed[site], its[:width], its[width:-1], its[-1])
        for site, its in zip(sites, values, strict=True)
    )
