"""Groups of words as tokens. A word's probability is the product over its tokens."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

from torch import Tensor

from trimtab.errors import LimitExceeded
from trimtab.model.tokenizer import Tokenizer

Tokens: TypeAlias = tuple[int, ...]
Links: TypeAlias = dict[Tokens, float]
"""Maps a word's first tokens to the probability of the last of them, given those before it."""
MAX_WORD_TOKENS = 32  # each prefix of a word is kept and read, so the cost is quadratic


@dataclass(frozen=True, eq=False)
class Words:
    """Named groups of tokenized words, with the prefix tree that is needed to compute their probabilities."""

    groups: Mapping[str, Sequence[Tokens]]
    following: Mapping[Tokens, Sequence[int]]
    """For each beginning (proper prefix) of a word, the empty one included, the tokens that may follow."""

    def links(self, beginning: Tokens, chances: Tensor) -> Links:
        """Pick the links that follow `beginning` out of the next-token probabilities after it, [V]."""
        tokens = list(self.following[beginning])
        return {(*beginning, token): p for token, p in zip(tokens, chances[tokens].tolist(), strict=True)}

    def totals(self, links: Links) -> dict[str, float]:
        """The probability of each group, which is the sum over its words."""
        return {name: total(words, links) for name, words in self.groups.items()}


def total(words: Sequence[Tokens], links: Links) -> float:
    """The summed probability of some words, each the product of its links."""
    return sum(prod(links[word[: end + 1]] for end in range(len(word))) for word in words)


def extends(word: Tokens, others: set[Tokens]) -> bool:
    """Whether one of `others` is a proper prefix of `word`."""
    return any(word[:end] in others for end in range(1, len(word)))


def encode_words(groups: Mapping[str, Sequence[str]], tokenizer: Tokenizer, *befores: str) -> Words:
    """Tokenize each word once after each of `befores`, such as a space or nothing.

    A word that extends another of its group is dropped, since the shorter one's probability includes it.
    """
    encoded = {}
    following: dict[Tokens, set[int]] = defaultdict(set, {(): set()})
    for name, texts in groups.items():
        words = {tuple(tokenizer.encode_within(before + text)) for text in texts for before in befores}
        if any(len(word) > MAX_WORD_TOKENS for word in words):
            raise LimitExceeded(f"The group {name} has a word of more than {MAX_WORD_TOKENS} tokens.")
        encoded[name] = sorted(word for word in words if not extends(word, words))
        for word in encoded[name]:
            for end, token in enumerate(word):
                following[word[:end]].add(token)
    return Words(encoded, {beginning: sorted(tokens) for beginning, tokens in following.items()})
