"""The interface of the reader, the encoder that detectors read with."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar

from torch import Tensor

from trimtab.engine.tasks import ANYONE, OnProgress, Task
from trimtab.model.info import EncoderInfo

T = TypeVar("T")

Encode: TypeAlias = Callable[[Sequence[Sequence[int]]], Tensor]
"""One pass: from texts' tokens to their states at the depths that detectors read, [T, depths, D].

It adds the tokens that the model expects around a text, and leaves their states out.
"""


class Reader(Protocol):
    """A model that turns texts into states, under no edit. Call it from any event loop."""

    info: EncoderInfo
    batch_tokens: int
    """How many tokens one pass should have."""

    @property
    def encode(self) -> Encode:
        """A pass on the calling thread, for a step of generation, which cannot queue."""

    def check_alive(self) -> None:
        """Raise `EngineStopped` if it has failed or is shutting down."""

    async def run(
        self, task: Callable[[Encode], Task[T]], on_progress: OnProgress = ..., *, caller: str = ANYONE
    ) -> T:
        """Run a task to its end, taking turns with other callers' work. Cancel the call to drop the task."""

    async def compute(self, task: Task[T]) -> T:
        """Run a task that makes no pass, such as fitting a detector, without holding up those that do."""
