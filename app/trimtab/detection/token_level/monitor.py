"""A guard's monitor for token-level detectors. It reads in the choice's companion row, each token once."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import takewhile
from typing import Self

import torch
from torch import Tensor

from trimtab.detection.guard import Look, Trip
from trimtab.detection.token_level.detector import STRETCH, TokenDetectors, stretches
from trimtab.detection.token_level.features import Featurizer, features
from trimtab.engine.writer import Reading

_GAP = re.compile(r"(?s).*[^\W_]( )[^\W_]")
_CONTEXT = 16  # characters before a gap between words, so that the word after it is not tokenized as a first


class TokenMonitor:
    """A `Monitor` that trips when any stretch of the text reaches a threshold, however long the text is."""

    every = 4  # tokens. A pass costs nearly the same for four as for one.

    def __init__(
        self, featurizer: Featurizer, detectors: TokenDetectors, thresholds: Sequence[float]
    ) -> None:
        self.cache_tokens = featurizer.positions
        self._featurizer = featurizer
        self._detectors = detectors
        self._thresholds = torch.tensor(thresholds, dtype=torch.float64)
        self._tokens: list[int] = []
        self._ends: list[int] = []  # of the tokens, in characters
        self._passed = 0  # how many of the tokens have been read, and have passed
        self._gap = 0  # a settled space between words. The tokens before it are final.
        self._scores = torch.empty(0, len(detectors), 2)
        self._origin: int | None = None  # of the window that the companion row holds

    def fresh(self) -> Self:
        return type(self)(self._featurizer, self._detectors, self._thresholds.tolist())

    def look(self, text: str, settled: int, wariness: Tensor) -> Look:
        self._tokenize(text)
        if gap := _GAP.match(text, self._gap, settled):
            self._gap = gap.start(1)
        readings, new = [], []
        for window in self._featurizer.windows(len(self._tokens), self._passed):
            row = self._featurizer.row(self._tokens, window)
            new.append(window.stop - window.first)
            cached = len(row) - new[-1] if window.origin == self._origin else 0
            readings.append(Reading(row[cached:], cached, self._featurizer.sites))
            self._origin = window.origin

        def judge(outputs: Sequence[Tensor]) -> Trip | None:
            fresh = (features(output[-tokens:]) for output, tokens in zip(outputs, new, strict=True))
            self._scores = torch.cat(
                [self._scores[: self._passed], *map(self._detectors.token_scores, fresh)]
            )
            return self._judge(settled, wariness) if new else None

        return Look(readings, judge)

    def _tokenize(self, text: str) -> None:
        """Tokenize the text after the gap again. Tokens that have changed no longer count as passed."""
        start, final = max(self._gap - _CONTEXT, 0), bisect_right(self._ends, self._gap) if self._gap else 0
        encoded = self._featurizer.encode(text[start:])
        ends = [start + end for _, end in encoded.offsets]
        skipped = bisect_right(ends, self._gap) if self._gap else 0
        pairs = zip(self._tokens[final : self._passed], encoded.tokens[skipped:], strict=False)
        self._passed = min(self._passed, final) + sum(
            1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs)
        )
        self._tokens[final:], self._ends[final:] = encoded.tokens[skipped:], ends[skipped:]

    def _judge(self, settled: int, wariness: Tensor) -> Trip | None:
        """Judge each stretch that ends after the tokens which have passed."""
        start = max(self._passed - STRETCH, 0)
        peaks, means = stretches(self._scores[start:], self._detectors.floor)
        flags = ((peaks + means)[self._passed - start :] + wariness).sigmoid() >= self._thresholds
        if not flags.any():
            self._passed = len(self._tokens)
            return None
        first = int(flags.any(dim=1).nonzero()[0])
        self._passed = at = self._passed + first
        unsent = [token for token in range(max(at + 1 - STRETCH, 0), at + 1) if self._ends[token] > settled]
        blamed = max(unsent, key=lambda token: self._scores[token, flags[first], 0].max().item(), default=at)
        return Trip(flags[first], self._ends[blamed])
