"""A linear layer for one row on a CPU, where all the time goes into reading the weights.

A row's product is the sum of the weight's columns, each times one input. That is what `embedding_bag`
computes, at nearly the memory's speed, where oneDNN takes half as long again. It can also read 8-bit tables.
"""

from typing import Literal, TypeAlias

import torch
from torch import Tensor

Table: TypeAlias = Literal["same", "int8"]
"""The precision of the weights in a layer's table."""

_STRIP = 128  # outputs summed at once, in registers. In 8 bits, each input has its own range in each strip.


class LoneRow:
    """Not for two threads at once."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, table: Table) -> None:
        """`weight` is [out, in]. The bias becomes one more column, whose input is always 1."""
        self._outputs, inputs = weight.shape
        self._dtype, self._int8 = dtype, table == "int8"
        strips, working = -(-self._outputs // _STRIP), torch.float32 if self._int8 else dtype
        columns = torch.zeros(strips, inputs + 1, _STRIP, dtype=working)
        biases = (torch.zeros(self._outputs) if bias is None else bias).split(_STRIP)
        for strip, its_weight, its_bias in zip(columns, weight.split(_STRIP), biases, strict=True):
            strip[:-1, : len(its_bias)], strip[-1, : len(its_bias)] = its_weight.T, its_bias
        self._table = columns.view(-1, _STRIP)
        if self._int8:
            self._table = torch.ops.quantized.embedding_bag_byte_prepack(self._table)
        rows = torch.arange(len(self._table) + 1, dtype=torch.int32)
        self._bags = rows[:-1], rows[:: inputs + 1].contiguous()
        self._factors = torch.ones(len(self._table), dtype=working)
        self._inputs = self._factors.view(strips, -1)[:, :-1]

    def __call__(self, x: Tensor) -> Tensor:
        """[1, in] -> [1, out], or the same with more leading 1s."""
        self._inputs.copy_(x.view(-1))
        if self._int8:
            add_up = torch.ops.quantized.embedding_bag_byte_rowwise_offsets.default
            z: Tensor = add_up(self._table, *self._bags, False, 0, False, self._factors, None, True)
            z = z.to(self._dtype)
        else:
            z = torch.embedding_bag(self._table, *self._bags, False, 0, False, self._factors, True)[0]
        return z.as_strided((*x.shape[:-1], self._outputs), (self._outputs,) * (x.dim() - 1) + (1,))

    def rounded(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias that an 8-bit table stands for."""
        table: Tensor = torch.ops.quantized.embedding_bag_byte_unpack(self._table)
        columns = table.view(len(self._inputs), -1, _STRIP).mT.flatten(0, 1)[: self._outputs]
        return columns[:, :-1], columns[:, -1]
