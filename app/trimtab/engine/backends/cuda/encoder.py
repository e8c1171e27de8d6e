"""An encoder's small passes as CUDA graphs. Python takes far longer to launch one than a GPU to run it."""

from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock

import torch
from torch import Tensor

from trimtab.engine.backends.cuda.capture import Capture
from trimtab.errors import ComputationFailed

_TOLERANCE = 0.02  # of the spread of its states


class GraphedEncoder:
    """`run`, with a graph for the shape of each example. Inputs of any other shape go to `run` itself."""

    @torch.inference_mode()
    def __init__(
        self, run: Callable[..., Tensor], examples: Sequence[Sequence[Tensor]], capture: Capture
    ) -> None:
        self._run, self._running = run, Lock()
        self._graphs: dict[torch.Size, tuple[list[Tensor], Callable[[], Tensor]]] = {}
        # The largest first, so that the others fit in its memory.
        for example in sorted(examples, key=lambda its: -its[0].numel()):
            fixed = [torch.zeros_like(one, device=example[0].device) for one in example]
            self._graphs[example[0].shape] = fixed, capture(partial(run, *fixed))
            expected = run(*example).float()
            if not (error := ((self(*example) - expected).std() / expected.std()).item()) < _TOLERANCE:
                raise ComputationFailed(f"Its states are off by {error:.3f} of their spread.")

    @torch.inference_mode()
    def __call__(self, *inputs: Tensor) -> Tensor:
        if inputs[0].shape not in self._graphs:
            return self._run(*inputs)
        fixed, replay = self._graphs[inputs[0].shape]
        with self._running:
            for buffer, values in zip(fixed, inputs, strict=True):
                buffer.copy_(values)
            return replay().clone()
