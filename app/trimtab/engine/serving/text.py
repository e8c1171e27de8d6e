"""Incremental decoding of tokens to text, which sends only whole characters and no part of a stop string."""

import codecs
from collections.abc import Sequence

from trimtab.model.tokenizer import Tokenizer


class TextStream:
    """Decodes one choice's tokens. No attribute is mutated in place, so a shallow copy is a snapshot.

    tokenizers' own `DecodeStream` has no flush, and with byte fallback it raises on a stray byte.
    """

    def __init__(self, tokenizer: Tokenizer, stop: Sequence[str]) -> None:
        self.stopped = False
        self._tokenizer = tokenizer
        self._stop = stop
        self._unfinished = b""  # the start of a character
        self._opening = tokenizer.answers_apart  # whose first word has no space before it
        self._held = ""  # text that may be the start of a stop string

    def push(self, token: int) -> str:
        """Add a token, and return the text that it makes safe to send."""
        piece = self._tokenizer.piece((token,))
        # Only its bytes tell a real U+FFFD from part of a character.
        if self._unfinished or "\ufffd" in piece:
            data = self._unfinished + self._tokenizer.bytes_of(token)
            piece, used = codecs.utf_8_decode(data, "replace", False)
            self._unfinished = data[used:]
        if self._opening:
            piece = piece.lstrip(" ")
            self._opening = not piece
        if not self._stop:
            return piece
        text = self._until_stop(self._held + piece)
        safe = len(text) if self.stopped else self._start_of_possible_stop(text)
        self._held = text[safe:]
        return text[:safe]

    def pieces(self, tokens: Sequence[int]) -> list[str] | None:
        """What `push` would give for each token, or None if that depends on the others."""
        if self._stop or self._unfinished or self._opening:
            return None
        pieces = list(map(self._tokenizer.piece, zip(tokens)))
        return None if "\ufffd" in "".join(pieces) else pieces

    def flush(self) -> str:
        """The text that is still held back, to be sent when the choice ends."""
        return (
            "" if self.stopped else self._until_stop(self._held + self._unfinished.decode(errors="replace"))
        )

    def _until_stop(self, text: str) -> str:
        found = [text.index(stop) for stop in self._stop if stop in text]
        self.stopped = bool(found)
        return text[: min(found, default=len(text))]

    def _start_of_possible_stop(self, text: str) -> int:
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stop))
        return next(starts, len(text))
