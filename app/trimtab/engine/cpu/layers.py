"""Linear layers and GELU on oneDNN, with packed weights."""

import torch
from torch import Tensor, nn

from trimtab.engine.cpu import private_ops as ops

_TYPICAL_ROWS = 32


class PackedLinear(nn.Module):
    """A linear layer whose weight is packed for oneDNN once, instead of at each call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self._bias = None if bias is None else bias.to(dtype, copy=True)
        self._weight = ops.pack(weight.to(dtype).contiguous(), _TYPICAL_ROWS)

    def forward(self, x: Tensor) -> Tensor:
        return ops.packed_linear(x, self._weight, self._bias)


class Gelu(nn.Module):
    """GELU with the tanh approximation, through oneDNN, which is far faster than torch.

    oneDNN offers it only fused after a matrix product, so the input is multiplied by the identity.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._identity = ops.pack(torch.eye(16, dtype=dtype), 4096)

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() < 2**14 or x.shape[-1] % 16:
            return nn.functional.gelu(x, approximate="tanh")
        return ops.packed_linear_gelu(x.view(-1, 16), self._identity).view_as(x)
