"""An NVIDIA GPU as a device."""

import logging
import re
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from trimtab.engine.backends.cuda.capture import cuda_capture
from trimtab.engine.backends.cuda.encoder import GraphedEncoder
from trimtab.engine.backends.cuda.selftest import checked_graphs
from trimtab.engine.step.device import Device
from trimtab.engine.step.layers import Linear
from trimtab.engine.step.plan import Budget
from trimtab.engine.step.runner import Runner, Steps
from trimtab.errors import StartupError, UnusableGpu
from trimtab.model.info import ModelInfo, Shape

log = logging.getLogger(__name__)

_ALIGNMENT = 8  # outputs. Without it, cuBLAS takes a kernel that is several times slower.
_MAX_BATCH = 256
_RESERVED_BYTES = 1_500_000_000  # for the detectors' encoders, cuBLAS, and gaps between torch's allocations


class Cuda(Device):
    """An NVIDIA GPU, named `cuda` or `cuda:N`. `dtype` is the setting's value."""

    batch_tokens = 8192
    encoder_shapes = (
        (1, 32),
        (1, 128),
        (2, 128),
        (1, 512),
        (4, 128),
        (8, 128),
        (16, 128),
        (4, 512),
        (32, 128),
    )

    def __init__(self, name: str, dtype: str) -> None:
        place, count = torch.device(name), torch.cuda.device_count()
        if (place.index or 0) >= count:
            build = "" if torch.version.cuda else ", because it is a build for CPUs"
            raise StartupError(f"There is no device {name}: torch finds {count} GPUs here{build}.")
        _check_usable(place)
        if dtype == "int8":
            raise StartupError("The dtype int8 is for CPUs. On a GPU, use auto, bfloat16 or float32.")
        low = dtype == "bfloat16" or (dtype == "auto" and torch.cuda.get_device_capability(place) >= (8, 0))
        super().__init__(place, torch.bfloat16 if low else torch.float32)

    @staticmethod
    def prepare_process() -> None:
        torch.backends.cuda.enable_cudnn_sdp(False)  # it makes a new plan for every shape, and ours vary

    def linear(self, model: ModelInfo, weight: Tensor, bias: Tensor | None) -> nn.Module:
        if bias is None and len(weight) % _ALIGNMENT:  # as the head of GPT-2 is
            return _Aligned(weight, self.place, self.dtype)
        return super().linear(model, weight, bias)

    def encoder(self, network: nn.Module, examples: Sequence[Sequence[Tensor]] = ()) -> Callable[..., Tensor]:
        run = super().encoder(network)
        try:
            return GraphedEncoder(run, examples, cuda_capture(self.place))
        except Exception as error:  # whatever the driver or the network raises
            log.warning(
                "CUDA graphs are off for an encoder, so it is slower: %r",
                error,
                extra={"backend_failed": True},
            )
            self.check()
            return run

    def graphed(self, runner: Runner) -> Steps | None:
        with torch.cuda.device(self.place):  # Triton launches on the current device, wherever its tensors are
            graphs = checked_graphs(runner, cuda_capture(self.place))
        return graphs.steps if graphs else None

    def claim(self) -> None:
        super().claim()
        if self.place.index is not None:
            torch.cuda.set_device(self.place)

    def budget(self, shape: Shape) -> Budget:
        free, size = torch.cuda.mem_get_info(self.place)[0] - _RESERVED_BYTES, self.dtype.itemsize
        return Budget(str(self.place), free, size, size, _MAX_BATCH, self.batch_tokens, None, graphs=True)


class _Aligned(Linear):
    """A linear layer with no bias, which computes a few spare outputs."""

    def __init__(self, weight: Tensor, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(nn.functional.pad(weight, (0, 0, 0, -len(weight) % _ALIGNMENT)), None, device, dtype)
        self._outputs = len(weight)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[..., : self._outputs]


def _check_usable(place: torch.device) -> None:
    """Run one kernel, and say in a sentence why that fails. torch counts a GPU that it cannot use too."""
    try:
        with warnings.catch_warnings(action="ignore"):  # which say the same at length
            torch.cuda.init()
            torch.ones(1, device=place).add_(1).item()
    except RuntimeError as error:
        raise UnusableGpu(_why_unusable(place, str(error))) from error


def _why_unusable(place: torch.device, error: str) -> str:
    ours = f"torch {torch.__version__}"
    if old := re.search(r"too old \(found version (\d+)\)", error):
        supported = f"{int(old[1]) // 1000}.{int(old[1]) % 1000 // 10}"
        return (
            f"The NVIDIA driver supports CUDA {supported} and {ours} needs {torch.version.cuda}, "
            "so update the driver or install a torch built for that CUDA."
        )
    if "no kernel image" in error:
        card, (major, minor) = torch.cuda.get_device_name(place), torch.cuda.get_device_capability(place)
        return (
            f"The {card} is sm_{major}{minor} and {ours} has kernels only for "
            f"{', '.join(torch.cuda.get_arch_list())}, so install a torch built for that card."
        )
    return f"The GPU {place} cannot be used: {error.partition(chr(10))[0].rstrip('.')}."
