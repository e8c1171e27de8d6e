"""A *view* is a summary of a passage's states, and a *head* is a linear function of some views."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn


def views(of_segments: Sequence[Tensor]) -> Tensor:
    """Pool the reader's states of S segments: [tokens, depths, D] each -> [S, depths + 1, D].

    They are the mean at each depth, which shows tone and topic, and the maximum at the last, which shows one
    word.
    """
    edges = accumulate(map(len, of_segments), initial=0)
    return window_views(torch.cat(list(of_segments)), list(pairwise(edges)))


def window_views(states: Tensor, ranges: Sequence[tuple[int, int]]) -> Tensor:
    """The `views` of W ranges of tokens, which may overlap: [T, depths, D] -> [W, depths + 1, D]."""
    first, stop = np.array(ranges).T
    starts = (sizes := stop - first).cumsum() - sizes
    tokens = torch.from_numpy(np.arange(sizes.sum()) + np.repeat(first - starts, sizes)).to(states.device)
    means = nn.functional.embedding_bag(tokens, states.flatten(1), torch.from_numpy(starts).to(states.device))
    highest = torch.stack([states[:, -1][first:stop].amax(dim=0) for first, stop in ranges])
    return torch.cat([means, highest], dim=1).view(len(ranges), -1, states.shape[-1])


def directions(views: Tensor, centre: Tensor | float, spread: Tensor | float) -> Tensor:
    """Standardise views, [..., V, D], and scale each to a length of 1."""
    return nn.functional.normalize((views - centre) / spread, dim=-1)


@dataclass(frozen=True)
class Head:
    """Weights for the `directions` of V views. All three are [V, D]."""

    centre: Tensor
    spread: Tensor
    weights: Tensor


class Heads:
    """C heads, which weigh their `directions` by products of matrices, and never build them."""

    def __init__(self, members: Sequence[Head]) -> None:
        centre, spread, weights = (
            torch.stack([getattr(one, name) for one in members], dim=2)
            for name in ("centre", "spread", "weights")
        )
        slopes, self._precision = weights / spread, spread**-2
        self._linear = torch.cat([slopes, -2 * centre * self._precision], dim=2)  # [V, D, 2 * C]
        self._constant = torch.cat([-centre * slopes, centre**2 * self._precision], dim=2).sum(
            dim=1, keepdim=True
        )

    def __call__(self, views: Tensor) -> Tensor:
        """[P, V, D] -> [P, C]"""
        x = views.transpose(0, 1).float()
        along, squares = torch.baddbmm(self._constant, x, self._linear).chunk(2, dim=2)
        return (along * squares.baddbmm(x.square(), self._precision).clamp(min=1e-3).rsqrt()).sum(dim=0)
