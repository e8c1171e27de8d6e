"""Concepts whose positives are single words, not sentences.

Their negatives are other words. Each word is read as it stands within a text. Read as a sentence, it would be
tokenized without its leading space, and at the first position, whose activations are unlike all others.
"""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from trimtab.errors import ComputationFailed
from trimtab.model.tokenizer import Tokenizer

_MOST_TOKENS = 3  # of the median word. A sentence in a script without spaces has more.


def is_word_list(positives: Sequence[str], tokenizer: Tokenizer) -> bool:
    """Whether the positives are a list of words: all short and unpunctuated at the end, and most one word."""
    return (
        all(len(text) <= 64 and len(text.split()) <= 3 and text[-1] not in ".!?" for text in positives)
        and 2 * sum(len(text.split()) == 1 for text in positives) > len(positives)
        and median(len(tokenizer.encode(f" {text}")) for text in positives) <= _MOST_TOKENS
    )


def matched_words(
    pool: Sequence[str], positives: Sequence[str], wanted: int, tokenizer: Tokenizer
) -> list[str]:
    """Pick distinct words from the pool as negatives, each matching a positive in case and token count.

    Where no exact match is left, the nearest is taken.
    """

    def shape(word: str) -> tuple[bool, int]:
        return word[0].isupper(), len(tokenizer.encode(f" {word}"))

    taken = {word.casefold() for word in positives}
    words = sorted(
        {word for word in re.findall(r"[^\W\d_]{2,}", " ".join(pool)) if word.casefold() not in taken}
    )
    if not words:
        raise ComputationFailed("No word is left to stand in for a negative. Upload some.")
    random.Random(0).shuffle(words)
    left = defaultdict(list)
    for word in words:
        left[shape(word)].append(word)
    negatives = []
    for index in range(wanted := min(wanted, len(words))):
        upper, tokens = shape(positives[index * len(positives) // wanted])
        distances = {kind: (abs(kind[1] - tokens), kind[0] != upper) for kind, its in left.items() if its}
        negatives.append(left[min(distances, key=distances.__getitem__)].pop())
    return negatives
