"""The plain way to compute, which works on any device. `backends/` overrides what they do faster."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from trimtab.engine.inspector import SegmentMax
from trimtab.engine.step.cores import claim_cores
from trimtab.engine.step.layers import Linear
from trimtab.engine.step.plan import Budget
from trimtab.memory import host_memory
from trimtab.model.info import ModelInfo, Shape

_PROCESS_BYTES = 800_000_000  # Python, its libraries, and the encoder that detectors read with


class Device:
    """Where a model computes and in which precision, with the parts that the engine builds there."""

    batch_tokens = 256
    """Enough tokens for matrix products to near their best rate, and few enough to keep a pass short."""
    sampling_rows: int | None = None
    """How many rows of logits to sample from at once, if not all."""
    encoder_shapes: Sequence[tuple[int, int]] = ()
    """The rows and widths, smallest first, to which an encoder's passes are worth padding."""
    heads_first = False
    """The layout of its `KVCache`."""

    def __init__(self, place: torch.device, dtype: torch.dtype) -> None:
        self.place = place
        self.dtype = dtype

    @property
    def precision(self) -> str:
        """The name of the weights' dtype."""
        return str(self.dtype).removeprefix("torch.")

    def linear(self, model: ModelInfo, weight: Tensor, bias: Tensor | None) -> nn.Module:
        """A linear layer with a copy of this weight, [out, in], and bias."""
        return Linear(weight, bias, self.place, self.dtype)

    def encoder(self, network: nn.Module, examples: Sequence[Sequence[Tensor]] = ()) -> Callable[..., Tensor]:
        """A network in float32 as a function that any thread may call. The network is used up.

        `examples` of its inputs have the `encoder_shapes`, or else any two, from which all may be compiled.
        """
        network.to(self.place, self.dtype)

        def run(*inputs: Tensor) -> Tensor:
            self.claim()
            placed = (one.to(self.place, self.dtype if one.is_floating_point() else None) for one in inputs)
            output: Tensor = network(*placed)
            return output

        return run

    def gelu(self) -> nn.Module:
        return nn.GELU(approximate="tanh")

    def spare_pages(self, model: ModelInfo) -> int:
        """How many pages of the KV cache its backend needs for passes that write no text."""
        return 0

    def padding(self, rows: int) -> int:
        """How many filler rows to add to a matrix product that has `rows` rows."""
        return 0

    def segment_max(self, lengths: Sequence[int], before: int, after: int) -> SegmentMax:
        parts = [part for length in lengths for part in (before, length - before - after, after)]
        offsets = torch.tensor([0, *parts]).cumsum(dim=0).to(self.place)
        return lambda z: torch.segment_reduce(z, "max", offsets=offsets, unsafe=True)[1::3]

    def sort(self, rows: Tensor) -> Tensor:
        return rows.contiguous().sort().values

    def budget(self, shape: Shape) -> Budget:
        """What the memory plan needs to know of this device."""
        size = self.dtype.itemsize
        free = host_memory() - _PROCESS_BYTES
        return Budget("this machine", free, size, size, 64, self.batch_tokens, 8192, graphs=False)

    def check(self) -> None:
        """Raise if the device no longer computes. Some of a GPU's errors last as long as the process."""
        torch.ones(1, device=self.place).add_(1).item()

    def claim(self) -> None:
        """Let the calling thread compute at full speed, for as long as it lives."""
        claim_cores()
