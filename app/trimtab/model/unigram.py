"""Make a Unigram (SentencePiece) tokenizer small, without changing its tokens.

The `tokenizers` library keeps such a vocabulary in a trie, which takes 280 MB for the 250,000 tokens of a
multilingual encoder. Here the library looks whole tokens up in a table, and words are split before that.
"""

import json
import math
from array import array
from functools import lru_cache
from itertools import pairwise
from typing import cast

from tokenizers import NormalizedString, PreTokenizedString, Tokenizer
from tokenizers.models import Unigram, WordLevel
from tokenizers.pre_tokenizers import PreTokenizer, Sequence

_UNKNOWN_PENALTY = 10  # SentencePiece's
_LONGEST_CACHED = 32  # characters


def shrink(backend: Tokenizer) -> None:
    """Replace a tokenizer's model if it is a plain Unigram one. It then cannot be saved or copied."""
    if not isinstance(backend.model, Unigram):
        return
    saved = backend.to_str()
    if '"byte_fallback":true' in saved or '"unk_id":null' in saved:
        return
    backend.model = WordLevel()  # the trie goes first, so that its memory serves for the rest
    model = json.loads(saved)["model"]
    ids = {token: at for at, (token, _) in enumerate(model["vocab"])}
    backend.model = table = WordLevel(ids, model["vocab"][model["unk_id"]][0])
    scores = array("d", (score for _, score in model["vocab"]))
    splitter = PreTokenizer.custom(_Splitter(table, scores, model["unk_id"], max(map(len, ids))))
    backend.pre_tokenizer = Sequence([*filter(None, [backend.pre_tokenizer]), splitter])


class _Splitter:
    """A pre-tokenizer that splits each word into tokens. No token has more than `longest` characters."""

    def __init__(self, table: WordLevel, scores: "array[float]", unknown: int, longest: int) -> None:
        self._id_of = table.token_to_id
        self._scores = scores
        self._unknown = unknown
        self._unknown_score = min(scores) - _UNKNOWN_PENALTY
        self._longest = longest
        self._cached_cuts = lru_cache(2**14)(self._cuts)

    def pre_tokenize(self, text: PreTokenizedString) -> None:
        text.split(self._split)

    def _split(self, _: int, word: NormalizedString) -> list[NormalizedString]:
        letters = word.normalized
        cuts = (self._cached_cuts if len(letters) <= _LONGEST_CACHED else self._cuts)(letters)
        if len(cuts) <= 2:
            return [word]
        return [cast(NormalizedString, word[start:end]) for start, end in pairwise(cuts)]

    def _cuts(self, word: str) -> list[int]:
        """The bounds of the likeliest tokens, by Viterbi's algorithm. A run of unknown characters is one."""
        best, came_from = [0.0] + [-math.inf] * len(word), [(0, 0)] * (len(word) + 1)
        for start in range(len(word)):
            for end in range(start + 1, min(start + self._longest, len(word)) + 1):
                if (token := self._id_of(word[start:end])) is not None:
                    score = self._scores[token]
                elif end == start + 1:
                    token, score = self._unknown, self._unknown_score
                else:
                    continue
                if best[start] + score > best[end]:
                    best[end], came_from[end] = best[start] + score, (start, token)
        cuts, later = [len(word)], None
        while cuts[-1]:
            start, token = came_from[cuts[-1]]
            if token == later == self._unknown:
                cuts.pop()
            cuts.append(start)
            later = token
        return cuts[::-1]
