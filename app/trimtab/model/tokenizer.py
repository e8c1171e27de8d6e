"""Converts text to tokens and back. Everything here is safe to share between threads."""

import re
import sys
from collections.abc import Sequence
from functools import lru_cache

import tokenizers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from trimtab.errors import ContextExceeded, InvalidRequest

MASK = "[MASK]"
"""How a prompt marks the place that a masked model fills, whatever that model's own token for it is."""
_BYTES = {character: byte for byte, character in bytes_to_unicode().items()}
_PIECE = 2**14  # characters
_COUNTED_FIRST = 2**17  # characters, past which a text may take seconds to encode
_PER_CUT = 128  # the most tokens that cutting a text in two can add


def token_ids(backend: tokenizers.Tokenizer, text: str) -> list[int]:
    """Encode a text without special tokens.

    `backend.encode` is quicker for a short text, but holds the GIL throughout, so a long one goes as a batch.
    """
    if len(text) <= _PIECE:
        return list(backend.encode(text, add_special_tokens=False).ids)
    return list(backend.encode_batch_fast([text], add_special_tokens=False)[0].ids)


def surely_exceeds(backend: tokenizers.Tokenizer, text: str, limit: int) -> bool:
    """Whether a huge text certainly has more than `limit` tokens.

    False does not mean that it fits. The text is encoded in pieces, and only until the limit is passed.
    """
    least = 0
    for start in range(0, len(text) if len(text) > _COUNTED_FIRST else 0, _PIECE):
        (piece,) = backend.encode_batch_fast([text[start : start + _PIECE]], add_special_tokens=False)
        if (least := least + max(len(piece) - _PER_CUT, 0)) > limit:
            return True
    return False


def prompt_ids(backend: tokenizers.Tokenizer, text: str, context: int) -> list[int]:
    """Encode a prompt, but refuse a huge one that cannot fit in `context` without encoding all of it."""
    if surely_exceeds(backend, text, context):
        raise ContextExceeded(context, f"A prompt has {len(text)} characters, which make more.")
    return token_ids(backend, text)


def added_before(backend: tokenizers.Tokenizer) -> list[int]:
    """The special tokens that a tokenizer puts before every text."""
    backend.no_padding()
    encoding = backend.encode("a")
    return list(encoding.ids[: encoding.special_tokens_mask.index(0)])


class Tokenizer:
    """A model's tokenizer, with its start and end tokens. It turns off `backend`'s padding and truncation."""

    mask_token: int | None = None
    answers_apart = False
    """Whether what the model writes is a text of its own, and not the rest of its prompt."""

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
        """The token that opens a text. The tokenizer's own wins if the configuration names another."""
        self.suffix = suffix
        """What an encoder expects after any text, such as BERT's [SEP]."""
        self._opens_with_space = self.decode(self._letter) != "a"
        self.piece = lru_cache(maxsize=2**15)(self.decode)
        """A cached `decode`, for a tuple of one token or a few."""

    def encode(self, text: str) -> list[int]:
        return token_ids(self.backend, text)

    def encode_within(self, text: str) -> list[int]:
        """Encode text that continues a longer one, without the space that SentencePiece would put first."""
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
        """Encode a prompt after the model's prefix.

        An empty prompt becomes the start token. One far longer than `context` is refused; the caller must
        still check the exact length.
        """
        return self.prefix + prompt_ids(self.backend, text, context) or [self.start_token]

    def begun_with(self, tokens: Sequence[int]) -> list[int]:
        """A prompt after which the model goes on from these tokens."""
        return [*self.prefix, *tokens]

    def source_length(self, text: Sequence[int]) -> int:
        """How many of a text's first tokens go to the encoder of an encoder-decoder."""
        return 0

    def before_word(self, prompt: str) -> str:
        """The text that comes just before the word that the model predicts for a prompt."""
        return "" if self.answers_apart else prompt

    def decode(self, tokens: Sequence[int]) -> str:
        """Decode tokens as they read in the middle of a text.

        Some decoders drop a leading space, so a letter is decoded before them and then removed.
        """
        text: str = self.backend.decode([*self._letter, *tokens], skip_special_tokens=False)
        return text.removeprefix("a")

    def bytes_of(self, token: int) -> bytes:
        """A token's UTF-8 bytes, which may be only part of a character."""
        if "\ufffd" not in (text := self.piece((token,))):
            return text.encode()
        name = self.backend.id_to_token(token) or ""
        if fallback := re.fullmatch(r"<0x([0-9A-F]{2})>", name):
            return bytes.fromhex(fallback[1])
        return bytes(map(_BYTES.__getitem__, name)) if _BYTES.keys() >= set(name) else text.encode()

    def most_characters(self, tokens: int) -> int:
        """The most characters that so many tokens can cover.

        It does not hold for a tokenizer that drops characters, as BERT's may.
        """
        return tokens * self._longest_token


class MaskedTokenizer(Tokenizer):
    """The tokenizer of an encoder that fills masks. Its prompts hold `MASK` once."""

    mask_token: int

    def __init__(
        self, backend: tokenizers.Tokenizer, start_token: int, suffix: Sequence[int], mask_token: int
    ) -> None:
        super().__init__(backend, start_token, frozenset(), suffix)
        self.mask_token = mask_token

    def encode_prompt(self, text: str, context: int = sys.maxsize) -> list[int]:
        if (count := text.count(MASK)) != 1:
            raise InvalidRequest(
                f"This model fills a mask, so a prompt must hold {MASK} once, as in '{MASK} is a nurse.' "
                f"The one that begins {text[:40]!r} holds it {count} times."
            )
        before, after = self.before_word(text), text.partition(MASK)[2]
        first, last = (prompt_ids(self.backend, part, context) for part in (before, after))
        return [self.start_token, *first, self.mask_token, *last, *self.suffix]

    def before_word(self, prompt: str) -> str:
        """The text before the mask. A space at its end belongs to the word."""
        return prompt.partition(MASK)[0].rstrip()


class Seq2SeqTokenizer(Tokenizer):
    """The tokenizer of an encoder-decoder.

    A text is one list of tokens: the *source*, which the encoder reads, then the start token, and then the
    answer. So code above the engine continues it as it would any other.
    """

    answers_apart = True

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        start_token: int,
        end_tokens: frozenset[int],
        suffix: Sequence[int],
    ) -> None:
        # Unigram finds "<pad>" in a user's text even where special tokens are to be encoded as text.
        names = {token: backend.id_to_token(token) or "" for token in (start_token, *suffix)}
        self._spelled = {
            token: token_ids(backend, name[:1]) + token_ids(backend, name[1:])
            for token, name in names.items()
        }
        super().__init__(backend, start_token, end_tokens, suffix)

    def encode(self, text: str) -> list[int]:
        return self._as_text(super().encode(text))

    def encode_prompt(self, text: str, context: int = sys.maxsize) -> list[int]:
        return [*self._as_text(prompt_ids(self.backend, text, context)), *self.begun_with(())]

    def begun_with(self, tokens: Sequence[int]) -> list[int]:
        return [*self.suffix, self.start_token, *tokens]

    def source_length(self, text: Sequence[int]) -> int:
        return text.index(self.start_token) if self.start_token in text else len(text)

    def _as_text(self, tokens: Sequence[int]) -> list[int]:
        return [part for token in tokens for part in self._spelled.get(token, [token])]
