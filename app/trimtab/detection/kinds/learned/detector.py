"""A concept's detector: from a passage's features to the log-odds that it shows the concept."""

import math
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from trimtab.detection.addends import Added, Addend, Classifying
from trimtab.detection.kinds.learned.features import (
    BUCKETS,
    hashed_ngrams,
    merged_ngrams,
    merged_views,
    ngrams,
    unit_rows,
    views,
    window_views,
)
from trimtab.detection.states import Encoder, ReaderStates, States, read_together
from trimtab.detection.text.passages import Passages, phrases, windows
from trimtab.detection.text.segments import Segment
from trimtab.engine.reader import Reader
from trimtab.errors import ComputationFailed
from trimtab.model.info import EncoderInfo

_NGRAM_SALIENCE = 0.2  # a word has many n-grams, which would otherwise drown its states
_STIRRED = -2.0  # the log-odds of some label
_MOST_PHRASES = 3
_READ_ALONE = 1.0  # log-odds of a window's handicap that a phrase is spared, since its score is a truer one
_PARDONED = -30.0


@dataclass(frozen=True)
class Detector:
    """A linear function of a passage's V views and its n-grams, and its addends: calibrated log-odds."""

    centre: Tensor  # [V, D]. A view is standardised by these two, and then scaled to a length of 1.
    spread: Tensor  # [V, D]
    weights: Tensor  # [V, D]
    ngram_weights: Tensor  # [BUCKETS]
    bias: Tensor  # [1]
    addends: Sequence[Addend] = ()
    pardons_quotes: bool = False
    """Whether it passes a quotation that the text objects to."""

    @classmethod
    def blank(cls, reader: EncoderInfo, addends: Sequence[Addend]) -> Self:
        """One that is the sum of its addends alone."""
        zeros = torch.zeros(len(reader.depths) + 1, reader.width)
        return cls(zeros, zeros + 1, zeros, torch.zeros(BUCKETS), torch.zeros(1), addends)


@dataclass(frozen=True)
class Gist:
    """What C detectors keep of a segment's states, on the CPU."""

    views: Tensor  # [V, D], in half precision
    added: Tensor  # [C]
    of_windows: Tensor  # [C], the highest log-odds of its windows, or minus infinity if it has none


