"""Turn the engine's deltas into OpenAI's answer, whole or as a stream of chunks."""

import asyncio
import codecs
import secrets
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field

from trimtab.api.problems import OpenAiProblem, Problem
from trimtab.api.schemas.completion import Reports
from trimtab.api.schemas.fields import DecisionId, is_none
from trimtab.api.schemas.policies import InterventionBody
from trimtab.engine.writer import Delta, FinishReason, Logprobs
from trimtab.errors import TrimtabError
from trimtab.model.tokenizer import Tokenizer
from trimtab.service.answering import ActiveGeneration

C = TypeVar("C", bound=BaseModel)


@dataclass(frozen=True)
class Token:
    """A token's bytes and log-probabilities, for an answer with `logprobs`."""

    data: bytes
    offset: int
    """Where it begins in the choice's text, in characters."""
    logprobs: Logprobs | None
    """None for the first token of an echoed prompt, which follows nothing."""


class Offsets:
    """Says where each of a text's tokens begins, in characters, as their bytes are given in turn."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._spelled = 0

    def of_next(self, data: bytes) -> int:
        if data[:1] and not 0x80 <= data[0] < 0xC0:  # not a UTF-8 continuation byte
            self._spelled += len(self._decoder.decode(b"", final=True))
        offset = self._spelled
        self._spelled += len(self._decoder.decode(data))
        return offset


@dataclass(frozen=True)
class Piece:
    """A stretch of one choice's text, which becomes a chunk of a stream. The last has the `finish_reason`."""

    index: int
    """The choice's number, counted over the choices of all prompts."""
    text: str = ""
    tokens: Sequence[Token] = ()
    finish_reason: FinishReason | None = None
    reports: Reports = field(default_factory=Reports)

    @classmethod
    def join(cls, pieces: Sequence["Piece"]) -> "Piece":
        tokens = [token for piece in pieces for token in piece.tokens]
        return replace(pieces[-1], text="".join(piece.text for piece in pieces), tokens=tokens)


class _Choice:
    """Turns one choice's deltas into pieces.

    A token is held back until some of its text has been sent, so a stop string's tokens are never sent.
    """

    def __init__(self, index: int, tokenizer: Tokenizer, trim: bool, with_end: bool) -> None:
        self.drawn = 0
        self._with_end = with_end
        self._index = index
        self._tokenizer = tokenizer
        self._trim_text = self._trim_token = trim
        self._waiting: deque[Token] = deque()
        self._offsets = Offsets()
        self._sent = 0

    def push(self, delta: Delta, active: ActiveGeneration) -> Piece | None:
        """Take a delta, and return the piece to send, or None if there is nothing to send yet."""
        self.drawn += delta.token is not None
        is_end = delta.token in self._tokenizer.end_tokens
        if delta.token is not None and delta.logprobs and (self._with_end or not is_end):
            data = self._tokenizer.bytes_of(delta.token)
            if self._trim_token:
                data, self._trim_token = data.removeprefix(b" "), False
            self._waiting.append(Token(data, self._offsets.of_next(data), delta.logprobs))
        if (text := delta.text) and self._trim_text:
            text, self._trim_text = text.removeprefix(" "), False
        if not (text or delta.finish_reason):
            return None
        self._sent += len(text)
        tokens, all_go = [], delta.finish_reason == "length" or (is_end and self._with_end)
        while self._waiting and (all_go or self._waiting[0].offset < self._sent):
            tokens.append(self._waiting.popleft())
        reports = Reports.of(active, delta.index, self.drawn) if delta.finish_reason else Reports()
        return Piece(self._index, text, tokens, delta.finish_reason, reports)


class Pieces:
    """The pieces of all of a request's choices, as one asynchronous stream.

    A chat's choices lose the space before their first word, and each opens with an empty piece. With
    `with_end`, a choice's tokens include the one that ends the text.
    """

    def __init__(
        self, prompts: Sequence[ActiveGeneration], tokenizer: Tokenizer, chat: bool, with_end: bool = False
    ) -> None:
        self.prompts = prompts
        self._chat = chat
        self._n = prompts[0].generation.options.n
        self._choices = [_Choice(index, tokenizer, chat, with_end) for index in range(len(prompts) * self._n)]

    @property
    def drawn(self) -> int:
        """The number of tokens generated so far, over all choices."""
        return sum(choice.drawn for choice in self._choices)

    async def __aiter__(self) -> AsyncIterator[Piece]:
        """Yield one prompt's pieces after another's. The engine still generates them side by side."""
        for index in range(len(self._choices) if self._chat else 0):
            yield Piece(index)  # OpenAI's client fails unless it meets the choices in order
        for place, active in enumerate(self.prompts):
            async for delta in active.deltas():
                if piece := self._choices[place * self._n + delta.index].push(delta, active):
                    yield piece


class TotalUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Envelope(BaseModel, Generic[C]):
    id: str
    object: str
    created: int
    model: str = Field(description="The policy that was applied, or else the served model")
    choices: list[C]
    usage: TotalUsage | None = None
    seed: int | None = Field(None, exclude_if=is_none)
    interventions: list[InterventionBody] | None = Field(None, description="As applied", exclude_if=is_none)
    decision_id: DecisionId = None


@dataclass(frozen=True)
class Answer:
    """Builds OpenAI's answer from pieces. Its id is `prefix` and `suffix`, as in `chatcmpl-1f2e`."""

    pieces: Pieces
    model: str
    prefix: str
    suffix: str = field(default_factory=lambda: secrets.token_hex(12))
    created: int = field(default_factory=lambda: int(time.time()))

    async def whole(self, kind: str, shape: Callable[[Piece], C]) -> Envelope[C]:
        """Wait for every choice, and build the answer. `shape` makes a choice in the route's own form."""
        by_choice = defaultdict(list)
        async for piece in self.pieces:
            by_choice[piece.index].append(piece)
        joined = (shape(Piece.join(by_choice[index])) for index in sorted(by_choice))
        choices = await asyncio.to_thread(list, joined)  # slow with logprobs
        return self._envelope(kind, choices, first=True, usage=self.usage())

    async def chunks(self, kind: str, shape: Callable[[Piece], C], with_usage: bool) -> AsyncIterator[str]:
        """Yield each chunk as JSON, and then `[DONE]`. The first has `seed` and `interventions`."""
        first = True
        try:
            async for piece in self.pieces:
                yield self._envelope(kind, [shape(piece)], first).model_dump_json()
                first = False
            if with_usage:
                yield self._envelope(kind, list[C](), first, self.usage()).model_dump_json()
        except TrimtabError as error:
            yield OpenAiProblem.of(Problem.of(error)).model_dump_json()
        yield "[DONE]"

    def usage(self) -> TotalUsage:
        read, drawn = sum(len(one.generation.prompt) for one in self.pieces.prompts), self.pieces.drawn
        return TotalUsage(prompt_tokens=read, completion_tokens=drawn, total_tokens=read + drawn)

    def replay(self) -> dict[str, Any]:
        """The fields with which the same answer can be asked for again."""
        active = self.pieces.prompts[0]
        applied = [InterventionBody.of(one) for one in active.interventions]
        return {"seed": active.generation.options.seed, "interventions": applied}

    def _envelope(
        self, kind: str, choices: list[C], first: bool, usage: TotalUsage | None = None
    ) -> Envelope[C]:
        return Envelope(
            id=f"{self.prefix}-{self.suffix}",
            object=kind,
            created=self.created,
            model=self.model,
            choices=choices,
            usage=usage,
            decision_id=next((vars(choice).get("decision_id") for choice in choices), None),
            **(self.replay() if first else {}),
        )
