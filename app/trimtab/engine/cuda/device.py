"""An NVIDIA GPU as a device."""

from math import prod

import torch

from trimtab.engine.attention import PAGE
from trimtab.engine.cuda.graphs import cuda_capture
from trimtab.engine.cuda.selftest import checked_graphs
from trimtab.engine.device import Device
from trimtab.engine.runner import Execute, Runner
from trimtab.engine.slots import pages_needed
from trimtab.errors import StartupError
from trimtab.model.info import ModelInfo

_MAX_BATCH = 256


class Cuda(Device):
    """An NVIDIA GPU, named `cuda` or `cuda:N`. `dtype` is the setting's value."""

    batch_tokens = 8192

    def __init__(self, name: str, dtype: str) -> None:
        place, count = torch.device(name), torch.cuda.device_count()
        if (place.index or 0) >= count:
            raise StartupError(f"There is no device {name}: torch finds {count} GPUs here.")
        if dtype == "int8":
            raise StartupError("The dtype int8 is for CPUs. On a GPU, use auto, bfloat16 or float32.")
        low = dtype == "bfloat16" or (dtype == "auto" and torch.cuda.get_device_capability(place) >= (8, 0))
        super().__init__(place, torch.bfloat16 if low else torch.float32)

    @staticmethod
    def prepare_process() -> None:
        torch.backends.cuda.enable_cudnn_sdp(False)  # it makes a new plan for every shape, and ours vary

    def capture(self, runner: Runner) -> Execute | None:
        return checked_graphs(runner, cuda_capture(self.place))

    def default_limits(self, model: ModelInfo, max_batch: int | None) -> dict[str, int]:
        """Size the KV cache by the GPU's free memory, leaving half of it for passes and for workers."""
        max_batch, (free_bytes, _) = max_batch or _MAX_BATCH, torch.cuda.mem_get_info(self.place)
        token_bytes = 2 * prod(model.cache_shape) * self.dtype.itemsize
        room = free_bytes // 2 // token_bytes - PAGE * pages_needed(max_batch, 0)
        cache_tokens = max(min(room, max_batch * model.context), min(2 * model.context, 8192))
        return {"max_batch": max_batch, "cache_tokens": cache_tokens}