class Stacked:
    """The `Detectors` of C learned concepts, stacked so that one product serves them all."""

    def __init__(self, reader: Reader, members: Sequence[Detector]) -> None:
        self._reader, self._added = ReaderStates(reader), Added([one.addends for one in members])
        self.encoders: Set[Encoder] = {self._reader, *self._added.encoders}
        self._borrowers = defaultdict[Classifying, list[int]](list)
        for column, one in enumerate(members):
            for addend in one.addends if one.weights.any() else ():
                if isinstance(addend.source, Classifying):
                    self._borrowers[addend.source].append(column)
        self._pardons = torch.tensor([one.pardons_quotes for one in members])
        self._ngram_weights = [one.ngram_weights.numpy() for one in members]
        self._centre, self._spread, self._weights, self._bias = (
            torch.stack([getattr(one, name) for one in members])
            for name in ("centre", "spread", "weights", "bias")
        )

    def __len__(self) -> int:
        return len(self._bias)

    def gists(self, segments: Sequence[Segment], states: Sequence[States]) -> list[Gist]:
        read, added = [one[self._reader] for one in states], self._added.gists(segments, states)
        lengths = [len(segment.tokens) for segment in segments]
        each = list(map(windows, lengths))
        highest = torch.full((len(segments), len(self)), -torch.inf)
        if any(each):
            starts = accumulate(lengths, initial=0)
            ranges = [
                (at + first, at + stop) for its, at in zip(each, starts, strict=False) for first, stop in its
            ]
            texts = [one.spelled(*window) for one, its in zip(segments, each, strict=True) for window in its]
            odds = self.odds(window_views(torch.cat(read), ranges).cpu(), unit_rows(ngrams(texts)))
            highest = torch.segment_reduce(odds, "max", lengths=torch.tensor(list(map(len, each))))
        highest = (highest + torch.stack(list(added))).maximum(self._alone(segments, states) + _READ_ALONE)
        return list(map(Gist, views(read).half().cpu(), added, highest))

    def _alone(self, segments: Sequence[Segment], states: Sequence[States]) -> Tensor:
        """The highest log-odds of each segment's likeliest phrases, when those are read alone: [S, C].

        A classifier has no states for a window, and friendly words around an insult calm it. So a detector
        that builds on one looks again at a long segment which has stirred it.
        """
        highest, chosen = torch.full((len(segments), len(self)), -torch.inf), list[tuple[int, int, Segment]]()
        for at, (segment, its) in enumerate(zip(segments, states, strict=True)):
            stirred = {source for source in self._borrowers if its[source].odds.max() > _STIRRED}
            if stirred and (ranges := phrases(segment)):
                texts = [segment.spelled(*one) for one in ranges]
                odds = self.odds(window_views(its[self._reader], ranges).cpu(), unit_rows(ngrams(texts)))
                for column in (column for source in stirred for column in self._borrowers[source]):
                    best = odds[:, column].topk(_MOST_PHRASES).indices.tolist()
                    chosen += [(at, column, segment.cut(*ranges[one])) for one in best]
        if distinct := list({one.key: one for *_, one in chosen}.values()):
            again = read_together([(one, self.encoders) for one in distinct])
            pooled, texts = views([one[self._reader] for one in again]).cpu(), [one.text for one in distinct]
            odds = self.odds(pooled, unit_rows(ngrams(texts))) + torch.stack(
                [*self._added.gists(distinct, again)]
            )
            by_key = dict(zip((one.key for one in distinct), odds, strict=True))
            for at, column, one in chosen:
                highest[at, column] = max(highest[at, column], by_key[one.key][column])
        return highest

    def score(self, passages: Passages, segments: Sequence[Segment], gists: Sequence[Gist]) -> Tensor:
        pooled, texts = torch.stack([one.views for one in gists]), [one.text for one in segments]
        added, of_windows = (
            torch.stack([one.added for one in gists]),
            torch.stack([one.of_windows for one in gists]),
        )
        odds = torch.cat(
            list(map(self.odds, merged_views(passages, pooled), merged_ngrams(passages, ngrams(texts))))
        )
        counted = passages.counted(odds + passages.mean(added), of_windows)
        rebuked = torch.tensor([one.part.rebuked for one in segments])[passages.members[0]].any(dim=1)
        return counted.masked_fill(rebuked[:, None] & self._pardons, _PARDONED)

    def odds(self, views: Tensor, ngrams: csr_array) -> Tensor:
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

    def salience(self, segments: Sequence[Segment], states: Sequence[States]) -> Tensor:
        """What each token's states and n-grams would add to the log-odds of a typical sentence."""
        read = torch.cat([one[self._reader] for one in states])
        slopes, centre = (self._weights / self._spread)[:, :-1].flatten(1), self._centre[:, :-1].flatten(1)
        by_state = (read.flatten(1) @ slopes.to(read).T).cpu() - (slopes * centre).sum(dim=1)
        rows, buckets, middles = hashed_ngrams([segment.text for segment in segments])
        owners = np.repeat(np.arange(len(segments)), [len(segment.tokens) for segment in segments])
        starts = np.array([start for segment in segments for start in segment.starts])
        line = 1 + max(len(segment.text) for segment in segments)
        tokens = np.searchsorted(owners * line + starts, rows * line + middles.clip(0, line - 1), "right") - 1
        by_ngram = np.stack(
            [np.bincount(tokens, one[buckets], len(read)) for one in self._ngram_weights], axis=1
        )
        return (by_state / math.sqrt(read.shape[-1]) + self._added.salience(segments, states)).add(
            torch.from_numpy(by_ngram), alpha=_NGRAM_SALIENCE
        )
