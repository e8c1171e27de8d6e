"""What is asked of the engine, what it answers, and the state of a choice in between."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from trimtab.engine.channel import Channel
from trimtab.engine.edits import Edit
from trimtab.engine.sampling import Draw, Sampling
from trimtab.engine.text import TextStream
from trimtab.model.tokenizer import Tokenizer

FinishReason: TypeAlias = Literal["length", "stop"]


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


@dataclass(frozen=True)
class Logprobs:
    """Under the edit, before any sampling option."""

    drawn: float
    top: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Delta:
    """One token of one choice, with the text that it makes safe to send."""

    index: int
    token: int
    text: str
    finish_reason: FinishReason | None
    logprobs: Logprobs | None


class Generation(Channel[Delta]):
    """A request in the engine. Iterate over it for its deltas; close it to cancel it."""

    def __init__(self, prompt: Sequence[int], edit: Edit | None, options: Options) -> None:
        super().__init__()
        self.prompt = prompt
        self.edit = edit
        self.options = options

    async def __aiter__(self) -> AsyncIterator[Delta]:
        unfinished = self.options.n
        while unfinished:
            delta = await self.receive()
            unfinished -= delta.finish_reason is not None
            yield delta


class Choice:
    """One of a generation's `n` continuations."""

    def __init__(self, generation: Generation, index: int, tokenizer: Tokenizer) -> None:
        self.generation = generation
        self.tokens = list(generation.prompt)
        self.longest = len(self.tokens) + generation.options.max_tokens
        self.slots: list[int] = []
        self.cached = 0
        """How many of `tokens` are in the cache."""
        self._index = index
        self._finished = False
        self._end_tokens = tokenizer.end_tokens
        self._text = TextStream(tokenizer, generation.options.stop)

    @property
    def over(self) -> bool:
        return self._finished or self.generation.closed

    @property
    def draw(self) -> Draw:
        options = self.generation.options
        return Draw(options.sampling, options.seed, self._index, self.tokens)

    def accept(self, token: int, logprobs: Logprobs | None) -> Delta:
        self.tokens.append(token)
        ended = token in self._end_tokens
        text = "" if ended else self._text.push(token)
        reason: FinishReason | None = None
        if ended or self._text.stopped or len(self.tokens) == self.longest:
            text += self._text.flush()
            reason = "stop" if ended or self._text.stopped else "length"
            self._finished = True
        return Delta(self._index, token, text, reason, logprobs)
