"""Text to tokens and back. Safe to share between threads."""

import re
import sys
from collections.abc import Sequence
from functools import lru_cache

import tokenizers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from trimtab.errors import ContextExceeded

_BYTES = {character: byte for byte, character in bytes_to_unicode().items()}
_PIECE = 2**14  # characters
_COUNTED_FIRST = 2**17  # characters, past which a text may take seconds to encode
_PER_CUT = 128  # the most tokens that cutting a text in two can add


def token_ids(backend: tokenizers.Tokenizer, text: str) -> list[int]:
    """`encode` is the quicker for a short text, but holds the interpreter's lock however long it takes."""
    if len(text) <= _PIECE:
        return list(backend.encode(text, add_special_tokens=False).ids)
    return list(backend.encode_batch_fast([text], add_special_tokens=False)[0].ids)


def surely_exceeds(backend: tokenizers.Tokenizer, text: str, limit: int) -> bool:
    """Whether a huge text has more than `limit` tokens. It is read in pieces, and no further than that."""
    least = 0
    for start in range(0, len(text) if len(text) > _COUNTED_FIRST else 0, _PIECE):
        (piece,) = backend.encode_batch_fast([text[start : start + _PIECE]], add_special_tokens=False)
        if (least := least + max(len(piece) - _PER_CUT, 0)) > limit:
            return True
    return False


def prompt_ids(backend: tokenizers.Tokenizer, text: str, context: int) -> list[int]:
    if surely_exceeds(backend, text, context):
        raise ContextExceeded(context, f"A prompt has {len(text)} characters, which make more.")
    return token_ids(backend, text)


def added_before(backend: tokenizers.Tokenizer) -> list[int]:
    """The tokens that it puts before every text."""
    backend.no_padding()
    encoding = backend.encode("a")
    return list(encoding.ids[: encoding.special_tokens_mask.index(0)])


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
        self._letter = self.encode("a")
        self._longest_token: int = max(map(len, backend.get_vocab()))
        self.prefix = added_before(backend)
        """What the model expects before any text: a start token for Llama, nothing for GPT-2."""
        self.start_token = self.prefix[0] if self.prefix else start_token
        """The tokenizer's own, where the model's configuration names another."""
        self.suffix = suffix
        """What an encoder expects after it."""
        self._opens_with_space = self.decode(self._letter) != "a"
        self.piece = lru_cache(maxsize=2**15)(self.decode)
        """`decode` for a tuple of a token or a few, with a memory."""

    def encode(self, text: str) -> list[int]:
        return token_ids(self.backend, text)

    def encode_within(self, text: str) -> list[int]:
        """As the rest of a longer text. SentencePiece would put a space before it."""
        if not self._opens_with_space:
            return self.encode(text)
        return self.encode(f"\n{text}")[len(self.encode("\n")) :]

    def encode_up_to(self, text: str, limit: int) -> tuple[list[int], bool]:
        """The first `limit` tokens, and whether there are more. The cost is bounded however long the text."""
        enough = self.most_characters(limit + 1)
        tokens = self.encode(text[: (usual := min(16 * (limit + _PER_CUT), enough))])
        if len(tokens) <= limit + _PER_CUT and len(text) > usual:
            tokens = self.encode(text[:enough])
        return tokens[:limit], len(tokens) > limit or len(text) > enough

    def encode_prompt(self, text: str, context: int = sys.maxsize) -> list[int]:
        """At least one token: an empty prompt is the start token. One far past `context` is refused."""
        return self.prefix + prompt_ids(self.backend, text, context) or [self.start_token]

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
