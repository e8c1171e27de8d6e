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
from trimtab.detection.heads import Head, Heads, window_views
from trimtab.detection.kinds.learned.features import (
    BUCKETS,
    hashed_ngrams,
    merged_ngrams,
    merged_views,
    ngrams,
    unit_rows,
)
from trimtab.detection.screen import BAR
from trimtab.detection.states import Encoder, ReaderStates, States, read_together
from trimtab.detection.text.passages import WINDOW_HANDICAP, Passages, phrases, windows
from trimtab.detection.text.segments import Segment
from trimtab.engine.reader import Reader
from trimtab.errors import ComputationFailed
from trimtab.model.info import EncoderInfo

_NGRAM_SALIENCE = 0.2  # a word has many n-grams, which would otherwise drown its states
_STIRRED = -2.0  # the log-odds of some label
_MOST_PHRASES = 3
_READ_ALONE = 1.0  # log-odds of a window's handicap that a phrase is spared, since its score is a truer one
_PHRASE_BAR = BAR - 2
_PARDONED = -30.0


@dataclass(frozen=True)
class Detector:
    """A linear function of a passage's V views and its n-grams, and its addends: calibrated log-odds."""

    head: Head
    ngram_weights: Tensor  # [BUCKETS]
    bias: Tensor  # [1]
    addends: Sequence[Addend] = ()
    pardons_quotes: bool = False
    """Whether it passes a quotation that the text objects to."""

    @classmethod
    def blank(cls, reader: EncoderInfo, addends: Sequence[Addend]) -> Self:
        """One that is the sum of its addends alone."""
        zeros = torch.zeros(len(reader.depths) + 1, reader.width)
        return cls(Head(zeros, zeros + 1, zeros), torch.zeros(BUCKETS), torch.zeros(1), addends)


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
        self._borrowers = defaultdict[Classifying, dict[int, bool]](dict)  # whether each column is screened
        for column, one in enumerate(members):
            for addend in one.addends if one.head.weights.any() else ():
                if isinstance(addend.source, Classifying):
                    self._borrowers[addend.source][column] = bool(addend.screen)
        self._pardons = torch.tensor([one.pardons_quotes for one in members])
        self._ngram_weights = [one.ngram_weights.numpy() for one in members]
        self._heads, self._bias = (
            Heads([one.head for one in members]),
            torch.cat([one.bias for one in members]),
        )
        self._slopes = torch.stack([(one.head.weights / one.head.spread)[:-1].flatten() for one in members])
        self._typical = (self._slopes * torch.stack([one.head.centre[:-1].flatten() for one in members])).sum(
            dim=1
        )

    def __len__(self) -> int:
        return len(self._bias)

    def gists(self, segments: Sequence[Segment], states: Sequence[States]) -> list[Gist]:
        each = [[(0, len(one.tokens)), *windows(len(one.tokens))] for one in segments]
        pooled, odds = self._of_ranges(segments, states, each)
        sizes = torch.tensor(list(map(len, each)))
        whole = odds[firsts := sizes.cumsum(0) - sizes]
        highest = torch.segment_reduce(odds.index_fill(0, firsts, -torch.inf), "max", lengths=sizes)
        added, guessed = self._added.odds(segments, states, whole.maximum(highest - WINDOW_HANDICAP))
        highest = (highest + added).maximum(
            self._alone(segments, states, added.masked_fill(guessed, -torch.inf)) + _READ_ALONE
        )
        return list(map(Gist, pooled[firsts].half(), added, highest))

    def _of_ranges(
        self, segments: Sequence[Segment], states: Sequence[States], each: Sequence[Sequence[tuple[int, int]]]
    ) -> tuple[Tensor, Tensor]:
        """The views of some ranges of each segment's tokens, and their log-odds without the addends."""
        starts = accumulate((len(one.tokens) for one in segments), initial=0)
        ranges = [
            (at + first, at + stop) for its, at in zip(each, starts, strict=False) for first, stop in its
        ]
        texts = [one.spelled(*window) for one, its in zip(segments, each, strict=True) for window in its]
        pooled = window_views(torch.cat([one[self._reader] for one in states]), ranges).cpu()
        return pooled, self.odds(pooled, unit_rows(ngrams(texts)))

    def _alone(self, segments: Sequence[Segment], states: Sequence[States], added: Tensor) -> Tensor:
        """The highest log-odds of each segment's likeliest phrases, when those are read alone: [S, C].

        A classifier has no states for a window, and friendly words around an insult calm it. So a detector
        that builds on one looks again at a long segment which has stirred it. A screened one
        looks only at phrases that pass the bar with what was `added` for the whole.
        """
        highest, chosen = torch.full_like(added, -torch.inf), list[tuple[int, int, Segment]]()
        for at, (segment, its) in enumerate(zip(segments, states, strict=True)):
            stirred = [one for one in self._borrowers if one in its and its[one].odds.max() > _STIRRED]
            if stirred and (ranges := phrases(segment)):
                best, places = self._of_ranges([segment], [its], [ranges])[1].topk(_MOST_PHRASES, dim=0)
                for column, screened in (pair for one in stirred for pair in self._borrowers[one].items()):
                    likely = places[:, column]
                    if screened:
                        likely = likely[best[:, column] + added[at, column] > _PHRASE_BAR]
                    chosen += [(at, column, segment.cut(*ranges[one])) for one in likely.tolist()]
        if distinct := list({one.key: one for *_, one in chosen}.values()):
            again = read_together([(one, self.encoders) for one in distinct])
            _, odds = self._of_ranges(distinct, again, [[(0, len(one.tokens))] for one in distinct])
            odds += self._added.odds(distinct, again, odds)[0]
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
        """[P, V, D] -> [P, C]"""
        sparse = np.stack([ngrams @ weights for weights in self._ngram_weights], axis=1)
        odds = self._heads(views) + torch.from_numpy(sparse) + self._bias
        if not odds.isfinite().all():  # NaN is below every threshold, and would pass as clean
            raise ComputationFailed("The reader's responses to this text are not finite.")
        return odds

    def salience(self, segments: Sequence[Segment], states: Sequence[States]) -> Tensor:
        """What each token's states and n-grams would add to the log-odds of a typical sentence."""
        read = torch.cat([one[self._reader] for one in states])
        by_state = (read.flatten(1) @ self._slopes.to(read).T).cpu() - self._typical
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
