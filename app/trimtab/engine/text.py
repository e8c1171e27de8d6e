"""Tokens to text as they arrive, with whole characters only and nothing of a stop string."""

from collections.abc import Sequence

from tokenizers.decoders import DecodeStream

from trimtab.model.tokenizer import Tokenizer


class TextStream:
    def __init__(self, tokenizer: Tokenizer, stop: Sequence[str]) -> None:
        self.stopped = False
        self._tokenizer = tokenizer
        self._stop = stop
        self._held = ""
        # Some decoders drop the space that opens a text, so this one opens with a letter that is never sent.
        self._tokens = tokenizer.encode("a")
        self._decoder = DecodeStream(skip_special_tokens=False)
        self._decoded = len(self._decoder.step(tokenizer.backend, self._tokens) or "")

    def push(self, token: int) -> str:
        """The text that this token makes safe to send."""
        self._tokens.append(token)
        piece: str = self._decoder.step(self._tokenizer.backend, token) or ""
        self._decoded += len(piece)
        text = self._until_stop(self._held + piece)
        safe = len(text) if self.stopped else self._start_of_possible_stop(text)
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        """All that was held back. `DecodeStream` has no flush, so its part comes from decoding the whole."""
        if self.stopped:
            return ""
        return self._until_stop(self._held + self._tokenizer.decode(self._tokens)[self._decoded :])

    def _until_stop(self, text: str) -> str:
        found = [text.index(stop) for stop in self._stop if stop in text]
        self.stopped = bool(found)
        return text[: min(found, default=len(text))]

    def _start_of_possible_stop(self, text: str) -> int:
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stop))
        return next(starts, len(text))
