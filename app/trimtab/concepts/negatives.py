"""Cut other text to the shape of a concept's positives, so that it can stand in for negatives.

A maximum over tokens grows with their number, so unmatched negatives would make length the concept.
A closing full stop or an opening capital on one side only would do the same.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import count

from trimtab.errors import ComputationFailed
from trimtab.model.tokenizer import Tokenizer

_TRIES = 20


def matched_negatives(
    pool: Sequence[str], positives: Sequence[str], wanted: int, tokenizer: Tokenizer, max_tokens: int
) -> list[str]:
    """Cut up to `wanted` negatives from the pool, each as long in tokens as one of the positives.

    If the pool has too few different texts of some length, they repeat, so that this length keeps its share.
    """
    text = _PoolText(pool, tokenizer)
    forbidden = {"", *positives}
    negatives: list[str] = []
    for index in range(wanted):
        positive = positives[index * len(positives) // wanted]
        length = len(tokenizer.encode_up_to(positive, max_tokens)[0])
        negative = None
        for _ in range(_TRIES):
            candidate = _shaped_like(positive, length, text.take(length), tokenizer)
            if candidate not in forbidden and (negative := candidate) not in negatives:
                break
        if negative:
            negatives.append(negative)
    if not negatives:
        raise ComputationFailed("No text can stand in for negatives of these positives. Upload some.")
    return negatives


class _PoolText:
    """The pool as one ring of words, read from a different place each time."""

    def __init__(self, pool: Sequence[str], tokenizer: Tokenizer) -> None:
        self._words: list[str] = []
        self._sentences: list[tuple[int, int]] = []  # tokens, and the place of the first word
        for sentence in re.split(r"(?<=[.!?])\s+|\n", "\n".join(pool)):
            if words := sentence.split():
                self._sentences.append((len(tokenizer.encode(" ".join(words))), len(self._words)))
                self._words += words
        self._unused: list[tuple[int, int]] = []
        self._rounds = count()

    def take(self, length: int) -> str:
        """Take `length` words, starting at the unused sentence that needs the least cutting."""
        if not self._words:
            return ""
        if not self._unused:  # every sentence has been used: use them again, from one word further in
            skip = next(self._rounds)
            self._unused = sorted((tokens - skip, start + skip) for tokens, start in self._sentences)
        _, start = self._unused.pop(min(bisect_left(self._unused, (length, 0)), len(self._unused) - 1))
        return " ".join(self._words[(start + offset) % len(self._words)] for offset in range(length))


def _shaped_like(positive: str, length: int, text: str, tokenizer: Tokenizer) -> str:
    """Give `text` the positive's token count, its first letter's case, and its full stop or lack of one."""
    opening = text[:1].lower() if positive[0].islower() else text[:1].upper()
    # "?", "!" or an emoji may be the concept itself, so the negative gets a full stop instead.
    ending = "" if positive[-1].isalnum() or length == 1 else " ." if positive.endswith(" .") else "."
    tokens, _ = tokenizer.encode_up_to(opening + text[1:], max(length - len(tokenizer.encode(ending)), 1))
    body = tokenizer.decode(tokens).lstrip().rstrip("\ufffd .,;:!?")
    return body and body + ending
