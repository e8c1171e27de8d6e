"""What is asked of the engine, and what it answers."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from trimtab.engine.channel import Channel
from trimtab.engine.controller import Adviser
from trimtab.engine.edits import Edit
from trimtab.engine.sampling import Sampling

FinishReason: TypeAlias = Literal["length", "stop", "content_filter"]

JOBS = "(jobs)"
"""The caller of the server's own work. No key can have this name."""
ANYONE = ""
"""The caller of every request to a server that has no keys."""


@dataclass(frozen=True)
class Options:
    max_tokens: int
    seed: int
    sampling: Sampling = field(default_factory=Sampling)
    n: int = 1
    stop: tuple[str, ...] = ()
    logprobs: int | None = None
    """How many of the likeliest tokens to report beside the one drawn. None reports neither."""
    exclusive: bool = False
    stream: bool = True
    """If false, a choice's deltas after the first come in bursts, which spares the event loop."""


@dataclass(frozen=True)
class Logprobs:
    """Under the edit, before any sampling option."""

    drawn: float
    top: tuple[tuple[int, float], ...]


@dataclass(frozen=True, slots=True)
class Delta:
    """One token of one choice, with the text that it makes safe to send."""

    index: int
    token: int | None
    """None only beside `content_filter`, which ends a choice without a token."""
    text: str
    finish_reason: FinishReason | None
    logprobs: Logprobs | None


class Generation(Channel[Delta]):
    """A request in the engine. Iterate over it for its deltas; close it to cancel it."""

    def __init__(
        self,
        prompt: Sequence[int],
        edit: Edit | None,
        options: Options,
        adviser: Adviser | None = None,
        caller: str = ANYONE,
    ) -> None:
        super().__init__()
        self.prompt = prompt
        self.edit = edit
        self.options = options
        self.adviser = adviser
        self.caller = caller
        self.paused = False
        """While its adviser works. All its choices wait, so that timing never decides which share a step."""

    async def __aiter__(self) -> AsyncIterator[Delta]:
        unfinished = self.options.n
        while unfinished:
            delta = await self.receive()
            unfinished -= delta.finish_reason is not None
            yield delta
