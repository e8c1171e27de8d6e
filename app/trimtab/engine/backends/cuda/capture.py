"""Record a GPU's work once, so that one call launches all its kernels."""

from collections.abc import Callable
from threading import Lock
from typing import Protocol, TypeVar

import torch

T = TypeVar("T")
_capturing = Lock()  # a capture begins by waiting for the whole device, which would break another


class Capture(Protocol):
    def __call__(self, work: Callable[[], T], /) -> Callable[[], T]:
        """Capture some work's device operations. The result replays them into the same outputs."""


def cuda_capture(device: torch.device) -> Capture:
    """A `Capture` for real CUDA graphs. They share memory, so one's outputs last only until another runs."""
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def capture(work: Callable[[], T]) -> Callable[[], T]:
        with _capturing, torch.cuda.device(device):
            stream.wait_stream(torch.cuda.current_stream())
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(stream):  # around the capture too, which does not leave it if it fails
                work()  # compiles the kernels and sets up cuBLAS, which a capture may not do
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    outputs = work()

        def replay() -> T:
            graph.replay()
            return outputs

        return replay

    return capture
