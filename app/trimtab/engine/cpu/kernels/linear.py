"""Linear layers on the kernels, and their weights in the layout that `linear.h` describes."""

import logging
from ctypes import CDLL, byref
from functools import cache

import torch
from torch import Tensor, nn

from trimtab.engine.cpu.huge_pages import Arena
from trimtab.engine.cpu.kernels import structures
from trimtab.engine.cpu.kernels.library import panel_outputs
from trimtab.engine.cpu.kernels.structures import FORMATS, GROUP

log = logging.getLogger(__name__)

FEW_ROWS = 16
_OUTPUTS_AT_ONCE = 512  # are laid out, which bounds the copies


class Panels:
    """A weight, [out, in], and its bias, laid out for the kernels in one dtype."""

    def __init__(
        self, library: CDLL, arena: Arena, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
    ) -> None:
        (outputs, inputs), panel = weight.shape, panel_outputs(library)
        parts, wide = weight.split(_OUTPUTS_AT_ONCE), inputs + -inputs % GROUP
        self._bias = torch.zeros(outputs + -outputs % panel)
        self._bias[:outputs] = 0 if bias is None else bias
        # An input that is often large has small weights, which a group's scale alone would round away.
        self._input_scales = torch.ones(inputs)
        if dtype == torch.int8:
            squares = torch.stack([part.float().square().sum(dim=0) for part in parts]).sum(dim=0)
            self._input_scales = (squares / outputs).sqrt().clamp(min=1e-12)
        per_output = wide * dtype.itemsize + 4 * (wide // GROUP) * (dtype == torch.int8)
        self.bytes = arena.take(len(self._bias) * per_output)
        for part, place in zip(parts, self.bytes.split(_OUTPUTS_AT_ONCE * per_output), strict=True):
            if dtype == torch.int8:
                part = part / self._input_scales
            if wide > inputs or len(part) % panel:
                part = nn.functional.pad(part, (0, wide - inputs, 0, -len(part) % panel))
            _lay_out(part.unflatten(0, (-1, panel)), place, dtype)
        pointers = (one.data_ptr() for one in (self.bytes, self._bias, self._input_scales))
        self.structure = structures.Linear(*pointers, inputs, outputs, FORMATS[dtype])


def _lay_out(weight: Tensor, place: Tensor, dtype: torch.dtype) -> None:
    """Write weights, [panels, panel, in], into their bytes."""
    panels, panel, _ = weight.shape
    if dtype == torch.float32:
        place.view(dtype).view(panels, -1, panel).copy_(weight.mT)
    elif dtype == torch.bfloat16:
        pairs = weight.to(dtype).contiguous().view(torch.int32)
        place.view(torch.int32).view(panels, -1, panel).copy_(pairs.mT)
    else:
        groups = weight.contiguous().view(panels, panel, -1, GROUP)
        scales = groups.abs().amax(dim=3, keepdim=True).clamp_(min=1e-12).div_(127)
        pairs = groups.div(scales).round_().to(dtype).view(torch.int16)
        by_group = place.view(panels, -1, GROUP + 4, panel)
        by_group[:, :, :GROUP].flatten(2).view(torch.int16).unflatten(2, (-1, panel)).copy_(
            pairs.permute(0, 2, 3, 1)
        )
        by_group[:, :, GROUP:].flatten(2).view(torch.float32).copy_(scales[..., 0].mT)


class KernelLinear(nn.Module):
    """A linear layer on the kernels. Its `panels` serve the fused step too.

    `draft` is the same layer in 8 bits, for guessing. `for_batches` takes over beyond `FEW_ROWS`.
    """

    def __init__(
        self, library: CDLL, panels: Panels, draft: Panels | None = None, for_batches: nn.Module | None = None
    ) -> None:
        super().__init__()
        self._library = library
        self.panels, self.draft, self.for_batches = panels, draft, for_batches

    def forward(self, x: Tensor) -> Tensor:
        layer = self.panels.structure
        rows = x.numel() // layer.inputs
        if rows > FEW_ROWS and self.for_batches:
            z: Tensor = self.for_batches(x)
            return z
        inputs, z = x.float().contiguous(), torch.empty(*x.shape[:-1], layer.outputs)
        scratch = torch.empty(rows, layer.inputs + 2 * GROUP)
        self._library.linear(
            byref(layer), inputs.data_ptr(), rows, z.data_ptr(), scratch.data_ptr(), torch.get_num_threads()
        )
        return z.to(x.dtype)


@cache
def multiplies_correctly(library: CDLL) -> bool:
    """Try each dtype once, since which instructions the kernels use depends on the CPU and the compiler."""
    weight, x = (torch.arange(rows * 150.0).view(rows, -1).square().sin() for rows in (70, 13))
    for dtype in FORMATS:
        layer = KernelLinear(library, Panels(library, Arena(), weight, weight[:, 0], dtype))
        if not torch.allclose(layer(x), x @ weight.T + weight[:, 0], atol=0.2, rtol=0.01):
            log.warning("The CPU's kernels multiply wrongly in %s, so the slower plain step is used.", dtype)
            return False
    return True
