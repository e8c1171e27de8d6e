"""Text to tokens and back. Safe to share between threads."""

from collections.abc import Sequence
from functools import lru_cache

import tokenizers


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer, start_token: int, end_tokens: frozenset[int]) -> None:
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
        self.piece = lru_cache(maxsize=2**15)(self.decode)
        """`decode` for a tuple of a token or a few, with a memory."""

    def encode(self, text: str) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=False).ids)

    def encode_up_to(self, text: str, limit: int) -> tuple[list[int], bool]:
        """The first `limit` tokens, and whether there are more. The cost is bounded however long the text."""
        tokens = self.encode(text[: self.most_characters(limit + 1)])
        return tokens[:limit], len(tokens) > limit

    def encode_prompt(self, text: str) -> list[int]:
        """At least one token: an empty prompt is the start token."""
        return self.prefix + self.encode(text) or [self.start_token]

    def decode(self, tokens: Sequence[int]) -> str:
        """As they read within a text. Some decoders drop a leading space, so a letter goes first."""
        text: str = self.backend.decode([*self._letter, *tokens], skip_special_tokens=False)
        return text.removeprefix("a")

    def most_characters(self, tokens: int) -> int:
        """A text with more characters than this surely has more than `tokens` tokens."""
        return tokens * self._longest_token
