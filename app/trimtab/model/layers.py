"""Faster or more exact stand-ins for a few of the stock model's modules."""

import os

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from trimtab.model.lone_row import LoneRow, Table

# oneDNN builds a kernel for each weight shape and number of rows, at over 1 ms and 0.5 MB each. It and torch
# each keep 1,024, so a busy server would creep up by hundreds of megabytes. Both read their limit at the
# first product. This one has room for the sizes that `padding` leaves in a step.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
os.environ.setdefault("LRU_CACHE_CAPACITY", "256")

HEAD_ROWS = 128
"""How many rows to give the head at once, since logits are as wide as the vocabulary."""


def padding(rows: int, device: torch.device) -> int:
    """How many rows to add to a product, so that few sizes occur."""
    if device.type != "cpu" or rows <= 2:
        return 0
    return -rows % (4 if rows <= 64 else 16)


def weight_of(layer: nn.Module) -> Tensor:
    """A linear layer's weight as [out, in]. GPT-2's `Conv1D` keeps it the other way round."""
    weight = layer.get_parameter("weight").data
    return weight.T if isinstance(layer, Conv1D) else weight


def _can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    if not (device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()):
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Linear(nn.Module):
    """`x @ weight.T + bias`. On an x86 CPU the weight is packed for oneDNN once, instead of at each call.

    With a `table`, a second copy serves passes of one token. Both copies then have the table's precision.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        device: torch.device,
        dtype: torch.dtype,
        table: Table | None = None,
    ) -> None:
        super().__init__()
        bias = None if bias is None else bias.detach()
        self._lone_row = LoneRow(weight, bias, dtype, table) if table else None
        if self._lone_row and table == "int8":
            weight, bias = self._lone_row.rounded()
        self._packed = _can_pack(device, dtype)
        self._bias = None if bias is None else bias.to(device, dtype, copy=True)
        self._weight = weight.to(device, dtype, copy=True, memory_format=torch.contiguous_format)
        if self._packed:
            typical_rows = 32
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, typical_rows)

    def forward(self, x: Tensor) -> Tensor:
        if self._lone_row and x.numel() == x.shape[-1]:
            return self._lone_row(x)
        if not self._packed:
            return nn.functional.linear(x, self._weight, self._bias)
        z: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, self._weight, self._bias, "none", [], "")
        return z


class Gelu(nn.Module):
    """GELU with tanh. oneDNN's is far faster than torch's, but must follow a product: here with I."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self._identity = None
        if _can_pack(device, dtype):
            self._identity = torch.ops.mkldnn._reorder_linear_weight(torch.eye(16, dtype=dtype), 4096)

    def forward(self, x: Tensor) -> Tensor:
        if self._identity is None or x.numel() < 2**14 or x.shape[-1] % 16:
            return nn.functional.gelu(x, approximate="tanh")
        z: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            x.view(-1, 16), self._identity, None, "gelu", [], "tanh"
        )
        return z.view_as(x)


class Head(nn.Module):
    """Hidden states [rows, D] -> float32 logits [rows, vocabulary].

    GPT-2's logits lie near -100, where bfloat16 moves in steps of 0.5. So the product in low precision
    uses the weight less its mean row, and what that row adds to every logit is put back in float32.
    """

    def __init__(
        self, weight: Tensor, device: torch.device, dtype: torch.dtype, table: Table | None = None
    ) -> None:
        super().__init__()
        self.vocabulary = len(weight)
        mean_row = weight.mean(dim=0, keepdim=True)
        self._centred = Linear(weight - mean_row, None, device, dtype, table)
        self._mean_row = mean_row.to(device)

    def forward(self, hidden: Tensor) -> Tensor:
        more = padding(len(hidden), hidden.device)
        padded = nn.functional.pad(hidden, (0, 0, 0, more)) if more else hidden
        logits: Tensor = self._centred(padded)[: len(hidden)].float()
        return logits.add_(hidden.float() @ self._mean_row.T)
