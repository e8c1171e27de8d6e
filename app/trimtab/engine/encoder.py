"""The interface of the model that detectors read with, which the settings call the *reader*.

It is usually a small encoder of its own. The served model can take its place, through `ServedEncoder`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

import torch
from torch import Tensor

from trimtab.engine.reader import ANYONE, Forward, OnProgress, Reader, Row, Task
from trimtab.model.info import EncoderInfo, depths_of

T = TypeVar("T")

Encode: TypeAlias = Callable[[Sequence[Sequence[int]]], Tensor]
"""One pass: from texts' tokens to their states at the depths that detectors read, [T, depths, D].

It adds the tokens that the model expects around a text, and leaves their states out.
"""


class Encoder(Protocol):
    """A model that turns texts into states, under no edit. Call it from any event loop."""

    info: EncoderInfo
    batch_tokens: int
    """How many tokens one pass should have."""

    def check_alive(self) -> None:
        """Raise `EngineStopped` if it has failed or is shutting down."""

    async def run(
        self, task: Callable[[Encode], Task[T]], on_progress: OnProgress = ..., *, caller: str = ANYONE
    ) -> T:
        """Run a task to its end, taking turns with other callers' work. Cancel the call to drop the task."""

    async def compute(self, task: Task[T]) -> T:
        """Run a task that makes no pass, such as fitting a detector, without holding up those that do."""

    def within(self, forward: Forward) -> Encode:
        """Passes for a step of generation, which holds the served model's `forward` and cannot queue."""


class ServedEncoder:
    """The served model as an `Encoder`."""

    batch_tokens = 256

    def __init__(self, served: Reader) -> None:
        model = served.model
        depths = depths_of(len(model.stream.outputs))
        self.info = EncoderInfo(
            model.name, model.fingerprint, model.tokenizer, model.context, depths, model.stream.width
        )
        self._served = served
        self._sites = [model.stream.outputs[depth - 1] for depth in depths]

    def check_alive(self) -> None:
        self._served.check_alive()

    async def run(
        self,
        task: Callable[[Encode], Task[T]],
        on_progress: OnProgress = lambda _: None,
        *,
        caller: str = ANYONE,
    ) -> T:
        return await self._served.run(lambda forward: task(self.within(forward)), on_progress, caller=caller)

    async def compute(self, task: Task[T]) -> T:
        return await self._served.compute(task)

    def within(self, forward: Forward) -> Encode:
        return partial(self._encode, forward)

    def _encode(self, forward: Forward, texts: Sequence[Sequence[int]]) -> Tensor:
        states = forward.activations([Row(self.info.row(text)) for text in texts], self._sites)
        return states[torch.tensor(self.info.own_places(texts), device=states.device)]
