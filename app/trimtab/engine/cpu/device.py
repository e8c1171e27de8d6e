"""The CPU as a device: which of its fast paths replace which plain parts."""

import ctypes
import os
import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from trimtab.engine.attention import Attention, KVCache
from trimtab.engine.buffers import EditBuffers
from trimtab.engine.cores import leave_cores
from trimtab.engine.cpu import private_ops as ops
from trimtab.engine.cpu.attention import PagedAttention, PagedKVCache
from trimtab.engine.cpu.edits import SparseEditBuffers
from trimtab.engine.cpu.layers import Gelu, Gemv, PackedLinear, TwoWayLinear
from trimtab.engine.cpu.neighbours import yielding_to_neighbours
from trimtab.engine.device import Device
from trimtab.engine.plan import Budget
from trimtab.engine.reader import Row, SegmentMax
from trimtab.model.info import ModelInfo, Shape, Units

_SMALL_MODEL = 200_000_000  # parameters


class Cpu(Device):
    """The CPU, with its fast paths. `dtype` is the setting's value; int8 quantizes only the weights.

    Without `lone_requests`, it keeps no second copy of the weights, which only speeds up a batch of one.
    """

    sampling_rows = 2  # this many rows of logits fit in the processor's cache

    def __init__(self, dtype: str, lone_requests: bool = True) -> None:
        low = dtype == "bfloat16" or (dtype != "float32" and ops.has_bfloat16())
        super().__init__(torch.device("cpu"), torch.bfloat16 if low else torch.float32)
        self._lone_requests = lone_requests
        self._can_pack = ops.can_pack(self.dtype)
        self._can_sum_bags = ops.can_sum_bags(self.dtype)
        self._int8 = dtype == "int8" and ops.can_quantize()
        if self._int8:
            self.precision = "int8"

    @staticmethod
    def prepare_process() -> None:
        # oneDNN builds a kernel for each weight shape and number of rows, at over 1 ms and 0.5 MB each. It
        # and torch each keep 1,024, so a busy server would creep up by hundreds of megabytes. Both read their
        # limit at the first product. This one has room for the sizes that `padding` leaves in a step.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
        os.environ.setdefault("LRU_CACHE_CAPACITY", "256")
        # By default glibc hands a step's large tensors back to the kernel, and the next step faults them in.
        if platform.libc_ver()[0] == "glibc":
            trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # in malloc.h
            for option, megabytes in ((trim_threshold, 64), (top_pad, 16), (mmap_threshold, 32)):
                ctypes.CDLL(None).mallopt(option, megabytes * 2**20)
        leave_cores()

    def linear(self, model: ModelInfo, weight: Tensor, bias: Tensor | None) -> nn.Module:
        """A linear layer, perhaps with a second copy of its weight that speeds up one-token passes."""
        one_row = None
        if self._int8 or self._keeps_second_copy(model):
            one_row = Gemv(weight, bias, self.dtype, self._int8)
        if one_row and self._int8:
            weight, bias = one_row.rounded()  # so that a row gets the same result alone and in a batch
        many = self.linear_for_batches(weight, bias)
        return TwoWayLinear(one_row, many) if one_row and self._keeps_second_copy(model) else many

    def budget(self, shape: Shape) -> Budget:
        second_copy = self._keeps_second_copy(shape) * (1.0625 if self._int8 else self.dtype.itemsize)
        return replace(super().budget(shape), linear_bytes=self.dtype.itemsize + second_copy)

    def _keeps_second_copy(self, shape: Shape) -> bool:
        """A large model gets one only in int8."""
        small = shape.can_generate and shape.parameters < _SMALL_MODEL
        return self._lone_requests and (self._int8 or (small and ops.has_avx2() and self._can_sum_bags))

    def linear_for_batches(self, weight: Tensor, bias: Tensor | None) -> nn.Module:
        return (
            PackedLinear(weight, bias, self.dtype)
            if self._can_pack
            else super().linear_for_batches(weight, bias)
        )

    def gelu(self) -> nn.Module:
        return Gelu(self.dtype) if self._can_pack else super().gelu()

    def padding(self, rows: int) -> int:
        """Pad so that only a few row counts occur, since oneDNN builds a kernel for each."""
        return -rows % (4 if rows <= 64 else 16) if rows > 2 else 0

    def cache(self, model: ModelInfo, slots: int) -> KVCache:
        return (PagedKVCache if self._can_sum_bags else KVCache)(model, slots, self.place, self.dtype)

    def attention(self, model: ModelInfo, rows: Sequence[Row], cache: KVCache | None) -> Attention:
        return (PagedAttention if isinstance(cache, PagedKVCache) else Attention)(
            model, rows, cache, self.place
        )

    def edit_buffers(self, editable: Units, capacity: int) -> EditBuffers:
        return SparseEditBuffers(editable, capacity, self.place, self.dtype)

    def segment_max(self, lengths: Sequence[int], before: int, after: int) -> SegmentMax:
        """Max-pool with one reduction for each run of equally long texts: twenty times the plain speed."""
        runs = [(len(list(run)), length) for length, run in groupby(lengths)]

        def maxima(z: Tensor) -> Tensor:
            parts = zip(runs, z.split([count * length for count, length in runs]), strict=True)
            own = (part.unflatten(0, shape)[:, before : shape[1] - after] for shape, part in parts)
            return torch.cat([run.amax(dim=1) for run in own])

        return maxima

    def sort(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(np.sort(rows.contiguous().numpy()))  # numpy uses SIMD, and builds no indexes

    def serving(self) -> AbstractContextManager[None]:
        return yielding_to_neighbours()
