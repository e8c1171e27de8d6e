"""Linear layers and GELU for a CPU: oneDNN with packed weights, and a second layout for a single row."""

import torch
from torch import Tensor, nn

from trimtab.engine.cpu import private_ops as ops

_STRIP = 128  # outputs summed at once, in registers. In 8 bits, each input has its own range in each strip.
_TYPICAL_ROWS = 32


class PackedLinear(nn.Module):
    """A linear layer whose weight is packed for oneDNN once, instead of at each call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self._bias = None if bias is None else bias.to(dtype, copy=True)
        self._weight = ops.pack(weight.to(dtype).contiguous(), _TYPICAL_ROWS)

    def forward(self, x: Tensor) -> Tensor:
        return ops.packed_linear(x, self._weight, self._bias)


class Gemv:
    """A linear layer for one row, as a matrix-vector product. Its scratch buffer is not thread-safe.

    All the time goes into reading the weights. The product is the sum of the weight's columns, each times one
    input, which `embedding_bag` computes at nearly the memory's speed. oneDNN takes half as long again.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, int8: bool = False) -> None:
        """Lay out `weight`, [out, in], in strips.

        The bias becomes one more column, whose input is always 1.
        """
        self._outputs, inputs = weight.shape
        self._dtype, self._int8 = dtype, int8
        strips, working = -(-self._outputs // _STRIP), torch.float32 if int8 else dtype
        columns = torch.zeros(strips, inputs + 1, _STRIP, dtype=working)
        biases = (torch.zeros(self._outputs) if bias is None else bias).split(_STRIP)
        for strip, its_weight, its_bias in zip(columns, weight.split(_STRIP), biases, strict=True):
            strip[:-1, : len(its_bias)], strip[-1, : len(its_bias)] = its_weight.T, its_bias
        self._table = ops.quantize(columns.view(-1, _STRIP)) if int8 else columns.view(-1, _STRIP)
        rows = torch.arange(len(self._table) + 1, dtype=torch.int32)
        self._bags = rows[:-1], rows[:: inputs + 1].contiguous()
        self._factors = torch.ones(len(self._table), dtype=working)
        self._inputs = self._factors.view(strips, -1)[:, :-1]

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the layer: [1, in] -> [1, out], or the same with more leading 1s."""
        self._inputs.copy_(x.view(-1))
        if self._int8:
            z = ops.quantized_weighted_sums(self._table, self._bags, self._factors).to(self._dtype)
        else:
            z = ops.weighted_sums(self._table, self._bags, self._factors)
        return z.as_strided((*x.shape[:-1], self._outputs), (self._outputs,) * (x.dim() - 1) + (1,))

    def rounded(self) -> tuple[Tensor, Tensor]:
        """The dequantized weight, [out, in], and bias, [out], of an 8-bit layer."""
        table = ops.dequantize(self._table)
        columns = table.view(len(self._inputs), -1, _STRIP).mT.flatten(0, 1)[: self._outputs]
        return columns[:, :-1], columns[:, -1]


class TwoWayLinear(nn.Module):
    """A linear layer with two copies of its weight: one for passes of one token, and one for all others."""

    def __init__(self, one_row: Gemv, many_rows: nn.Module) -> None:
        super().__init__()
        self._one_row = one_row
        self._many_rows = many_rows.forward

    def forward(self, x: Tensor) -> Tensor:
        return self._one_row(x) if x.numel() == x.shape[-1] else self._many_rows(x)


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
