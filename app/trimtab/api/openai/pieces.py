"""A request's deltas as pieces of its choices, whose tokens are those of their text and no others."""

import codecs
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace

from trimtab.api.completion import Reports
from trimtab.engine.generation import Delta, FinishReason, Logprobs
from trimtab.model.tokenizer import Tokenizer
from trimtab.service.started import Started


@dataclass(frozen=True)
class Token:
    data: bytes
    offset: int
    """Where it begins in the choice's text, in characters."""
    logprobs: Logprobs


@dataclass(frozen=True)
class Piece:
    index: int
    """Among the choices of all prompts."""
    text: str = ""
    tokens: Sequence[Token] = ()
    finish_reason: FinishReason | None = None
    reports: Reports = field(default_factory=Reports)

    @classmethod
    def join(cls, pieces: Sequence["Piece"]) -> "Piece":
        tokens = [token for piece in pieces for token in piece.tokens]
        return replace(pieces[-1], text="".join(piece.text for piece in pieces), tokens=tokens)


class _Choice:
    """A token waits until some of its text has been sent, so those of a stop string never are."""

    def __init__(self, index: int, tokenizer: Tokenizer, trim: bool) -> None:
        self.drawn = 0
        self._index = index
        self._tokenizer = tokenizer
        self._trim_text = self._trim_token = trim
        self._waiting: deque[Token] = deque()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._spelled = self._sent = 0

    def push(self, delta: Delta, started: Started) -> Piece | None:
        self.drawn += delta.token is not None
        if delta.token is not None and delta.logprobs and delta.token not in self._tokenizer.end_tokens:
            data = self._tokenizer.bytes_of(delta.token)
            if self._trim_token:
                data, self._trim_token = data.removeprefix(b" "), False
            if data[:1] and not 0x80 <= data[0] < 0xC0:  # it does not go on with a character that was begun
                self._spelled += len(self._decoder.decode(b"", final=True))
            self._waiting.append(Token(data, self._spelled, delta.logprobs))
            self._spelled += len(self._decoder.decode(data))
        if (text := delta.text) and self._trim_text:
            text, self._trim_text = text.removeprefix(" "), False
        if not (text or delta.finish_reason):
            return None
        self._sent += len(text)
        tokens = []
        while self._waiting and (self._waiting[0].offset < self._sent or delta.finish_reason == "length"):
            tokens.append(self._waiting.popleft())
        reports = Reports.of(started, delta.index, self.drawn) if delta.finish_reason else Reports()
        return Piece(self._index, text, tokens, delta.finish_reason, reports)


class Pieces:
    """A chat's choices lose the space before their first word, and each opens with an empty piece."""

    def __init__(self, prompts: Sequence[Started], tokenizer: Tokenizer, chat: bool) -> None:
        self.prompts = prompts
        self._chat = chat
        self._n = prompts[0].generation.options.n
        self._choices = [_Choice(index, tokenizer, trim=chat) for index in range(len(prompts) * self._n)]

    @property
    def drawn(self) -> int:
        return sum(choice.drawn for choice in self._choices)

    async def __aiter__(self) -> AsyncIterator[Piece]:
        """A prompt after another. They are written side by side all the same."""
        for index in range(len(self._choices) if self._chat else 0):
            yield Piece(index)  # OpenAI's client fails unless it meets the choices in order
        for place, started in enumerate(self.prompts):
            async for delta in started.deltas():
                if piece := self._choices[place * self._n + delta.index].push(delta, started):
                    yield piece
