"""The CPU as a device: which of its fast paths replace which plain parts."""

import ctypes
import logging
import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trimtab.engine.backends import onednn
from trimtab.engine.inspector import SegmentMax
from trimtab.engine.step.cores import leave_cores
from trimtab.engine.step.device import Device
from trimtab.engine.step.layers import Int8Linear, Linear
from trimtab.engine.step.plan import Budget
from trimtab.model.info import ModelInfo, Shape

log = logging.getLogger(__name__)

_INT8_BYTES = 1.01  # with the scales
_SPARE_PAGES = 64
_TINY = 10_000_000  # parameters, below which a step takes no time anyway
_SMALL = 200_000_000  # below which a copy in 8 bits is worth its memory
_LARGE = 2_000_000_000  # from which Python's share of a step is small, and a second copy is dear


class Cpu(Device):
    """The CPU, with its fast paths. `dtype` is the setting's value; int8 quantizes only the weights.

    With a `cache` for exported graphs, it spends memory on OpenVINO's copy of a decoder's weights.
    """

    sampling_rows = 2  # this many rows of logits fit in the processor's cache
    heads_first = True

    def __init__(self, dtype: str, cache: Path | None = None) -> None:
        low = dtype == "bfloat16" or (dtype == "auto" and onednn.has_bfloat16())
        super().__init__(torch.device("cpu"), torch.bfloat16 if low else torch.float32)
        self.cache = cache
        self._int8 = dtype == "int8"
        rounds = dtype == "auto" and not low and onednn.has_int8()
        self._encoders_precision = "int8" if rounds else self.precision

    @property
    def precision(self) -> str:
        return "int8" if self._int8 else super().precision

    def compiles(self, shape: Shape) -> bool:
        worthwhile = shape.parameters >= _TINY and (self._int8 or shape.parameters < _LARGE)
        return bool(self.cache) and shape.is_causal and worthwhile

    def guesses(self, shape: Shape) -> bool:
        """Whether it keeps a copy in 8 bits.

        Only beside float32 is that much faster than the model itself.
        """
        return self.compiles(shape) and self.precision == "float32" and shape.parameters < _SMALL

    @staticmethod
    def prepare_process(steps: bool = True) -> None:
        """A process that takes no `steps` of generation keeps fewer kernels."""
        # oneDNN builds a kernel for each weight shape and number of rows, at over 1 ms and 0.5 MB each. It
        # and torch each keep 1,024, so a busy server would creep up by hundreds of megabytes. Both read their
        # limit at the first product. This one has room for the sizes that `padding` leaves in a step.
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(name, "256" if steps else "48")
        # By default glibc hands a step's large tensors back to the kernel, and the next step faults them in.
        if platform.libc_ver()[0] == "glibc":
            trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # in malloc.h
            for option, megabytes in ((trim_threshold, 64), (top_pad, 16), (mmap_threshold, 32)):
                ctypes.CDLL(None).mallopt(option, megabytes * 2**20)
        leave_cores()

    def linear(self, model: ModelInfo, weight: Tensor, bias: Tensor | None) -> nn.Module:
        if self._int8:
            return Int8Linear(weight, bias)
        if self.compiles(model):  # OpenVINO reads the weight, so it cannot be packed for oneDNN
            return Linear(weight, bias, self.place, self.dtype)
        if onednn.can_pack(self.dtype):
            return onednn.PackedLinear(weight, bias, self.dtype)
        return super().linear(model, weight, bias)

    def encoder(self, network: nn.Module, examples: Sequence[Sequence[Tensor]] = ()) -> Callable[..., Tensor]:
        if examples and sum(one.numel() for one in network.parameters()) >= _TINY:
            from trimtab.engine.backends.openvino.encoder import CompiledEncoder

            try:
                return CompiledEncoder(network, examples, self._encoders_precision)
            except Exception as error:  # whatever the tracer or the library raises
                log.warning(
                    "OpenVINO is off for an encoder, so torch runs it, more slowly: %r",
                    error,
                    extra={"backend_failed": True},
                )
        return super().encoder(network, examples)

    def gelu(self) -> nn.Module:
        return onednn.Gelu(self.dtype) if onednn.can_pack(self.dtype) else super().gelu()

    def budget(self, shape: Shape) -> Budget:
        each = _INT8_BYTES if self._int8 else self.dtype.itemsize
        copies = each * (1 + self.compiles(shape)) + 2 * _INT8_BYTES * self.guesses(shape)
        return replace(super().budget(shape), linear_bytes=copies)

    def spare_pages(self, model: ModelInfo) -> int:
        return _SPARE_PAGES * self.compiles(model)

    def padding(self, rows: int) -> int:
        """Pad so that only a few row counts occur, since oneDNN builds a kernel for each."""
        return -rows % (4 if rows <= 64 else 16) if rows > 2 else 0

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
