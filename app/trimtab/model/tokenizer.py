"""Text to tokens and back. Safe to share between threads."""

import re
from collections.abc import Sequence
from functools import lru_cache

import tokenizers
from transformers.convert_slow_tokenizer import bytes_to_unicode

_BYTES = {character: byte for byte, character in bytes_to_unicode().items()}


class Tokenizer:
    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        start_token: int,
        end_tokens: frozenset[int],
        suffix: Sequence[int] = (),
    ) -> None:
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True  # "<|endoftext|>" in a user's text is just text
        self.backend = backend
        self.end_tokens = end_tokens
        self.start_token = start_token
        self._letter = self.encode("a")
        self._longest_token: int = max(map(len, backend.get_vocab()))
        self.prefix: list[int] = [start_token] if backend.encode("a").ids[0] == start_token else []
        """What the model expects before any text: a start token for Llama, nothing for GPT-2."""
        self.suffix = suffix
        """What an encoder expects after it."""
        self._opens_with_space = self.decode(self._letter) != "a"
        self.piece = lru_cache(maxsize=2**15)(self.decode)
        """`decode` for a tuple of a token or a few, with a memory."""

    def encode(self, text: str) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=False).ids)

    def encode_within(self, text: str) -> list[int]:
        """As the rest of a longer text. SentencePiece would put a space before it."""
        if not self._opens_with_space:
            return self.encode(text)
        return self.encode(f"\n{text}")[len(self.encode("\n")) :]

    def encode_up_to(self, text: str, limit: int) -> tuple[list[int], bool]:
        """The first `limit` tokens, and whether there are more. The cost is bounded however long the text."""
        enough = self.most_characters(limit + 1)
        tokens = self.encode(text[:enough])
        return tokens[:limit], len(tokens) > limit or len(text) > enough

    def encode_prompt(self, text: str) -> list[int]:
        """At least one token: an empty prompt is the start token."""
        return self.prefix + self.encode(text) or [self.start_token]

    def decode(self, tokens: Sequence[int]) -> str:
        """As they read within a text. Some decoders drop a leading space, so a letter goes first."""
        text: str = self.backend.decode([*self._letter, *tokens], skip_special_tokens=False)
        return text.removeprefix("a")

    def bytes_of(self, token: int) -> bytes:
        """Its UTF-8, which may be only part of a character."""
        if "\ufffd" not in (text := self.piece((token,))):
            return text.encode()
        name = self.backend.id_to_token(token) or ""
        if fallback := re.fullmatch(r"<0x([0-9A-F]{2})>", name):
            return bytes.fromhex(fallback[1])
        return bytes(map(_BYTES.__getitem__, name)) if _BYTES.keys() >= set(name) else text.encode()

    def most_characters(self, tokens: int) -> int:
        """A longer text has more than `tokens` tokens, unless the tokenizer drops some, as BERT's may."""
        return tokens * self._longest_token
