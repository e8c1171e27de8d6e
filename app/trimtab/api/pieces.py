"""The served model's answer as pieces of text. Each protocol shapes these, whole or as a stream."""

import asyncio
import codecs
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, TypeVar

from trimtab.api.schemas.completion import Reports
from trimtab.api.schemas.policies import InterventionBody
from trimtab.engine.writer import Delta, FinishReason, Logprobs
from trimtab.model.tokenizer import Tokenizer
from trimtab.service.answering import ActiveGeneration

C = TypeVar("C")
Style: TypeAlias = Literal["text", "chat", "echo", "drawn"]
"""A `chat` loses the space before its first word, and opens with an empty piece. An `echo` has the token that
ends its text. `drawn` has every token as soon as it is drawn, those of a stop string too."""


@dataclass(frozen=True)
class Token:
    """A token's bytes and log-probabilities, for an answer with `logprobs`."""

    id: int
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


_NO_REPORTS = Reports()


class _Choice:
    """Turns one choice's deltas into pieces.

    A token is held back until some of its text has been sent, so a stop string's tokens are never sent.
    """

    def __init__(self, index: int, tokenizer: Tokenizer, style: Style) -> None:
        self.drawn = 0
        self._with_end, self._holds = style in ("echo", "drawn"), style != "drawn"
        self._index = index
        self._tokenizer = tokenizer
        self._trim_text = self._trim_token = style == "chat"
        self._waiting: deque[Token] = deque()
        self._offsets = Offsets()
        self._sent = self._trimmed = 0

    def push(self, delta: Delta, active: ActiveGeneration) -> Piece | None:
        """Take a delta, and return the piece to send, or None if there is nothing to send yet."""
        self.drawn += delta.token is not None
        is_end = delta.token in self._tokenizer.end_tokens
        if delta.token is not None and delta.logprobs and (self._with_end or not is_end):
            data = self._tokenizer.bytes_of(delta.token)
            if self._trim_token:
                data, self._trim_token = data.removeprefix(b" "), False
            self._waiting.append(Token(delta.token, data, self._offsets.of_next(data), delta.logprobs))
        if (text := delta.text) and self._trim_text:
            text, self._trim_text, self._trimmed = text.removeprefix(" "), False, text.startswith(" ")
        if not (text or delta.finish_reason or (self._waiting and not self._holds)):
            return None
        self._sent += len(text)
        tokens, all_go = [], not self._holds or delta.finish_reason == "length" or (is_end and self._with_end)
        while self._waiting and (all_go or self._waiting[0].offset < self._sent):
            tokens.append(self._waiting.popleft())
        reports = (
            Reports.of(active, delta.index, self.drawn, self._trimmed) if delta.finish_reason else _NO_REPORTS
        )
        return Piece(self._index, text, tokens, delta.finish_reason, reports)


class Pieces:
    """The pieces of all of a request's choices, as one asynchronous stream."""

    def __init__(self, prompts: Sequence[ActiveGeneration], tokenizer: Tokenizer, style: Style) -> None:
        self._prompts = prompts
        self._chat = style == "chat"
        self._n = prompts[0].generation.options.n
        self._choices = [_Choice(index, tokenizer, style) for index in range(len(prompts) * self._n)]

    def usage(self) -> dict[str, int]:
        """The tokens read and drawn so far, over all choices."""
        read, drawn = (
            sum(len(one.generation.prompt) for one in self._prompts),
            sum(one.drawn for one in self._choices),
        )
        return {"prompt_tokens": read, "completion_tokens": drawn, "total_tokens": read + drawn}

    def replay(self) -> dict[str, Any]:
        """The fields with which the same answer can be asked for again."""
        active = self._prompts[0]
        applied = [InterventionBody.of(one) for one in active.interventions]
        return {"seed": active.generation.options.seed, "interventions": applied}

    async def whole(self, shape: Callable[[Piece], C]) -> list[C]:
        """Wait for every choice, and `shape` each as one piece."""
        by_choice = defaultdict(list)
        async for piece in self:
            by_choice[piece.index].append(piece)
        joined = (shape(Piece.join(by_choice[index])) for index in sorted(by_choice))
        return await asyncio.to_thread(list, joined)  # slow with logprobs

    async def __aiter__(self) -> AsyncIterator[Piece]:
        """Yield one prompt's pieces after another's. The engine still generates them side by side."""
        for index in range(len(self._choices) if self._chat else 0):
            yield Piece(index)  # OpenAI's client fails unless it meets the choices in order
        for place, active in enumerate(self._prompts):
            async for delta in active.deltas():
                if piece := self._choices[place * self._n + delta.index].push(delta, active):
                    yield piece
