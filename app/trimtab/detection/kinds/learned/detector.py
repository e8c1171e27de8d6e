"""A concept's detector: from a passage's features to the log-odds that it shows the concept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from trimtab.detection.kinds.learned.features import (
    hashed_ngrams,
    merged_ngrams,
    merged_views,
    ngrams,
    unit_rows,
    views,
    window_views,
)
from trimtab.detection.text.passages import Passages, windows
from trimtab.detection.text.segments import Segment
from trimtab.errors import ComputationFailed

_NGRAM_SALIENCE = 0.2  # a word has many n-grams, which would otherwise drown its states


@dataclass(frozen=True)
class Detector:
    """A linear function of a passage's V views and its n-grams, which gives calibrated log-odds."""

    centre: Tensor  # [V, D]. A view is standardised by these two, and then scaled to a length of 1.
    spread: Tensor  # [V, D]
    weights: Tensor  # [V, D]
    ngram_weights: Tensor  # [BUCKETS]
    bias: Tensor  # [1]
    background_scores: Tensor
    """The held-out scores of the built-in negatives, if those stood in for the concept's own. Else empty."""


@dataclass(frozen=True)
class Gist:
    """What C detectors keep of a segment's states, on the CPU."""

    views: Tensor  # [V, D], in half precision
    of_windows: Tensor  # [C], the highest log-odds of its windows, or minus infinity if it has none


class Stacked:
    """The `Detectors` of C learned concepts, stacked so that one product serves them all."""

    use_states = True

    def __init__(self, members: Sequence[Detector]) -> None:
        self._ngram_weights = [one.ngram_weights.numpy() for one in members]
        self._centre, self._spread, self._weights, self._bias = (
            torch.stack([getattr(one, name) for one in members])
            for name in ("centre", "spread", "weights", "bias")
        )

    def __len__(self) -> int:
        return len(self._bias)

    def gists(self, segments: Sequence[Segment], states: Tensor) -> list[Gist]:
        lengths = [len(segment.tokens) for segment in segments]
        each = list(map(windows, lengths))
        highest = torch.full((len(segments), len(self)), -torch.inf)
        if any(each):
            starts = accumulate(lengths, initial=0)
            ranges = [
                (at + first, at + stop) for its, at in zip(each, starts, strict=False) for first, stop in its
            ]
            texts = [one.spelled(*window) for one, its in zip(segments, each, strict=True) for window in its]
            odds = self._odds(window_views(states, ranges).cpu(), unit_rows(ngrams(texts)))
            highest = torch.segment_reduce(odds, "max", lengths=torch.tensor(list(map(len, each))))
        return list(map(Gist, views(states, lengths).half().cpu(), highest))

    def score(self, passages: Passages, segments: Sequence[Segment], gists: Sequence[Gist]) -> Tensor:
        pooled, texts = torch.stack([one.views for one in gists]), [one.text for one in segments]
        odds = self.odds(passages, pooled, ngrams(texts))
        return passages.counted(odds, torch.stack([one.of_windows for one in gists]))

    def odds(self, passages: Passages, views: Tensor, ngrams: csr_array) -> Tensor:
        """The log-odds of passages, [P, C], from their segments' views and n-grams."""
        return torch.cat(
            list(map(self._odds, merged_views(passages, views), merged_ngrams(passages, ngrams)))
        )

    def _odds(self, views: Tensor, ngrams: csr_array) -> Tensor:
        """[P, V, D] -> [P, C]. It weighs the `directions` by products of matrices, and never builds them."""
        x = views.transpose(0, 1)
        slopes, precision, centre = (
            one.permute(1, 2, 0) for one in (self._weights / self._spread, self._spread**-2, self._centre)
        )
        along = x @ slopes - (centre * slopes).sum(dim=1, keepdim=True)
        squares = x.square() @ precision - 2 * x @ (centre * precision)
        squares += (centre.square() * precision).sum(dim=1, keepdim=True)
        sparse = np.stack([ngrams @ weights for weights in self._ngram_weights], axis=1)
        odds = (along * squares.clamp(min=1e-3).rsqrt()).sum(dim=0) + torch.from_numpy(sparse) + self._bias.T
        if not odds.isfinite().all():  # NaN is below every threshold, and would pass as clean
            raise ComputationFailed("The reader's responses to this text are not finite.")
        return odds

    def salience(self, segments: Sequence[Segment], states: Tensor) -> Tensor:
        """What each token's states and n-grams would add to the log-odds of a typical sentence."""
        slopes, centre = (self._weights / self._spread)[:, :-1].flatten(1), self._centre[:, :-1].flatten(1)
        by_state = (states.flatten(1) @ slopes.to(states).T).cpu() - (slopes * centre).sum(dim=1)
        rows, buckets, middles = hashed_ngrams([segment.text for segment in segments])
        owners = np.repeat(np.arange(len(segments)), [len(segment.tokens) for segment in segments])
        starts = np.array([start for segment in segments for start in segment.starts])
        line = 1 + max(len(segment.text) for segment in segments)
        tokens = np.searchsorted(owners * line + starts, rows * line + middles.clip(0, line - 1), "right") - 1
        by_ngram = np.stack(
            [np.bincount(tokens, one[buckets], len(states)) for one in self._ngram_weights], axis=1
        )
        return (by_state / math.sqrt(states.shape[-1])).add(torch.from_numpy(by_ngram), alpha=_NGRAM_SALIENCE)


def directions(views: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    """Standardise views, [..., V, D], and scale each to a length of 1."""
    return nn.functional.normalize((views - centre) / spread, dim=-1)
