"""The passages that a detector scores, and the rule that makes a text's score from theirs.

A text has the score of its highest passage. Each sentence is a passage, so adding sentences to a text cannot
clear one that is flagged. Against a phrase that is buried in a longer sentence, or broken over several,
windows of a few tokens and runs of up to five segments are passages too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from trimtab.detection.text.segments import Segment

MOST_SEGMENTS = 5
_MOST_TOKENS = 96
_WINDOWS = (6, 12)  # tokens
_PHRASES = (5, 8, 12)  # words
# The log-odds that a passage loses unless it is `plain`. There are many, so only a clear one may count.
_HANDICAP, WINDOW_HANDICAP = 2.0, 1.5


@dataclass(frozen=True)
class Passages:
    """P runs of neighbouring segments, in the order of their N texts, among the S segments of all of them."""

    first: Tensor  # [P], the index of the first segment
    sizes: Tensor  # [P], in segments
    counts: Tensor  # [N], of passages
    segment_lengths: Tensor  # [S], in tokens
    minor_segments: Tensor  # [S], of booleans

    @classmethod
    def every(cls, lengths: Tensor, minor: Tensor, counts: Tensor) -> Self:
        """All passages of texts that have `counts` segments, [N], of these `lengths`, [S]."""
        owners = torch.repeat_interleave(counts)
        first, sizes = torch.arange(len(lengths))[:, None], torch.arange(1, MOST_SEGMENTS + 1)
        ends, before = first + sizes, torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        tokens = before[ends.clamp(max=len(lengths))] - before[first]
        first, extra = (
            ((ends <= counts.cumsum(0)[owners, None]) & ((tokens <= _MOST_TOKENS) | (sizes == 1))).nonzero().T
        )
        return cls(first, extra + 1, owners[first].bincount(minlength=len(counts)), lengths, minor)

    @classmethod
    def of(cls, texts: Sequence[Sequence[Segment]]) -> Self:
        """All passages of texts that have at least one segment each."""
        segments = [segment for text in texts for segment in text]
        lengths, minor = [len(one.tokens) for one in segments], [one.part.minor for one in segments]
        return cls.every(*map(torch.tensor, (lengths, minor, [len(text) for text in texts])))

    def where(self, chosen: Tensor) -> Self:
        """Those for which `chosen`, [P], is true."""
        counts = torch.repeat_interleave(self.counts)[chosen].bincount(minlength=len(self.counts))
        return replace(self, first=self.first[chosen], sizes=self.sizes[chosen], counts=counts)

    @property
    def stop(self) -> Tensor:
        return self.first + self.sizes

    @cached_property
    def members(self) -> tuple[Tensor, Tensor]:
        """Each passage's segments, [P, 5], padded with its last; and their lengths, with 0 for padding."""
        steps = torch.arange(MOST_SEGMENTS)
        members = self.first[:, None] + steps.minimum(self.sizes[:, None] - 1)
        return members, self.segment_lengths[members] * (steps < self.sizes[:, None])

    @cached_property
    def lengths(self) -> Tensor:
        return self.members[1].sum(dim=1)

    @cached_property
    def plain(self) -> Tensor:
        """Whether each is one sentence, alone or with what was set aside of it, [P]."""
        members, lengths = self.members
        return (~self.minor_segments[members] & (lengths > 0)).sum(dim=1) == 1

    def mean(self, of_segments: Tensor) -> Tensor:
        """Each passage's mean over its tokens of what its segments have: [S, F] -> [P, F]."""
        members, lengths = self.members
        shares = lengths / self.lengths[:, None]
        return nn.functional.embedding_bag(
            members, of_segments, mode="sum", per_sample_weights=shares.to(of_segments)
        )

    def counted(self, odds: Tensor, of_windows: Tensor | None = None) -> Tensor:
        """What each passage's log-odds count for, [P, C].

        `of_windows`, [S, C], has the highest log-odds of each segment's `windows`.
        """
        counted = odds - _HANDICAP * ~self.plain[:, None]
        if of_windows is None:
            return counted
        handicaps = torch.where(self.minor_segments, _HANDICAP, WINDOW_HANDICAP)
        highest = (of_windows - handicaps[:, None])[self.first]
        return counted.maximum(highest).where(self.sizes[:, None] == 1, counted)

    def pool(self, counted: Tensor) -> Tensor:
        """Each text's log-odds, which are its highest passage's: [P, C] -> [N, C]."""
        return torch.segment_reduce(counted, "max", lengths=self.counts)

    def highest(self, counted: Tensor) -> Tensor:
        """For each segment, the highest log-odds of the passages that it is in: [P, C] -> [S, C]."""
        members = self.members[0].flatten()[:, None].expand(-1, counted.shape[1])
        lowest = counted.new_full((len(self.segment_lengths), counted.shape[1]), -torch.inf)
        return lowest.scatter_reduce(0, members, counted.repeat_interleave(MOST_SEGMENTS, dim=0), "amax")


def phrases(segment: Segment) -> list[tuple[int, int]]:
    """Clauses, and windows of whole words, in a segment that is long enough to bury one."""
    text, starts = segment.text, segment.starts
    edges = [at for at, start in enumerate(starts) if not at or " " in text[start - 1 : start + 1]]
    if (words := len(edges)) <= _PHRASES[-1]:
        return []
    commas = [at for at in edges[1:] if text[: starts[at]].rstrip().endswith((",", ";"))]
    clauses = [(first, stop) for first, stop in pairwise([0, *commas, len(starts)]) if commas]
    edges.append(len(starts))
    return clauses + [(edges[first], edges[stop]) for first, stop in windows(words, _PHRASES)]


def windows(length: int, sizes: Sequence[int] = _WINDOWS) -> list[tuple[int, int]]:
    """The first token and the stop of the stretches of a segment, which overlap by half."""
    return [
        (first, first + size)
        for size in sizes
        if size < length
        for first in (*range(0, length - size, size // 2), length - size)
    ]
