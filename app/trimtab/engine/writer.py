"""The interface that generates text: its options, its results, and two ways to step into decoding.

A `LogitsProcessor` can replace each token as it is drawn, which is how a request is balanced.
A `Controller` judges the text after each token and can take it back, which is how a request is guarded.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, Self, TypeAlias

from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Forward
from trimtab.engine.sampling import Draw, Sampling
from trimtab.engine.tasks import ANYONE, Task
from trimtab.model.info import ModelInfo

FinishReason: TypeAlias = Literal["length", "stop", "content_filter"]
BackendName: TypeAlias = Literal["torch", "openvino", "cuda_graphs", "vllm"]


@dataclass(frozen=True)
class Options:
    """How a prompt is to be continued."""

    max_tokens: int
    seed: int
    sampling: Sampling = field(default_factory=Sampling)
    n: int = 1
    stop: tuple[str, ...] = ()
    logprobs: int | None = None
    """How many of the likeliest tokens to report beside the one drawn. None reports no logprobs at all."""
    exclusive: bool = False
    """If true, the request shares no step with others, so that a replay is the same to the last bit."""
    stream: bool = True
    """If false, a choice's deltas after the first come in bursts, which spares the event loop."""
    spare: tuple[int, ...] = ()
    """The lengths of further texts that a logits processor keeps in the KV cache, for each choice."""


@dataclass(frozen=True)
class Logprobs:
    """The log-probabilities of the drawn token and of the likeliest ones.

    They include the edit, and none of the sampling options.
    """

    drawn: float
    top: tuple[tuple[int, float], ...]

    @classmethod
    def of(cls, logits: Tensor, tokens: Sequence[int], top: int) -> list[Self]:
        """One for each row of `logits` [B, V], whose token is in `tokens`."""
        logprobs = logits.log_softmax(dim=1)
        drawn = logprobs[list(range(len(tokens))), list(tokens)].tolist()
        values, likeliest = (x.tolist() for x in logprobs.topk(min(top, logits.shape[1])))
        return [
            cls(own, tuple(zip(*best, strict=True)))
            for own, *best in zip(drawn, likeliest, values, strict=True)
        ]


@dataclass(slots=True)  # not frozen, which would triple the time to make one
class Delta:
    """One token of one choice, with the text that it makes safe to send."""

    index: int
    token: int | None
    """None where a choice ends without a token: with `content_filter`, or because none was asked for."""
    text: str
    finish_reason: FinishReason | None
    logprobs: Logprobs | None


class Generation(Protocol):
    """A request that a writer has accepted. Iterate over it for its deltas, and close it to cancel it."""

    prompt: Sequence[int]
    options: Options

    def __aiter__(self) -> AsyncIterator[Delta]: ...

    def close(self) -> None: ...


class LogitsProcessor(Protocol):
    """Has one request's tokens drawn again, from other logits. If it raises, only that request fails."""

    def process(
        self, forward: Forward, draws: Sequence[Draw], logits: Tensor, tokens: list[int]
    ) -> Task[None] | None:
        """See the B `tokens` that were drawn from `logits` [B, V].

        Return None to keep them, or a task that overwrites both while the request waits.
        """


@dataclass(frozen=True)
class Accept:
    """The ruling to go on. The first `settled` tokens will never be rewound, and go to the caller."""

    settled: int


@dataclass(frozen=True)
class Rewind:
    """The ruling to keep the first `keep` generated tokens and draw again from there.

    The token at index `refuse` may not be drawn again after the same text.
    """

    keep: int
    refuse: int


@dataclass(frozen=True)
class Halt:
    """The ruling to end the choice with `content_filter`, after its first `keep` tokens."""

    keep: int


Ruling: TypeAlias = Accept | Rewind | Halt


Review: TypeAlias = Callable[[], Ruling]
"""A ruling that takes work. All of a step's controllers are asked before any of these is called, so that
they can share that work."""


class Controller(Protocol):
    """Judges one choice after each of its tokens. If it raises, only its own request fails."""

    def review(self, pieces: Sequence[str], finished: bool) -> Ruling | Review:
        """Judge a choice, given the text of each token so far. Accepting a finished one settles it all."""


# How busy the engine is.
@dataclass(frozen=True)
class Load:
    running: int
    """The number of choices in the batch."""
    waiting: int
    """The number of requests with a choice that is not yet in the batch."""
    free_cache_tokens: int


@dataclass(frozen=True)
class Status:
    """Where a writer computes, and how busy it is."""

    device: str
    precision: str
    backend: BackendName
    load: Load


class Writer(Protocol):
    """A model that continues prompts, each under its own edit. Call it from any event loop."""

    context: int
    """The most tokens in one text, which may be fewer than the model's own limit."""
    max_batch: int
    """How many choices it writes at once."""

    @property
    def model(self) -> ModelInfo:
        """What the model is. A server without one raises `CannotWrite`."""

    @property
    def status(self) -> Status: ...

    def check_alive(self) -> None:
        """Raise `EngineStopped` if the engine has failed or is shutting down."""

    def check_room(self, caller: str) -> None:
        """Raise `Overloaded` if `generate` would, so that a request is refused before it is prepared."""

    def longest_text(self, exclusive: bool) -> int:
        """The most that a prompt and its `max_tokens` may add up to, in a request with these settings."""

    def generate(
        self,
        prompt: Sequence[int],
        edit: Edit | None,
        options: Options,
        controllers: Sequence[Controller] = (),
        *,
        logits_processor: LogitsProcessor | None = None,
        caller: str = ANYONE,
    ) -> Generation:
        """Queue a request, or refuse it at once. `controllers` has one for each choice, or none."""
