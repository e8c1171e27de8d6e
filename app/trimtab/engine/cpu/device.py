"""The CPU as a device: which of its fast paths replace which plain parts."""

import ctypes
import os
import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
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
from trimtab.engine.cpu.huge_pages import Arena
from trimtab.engine.cpu.kernels.decoder import Decoder, can_fuse
from trimtab.engine.cpu.kernels.library import start_building
from trimtab.engine.cpu.kernels.linear import FEW_ROWS, KernelLinear, Panels, multiplies_correctly
from trimtab.engine.cpu.kernels.step import FusedStep
from trimtab.engine.cpu.layers import Gelu, PackedLinear
from trimtab.engine.cpu.neighbours import yielding_to_neighbours
from trimtab.engine.device import Device
from trimtab.engine.guessing import Guesser
from trimtab.engine.plan import Budget
from trimtab.engine.reader import Row, SegmentMax
from trimtab.engine.runner import Runner
from trimtab.engine.step import Steps
from trimtab.model.info import ModelInfo, Shape, Units

_SMALL_MODELS = range(10_000_000, 200_000_000)  # parameters. Fewer stay in the CPU's cache anyway
_INT8_BYTES = 1.0625  # with the scales
_CHECKED_PER_BYTE = 3  # rows that a core multiplies in the time that a byte of each weight takes to arrive


class Cpu(Device):
    """The CPU, with its fast paths. `dtype` is the setting's value; int8 quantizes only the weights.

    Without `lone_requests`, it keeps no second copy of the weights, which only speeds up a small batch.
    """

    sampling_rows = 2  # this many rows of logits fit in the processor's cache

    def __init__(self, dtype: str, lone_requests: bool = True) -> None:
        low = dtype == "bfloat16" or (dtype != "float32" and ops.has_bfloat16())
        super().__init__(torch.device("cpu"), torch.bfloat16 if low else torch.float32)
        self._lone_requests = lone_requests
        self._can_pack = ops.can_pack(self.dtype)
        self._can_sum_bags = ops.can_sum_bags(self.dtype)
        self._wants_int8 = dtype == "int8"
        self._arena = Arena()

    @property
    def precision(self) -> str:
        return str(self._weight_dtype).removeprefix("torch.")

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
        if not (kernels := self._kernels) or (self._uses_amx and not self._may_copy(model)):
            return self.linear_for_batches(weight, bias)
        laid_out = partial(Panels, kernels, self._arena, weight, bias)
        return KernelLinear(
            kernels,
            laid_out(self._weight_dtype),
            laid_out(torch.int8) if self._guesses(model) else None,
            self.linear_for_batches(weight, bias) if self._uses_amx else None,
        )

    def fast_steps(self, runner: Runner) -> Steps | None:
        if not (self._kernels and can_fuse(runner)):
            return None
        fused = FusedStep(self._kernels, runner, Decoder(runner), FEW_ROWS if self._uses_amx else None)
        if not self._guesses(runner.model):
            return Steps(fused)
        draft = FusedStep(self._kernels, runner, Decoder(runner, draft=True))
        return Steps(fused, Guesser(draft, _CHECKED_PER_BYTE * self.dtype.itemsize))

    def budget(self, shape: Shape) -> Budget:
        start_building()  # so that it runs while the checkpoint is read
        own = _INT8_BYTES if self._weight_dtype == torch.int8 else self.dtype.itemsize
        copies = _INT8_BYTES * self._guesses(shape) + own * (self._uses_amx and self._may_copy(shape))
        return replace(super().budget(shape), linear_bytes=own + copies)

    @property
    def _kernels(self) -> ctypes.CDLL | None:
        """It waits for the compiler, so it is asked for as late as possible."""
        library = start_building().result()
        return library if library and multiplies_correctly(library) else None

    @property
    def _weight_dtype(self) -> torch.dtype:
        return torch.int8 if self._wants_int8 and self._kernels else self.dtype

    @property
    def _uses_amx(self) -> bool:
        return self._weight_dtype == torch.bfloat16 and self._can_pack and ops.has_amx()

    def _may_copy(self, shape: Shape) -> bool:
        return self._lone_requests and shape.is_causal and shape.parameters in _SMALL_MODELS

    def _guesses(self, shape: Shape) -> bool:
        return self._may_copy(shape) and not self._wants_int8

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
