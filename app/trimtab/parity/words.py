"""Groups of words as tokens. A word's probability is the product over its tokens.

A masked model is given a mask for each token of a word, and fills them from left to right.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TypeAlias

from torch import Tensor

from trimtab.errors import LimitExceeded
from trimtab.model.tokenizer import Tokenizer

Tokens: TypeAlias = tuple[int, ...]
Links: TypeAlias = dict[Tokens, float]
"""Maps a word's beginning and one more token to the probability of that token, given the beginning."""
MAX_WORD_TOKENS = 32  # each prefix of a word is kept and read, so the cost is quadratic


@dataclass(frozen=True, eq=False)
class Words:
    """Named groups of tokenized words, with the prefix tree that is needed to compute their probabilities."""

    groups: Mapping[str, Sequence[Tokens]]
    following: Mapping[Tokens, Sequence[int]]
    """For each beginning (proper prefix) of a word, the empty one included, the tokens that may follow."""
    mask: int | None = None
    """A masked model's mask token. A beginning then ends with one for each token after the next."""

    def text(self, prompt: Sequence[int], beginning: Tokens) -> tuple[Tokens, int]:
        """A prompt with a word's beginning put in, and the position whose logits give the next token."""
        if self.mask is None:
            return (*prompt, *beginning), len(prompt) + len(beginning) - 1
        at = prompt.index(self.mask)
        text = (*prompt[:at], *beginning, *prompt[at:])
        return text, text.index(self.mask)

    def links(self, beginning: Tokens, chances: Tensor) -> Links:
        """Pick the links that follow `beginning` out of the next-token probabilities after it, [V]."""
        tokens = list(self.following[beginning])
        return {(*beginning, token): p for token, p in zip(tokens, chances[tokens].tolist(), strict=True)}

    def chance(self, word: Tokens, links: Links) -> float:
        return prod(links[(*beginning, token)] for beginning, token in _steps(word, self.mask))

    def totals(self, links: Links) -> dict[str, float]:
        """The probability of each group, which is the sum over its words."""
        return {name: sum(self.chance(word, links) for word in words) for name, words in self.groups.items()}

    def apart(self, links: Links) -> list[dict[int, float]]:
        """The probability of each group, by its words' first tokens.

        A word that extends one of another group, as "cat food" does "cat", counts for its own group alone.
        """
        found: list[dict[int, float]] = [defaultdict(float) for _ in self.groups]
        for word, group, shorter in self._nesting:
            chance = self.chance(word, links)
            found[group][word[0]] += chance
            if shorter is not None:
                found[shorter][word[0]] -= chance
        return [{token: max(chance, 0.0) for token, chance in group.items()} for group in found]

    @cached_property
    def differ_at_once(self) -> bool:
        """Whether a word's first token tells its group."""
        return len({(word[0], group) for word, group, _ in self._nesting}) == len(
            {word[0] for word, *_ in self._nesting}
        )

    @cached_property
    def _nesting(self) -> list[tuple[Tokens, int, int | None]]:
        """Each word with the index of its group, and that of the longest word that it extends, if any."""
        words = [(word, group) for group, its in enumerate(self.groups.values()) for word in its]
        owners = dict(words) if self.mask is None else {}
        return [
            (word, group, next((owners[part] for part in _prefixes(word) if part in owners), None))
            for word, group in words
        ]


def encode_words(groups: Mapping[str, Sequence[str]], tokenizer: Tokenizer, *befores: str) -> Words:
    """Tokenize each word once after each of `befores`, such as a space or nothing.

    A word that extends another of its group is dropped, since the shorter one's probability includes it. That
    is not so for a masked model, where it fills more masks.
    """
    encoded, mask = {}, tokenizer.mask_token
    following: dict[Tokens, set[int]] = defaultdict(set, {(): set()})
    for name, texts in groups.items():
        words = {tuple(tokenizer.encode_within(before + text)) for text in texts for before in befores} - {()}
        if any(len(word) > MAX_WORD_TOKENS for word in words):
            raise LimitExceeded(f"The group {name} has a word of more than {MAX_WORD_TOKENS} tokens.")
        encoded[name] = sorted(
            word for word in words if mask is not None or words.isdisjoint(_prefixes(word))
        )
        for word in encoded[name]:
            for beginning, token in _steps(word, mask):
                following[beginning].add(token)
    return Words(encoded, {beginning: sorted(tokens) for beginning, tokens in following.items()}, mask)


def _steps(word: Tokens, mask: int | None) -> Iterator[tuple[Tokens, int]]:
    """Each token of a word, after the beginning that it is predicted from."""
    for end, token in enumerate(word):
        yield word[:end] + (() if mask is None else (mask,) * (len(word) - end - 1)), token


def _prefixes(word: Tokens) -> Iterator[Tokens]:
    """A word's proper prefixes, longest first."""
    return (word[:end] for end in range(len(word) - 1, 0, -1))
