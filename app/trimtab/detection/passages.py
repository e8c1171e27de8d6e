"""Passages, which are what a detector scores: runs of neighbouring segments, with their features merged.

A tone shows best in a few sentences together, and one abusive sentence among calm ones shows best alone. So
every run of up to five segments is scored, and `pool` makes the text's score from theirs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

MOST_SEGMENTS = 5
_MOST_TOKENS = 96
_CHUNK = 256
_SHARPNESS = 1.75
_WHOLE, _BLUNT = 6, 0.75
_SHORT, _LONG = 48, 112  # tokens


@dataclass(frozen=True)
class Passages:
    """P passages of N texts, in the order of the texts, among the S segments of all of them."""

    first: Tensor  # [P], the index of the first segment
    sizes: Tensor  # [P], in segments
    counts: Tensor  # [N], of passages
    segment_lengths: Tensor  # [S], in tokens

    @classmethod
    def every(cls, lengths: Tensor, counts: Tensor) -> Self:
        """All passages of texts that have `counts` segments, [N], of these `lengths`, [S]."""
        owners = torch.repeat_interleave(counts)
        first, sizes = torch.arange(len(lengths))[:, None], torch.arange(1, MOST_SEGMENTS + 1)
        ends, before = first + sizes, torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        tokens = before[ends.clamp(max=len(lengths))] - before[first]
        first, extra = (
            ((ends <= counts.cumsum(0)[owners, None]) & ((tokens <= _MOST_TOKENS) | (sizes == 1))).nonzero().T
        )
        return cls(first, extra + 1, owners[first].bincount(minlength=len(counts)), lengths)

    def tiling(self) -> Self:
        """Only the longest that cover each text once, from its start. A short text is then one passage."""
        longest = dict(zip(self.first.tolist(), range(len(self.first)), strict=True))
        sizes, chosen, start = self.sizes.tolist(), [], 0
        while start in longest:
            chosen.append(longest[start])
            start += sizes[longest[start]]
        counts = torch.repeat_interleave(self.counts)[chosen].bincount(minlength=len(self.counts))
        return type(self)(self.first[chosen], self.sizes[chosen], counts, self.segment_lengths)

    def reaching(self, segment: int) -> Self:
        """Of one text's passages, those that end with this segment or a later one."""
        chosen = self.stop > segment
        return type(self)(self.first[chosen], self.sizes[chosen], chosen.sum()[None], self.segment_lengths)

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

    def views(self, of_segments: Tensor) -> Iterator[Tensor]:
        """Merge segments' views, [S, V, D], into the passages', in float32 and a few hundred at a time."""
        members, lengths = self.members
        for its, weights in zip(
            members.split(_CHUNK), (lengths / self.lengths[:, None]).split(_CHUNK), strict=True
        ):
            parts = of_segments[its].float()
            means = (weights[:, None] @ parts[:, :, :-1].flatten(2)).unflatten(2, (-1, parts.shape[-1]))[:, 0]
            yield torch.cat([means, parts[:, :, -1:].amax(dim=1)], dim=1)

    def ngrams(self, of_segments: csr_array) -> Iterator[csr_array]:
        """Merge segments' n-grams, [S, G], into the passages', in rows of length 1 and in the same chunks."""
        for its in self.members[0].split(_CHUNK):
            columns = its.flatten().int().numpy()
            starts = np.arange(0, len(columns) + 1, MOST_SEGMENTS, dtype=np.int32)
            choosing = csr_array(
                (np.ones(len(columns), np.float32), columns, starts), (len(its), of_segments.shape[0])
            )
            merged = choosing @ of_segments
            found = np.diff(merged.indptr)
            merged.data = np.repeat(np.maximum(found, 1).astype(np.float32) ** -0.5, found)
            yield merged

    def weigh(self, odds: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
        """Each text's mean of its passages' log-odds, [P, C] -> [N, C], under the softmax of `attention`.

        Return it with each passage's share, [P, C].
        """
        highest = torch.segment_reduce(attention, "max", lengths=self.counts)
        weights = (attention - highest.repeat_interleave(self.counts, dim=0)).exp()
        shares = weights / self._total(weights).repeat_interleave(self.counts, dim=0)
        return self._total(shares * odds), shares

    def pool(self, odds: Tensor) -> Tensor:
        """Each text's log-odds, [P, C] -> [N, C].

        They are a mean of its passages', and so never pass the highest. A short text is judged mostly as a
        whole. In a long one, a high passage outweighs many low ones. A long text also has more chances of a
        passage that is only a little high, so a result that stays below even odds is drawn to the plain mean.
        """
        tokens = self._total((self.segment_lengths[self.first] * (self.sizes == 1)).float())[:, None]
        long = ((tokens - _SHORT) / (_LONG - _SHORT)).clamp(0, 1)
        its, size = long.repeat_interleave(self.counts, dim=0), self.lengths.log()[:, None]
        sharp, _ = self.weigh(odds, torch.lerp(_WHOLE * size + _BLUNT * odds, _SHARPNESS * odds, its))
        plain, _ = self.weigh(odds, size)
        return sharp.lerp(plain, long * (-sharp).clamp(0, 1))

    def highest(self, odds: Tensor) -> Tensor:
        """For each segment, the highest log-odds of the passages that it is in: [P, C] -> [S, C]."""
        members = self.members[0].flatten()[:, None].expand(-1, odds.shape[1])
        lowest = odds.new_full((len(self.segment_lengths), odds.shape[1]), -torch.inf)
        return lowest.scatter_reduce(0, members, odds.repeat_interleave(MOST_SEGMENTS, dim=0), "amax")

    def _total(self, values: Tensor) -> Tensor:
        return torch.segment_reduce(values, "sum", lengths=self.counts)
