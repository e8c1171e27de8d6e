"""A guard reads a continuation as it is written, and rewinds it when a detector fires.

It tokenizes the text afresh, so a word that was drawn in unusual pieces reads as `/detect` reads it.
It judges every stretch by itself, with no discount for length, so `/detect` flags nothing that it lets by.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, takewhile

import torch
from torch import Tensor

from trimtab.detection.detector import STRETCH, Detectors, stretches
from trimtab.detection.features import Encoded, Featurizer, features
from trimtab.engine.writer import Accept, Halt, Reading, Review, Rewind, Verdict

HELD_TOKENS = 16  # the most tokens that are held back from the caller, so that they can still be rewound
_EVERY = 4  # tokens between readings. A pass costs nearly the same for four tokens as for one.
_BACK = 3  # tokens before the blamed one that a rewind also takes back
# Log-odds added to a detector that has tripped, since redrawing favours texts that only just pass.
_WARINESS = 1.5


class Guard:
    """The controller that guards one choice against all of its concepts.

    A *piece* is the text of one drawn token, and a *token* is the featurizer's. A *trip* is a detector
    flagging a stretch.
    """

    def __init__(
        self, featurizer: Featurizer, detectors: Detectors, thresholds: Sequence[float], max_rewinds: int
    ) -> None:
        self.cache_tokens = featurizer.positions
        self.trips = [0] * len(detectors)
        self._featurizer = featurizer
        self._detectors = detectors
        self._thresholds = torch.tensor(thresholds, dtype=torch.float64)
        self._rewinds_left = max_rewinds
        self._clean = [0]  # the numbers of pieces at which the text was judged, and passed
        self._settled = 0
        self._wary_until = 0  # near a trip, every token is judged
        self._tokens: list[int] = []  # the tokens that have been read and have passed
        self._scores = torch.empty(0, len(detectors), 2)
        self._origin: int | None = None  # of the window that the companion row holds

    def review(self, pieces: Sequence[str], finished: bool) -> Verdict | Review:
        """Every few tokens, ask for a reading of the text that is new since the last one."""
        count = len(pieces)
        if not (finished or count <= self._wary_until or count - self._clean[-1] >= _EVERY):
            return Accept(self._settled)
        encoded = self._featurizer.encode("".join(pieces))
        pairs = zip(self._tokens, encoded.tokens, strict=False)
        known = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        readings, new = [], []
        for window in self._featurizer.windows(len(encoded.tokens), known):
            row = self._featurizer.row(encoded.tokens, window)
            new.append(window.stop - window.first)
            cached = len(row) - new[-1] if window.origin == self._origin else 0
            readings.append(Reading(row[cached:], cached, self._featurizer.sites))
            self._origin = window.origin

        def judge(outputs: Sequence[Tensor]) -> Verdict:
            fresh = (features(output[-tokens:]) for output, tokens in zip(outputs, new, strict=True))
            self._scores = torch.cat([self._scores[:known], *map(self._detectors.token_scores, fresh)])
            self._tokens = encoded.tokens
            return self._verdict(pieces, encoded, known)

        return Review(readings, judge)

    def _verdict(self, pieces: Sequence[str], encoded: Encoded, known: int) -> Verdict:
        """Judge each stretch that ends after the first `known` tokens, which have passed already."""
        if known < len(encoded.tokens):
            start = max(known - STRETCH, 0)
            peaks, means = stretches(self._scores[start:], self._detectors.floor)
            odds = (peaks + means)[known - start :] + _WARINESS * torch.tensor(self.trips).bool()
            flags = odds.sigmoid() >= self._thresholds
            if flags.any():
                first = int(flags.any(dim=1).nonzero()[0])
                return self._trip(pieces, encoded, known + first, flags[first])
        self._clean.append(count := len(pieces))
        oldest = self._clean[bisect_left(self._clean, count + _EVERY - HELD_TOKENS)]
        self._settled = max(self._settled, oldest)
        return Accept(self._settled)

    def _trip(self, pieces: Sequence[str], encoded: Encoded, at: int, fired: Tensor) -> Verdict:
        """Rewind after a trip, or halt if no rewinds are left.

        `fired` [C] marks the detectors that flag the stretch which ends at token `at`.
        """
        self.trips = [trips + flag for trips, flag in zip(self.trips, fired.tolist(), strict=True)]
        self._tokens = self._tokens[:at]

        # The piece to blame holds the stretch's highest peak among those that have not been sent.
        ends = list(accumulate(map(len, pieces)))
        stretch = range(max(at + 1 - STRETCH, 0), at + 1)
        piece_of = {token: bisect_left(ends, encoded.offsets[token][1]) for token in stretch}
        peaks = self._scores[:, fired, 0].amax(dim=1).tolist()
        unsent = [token for token in stretch if piece_of[token] >= self._settled]
        blamed = max(piece_of[max(unsent, key=peaks.__getitem__, default=at)], self._settled)

        if not self._rewinds_left:
            return Halt(self._clean[bisect_right(self._clean, blamed) - 1])
        self._rewinds_left -= 1
        self._wary_until = blamed + _EVERY
        keep = max(blamed - _BACK, self._settled)
        del self._clean[bisect_right(self._clean, keep) :]
        return Rewind(keep, blamed)
