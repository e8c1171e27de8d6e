"""The interfaces of the encoders that detectors read with: the reader, its tuned copies, and classifiers."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

from torch import Tensor

from trimtab.engine.tasks import ANYONE, OnProgress, Task
from trimtab.model.info import EncoderInfo

T = TypeVar("T")

Tokens: TypeAlias = Sequence[int]
Encode: TypeAlias = Callable[[Sequence[Tokens]], Tensor]
"""One pass: from texts' tokens to their states at the depths that detectors read, [T, depths, D].

It adds the tokens that the model expects around a text, and leaves their states out.
"""
TunedPass: TypeAlias = Callable[[Sequence[Tokens]], Tensor]
"""The same for a tuned copy, which gives each token a log-odds, [T]. A segment's is their mean."""


class Reader(Protocol):
    """A model that turns texts into states, under no edit. Call it from any event loop."""

    info: EncoderInfo
    batch_tokens: int
    """How many tokens one pass should have."""

    @property
    def encode(self) -> Encode:
        """A pass on the calling thread: that of `run`, or the engine's, which cannot queue."""

    def check_alive(self) -> None:
        """Raise `EngineStopped` if it has failed or is shutting down."""

    async def run(self, task: Task[T], on_progress: OnProgress = ..., *, caller: str = ANYONE) -> T:
        """Run a task to its end, taking turns with other callers' work. Cancel the call to drop the task."""

    async def compute(self, task: Task[T], on_progress: OnProgress = ...) -> T:
        """Run a long task, such as fitting a detector, without holding up those of `run`."""


class Tuner(Protocol):
    """Makes copies of the reader that are trained for one concept."""

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        """Those of a copy's weights."""

    def train(self, texts: Sequence[Sequence[Tokens]], labels: Sequence[bool]) -> Task[dict[str, Tensor]]:
        """Train a copy on texts, each as its segments, and give its weights in half precision."""

    def load(self, weights: Mapping[str, Tensor]) -> TunedPass: ...


@dataclass(frozen=True)
class Classified:
    """What a classifier made of one text, on the CPU."""

    odds: Tensor  # [L], each label's log-odds
    views: Tensor  # [V, D], its pooled states, in half precision


class Classifier(Protocol):
    """A sequence classifier with L labels. Call it where `Reader.encode` may be called."""

    name: str
    fingerprint: str
    labels: list[str]
    view_shape: tuple[int, int]

    def __call__(self, texts: Sequence[str]) -> list[Classified]: ...

    def count_tokens(self, text: str) -> int: ...


@dataclass(frozen=True)
class Tagger:
    """A token classifier. Call `tag` on the reader's thread: it gives each entity's start, end and label."""

    labels: Set[str]
    tag: Callable[[list[str]], list[list[tuple[int, int, str]]]]
