"""Lay texts side by side in rows of one width, so that a pass has hardly any padding, and few shapes."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

_WIDTHS = (80, 96, 112, 128)  # tokens. Attention's cost grows with the width, and padding's shrinks.
_HIDDEN = -1e4  # is added to the attention between two texts, and leaves exactly none

_Shelves: TypeAlias = tuple[int, int, list[int]]
"""The count of rows, their width, and the texts' starts."""


@dataclass(frozen=True)
class Layout:
    """Where the T tokens of some texts lie, in B rows of W places."""

    places: Tensor  # [T], among the B * W
    positions: Tensor  # [B, W], each within its text
    owners: Tensor  # [B, W], each place's text, or -1 for padding

    @classmethod
    def of(cls, lengths: Sequence[int], shapes: Sequence[tuple[int, int]] = ()) -> Self:
        """It takes the first of `shapes`, as rows and width, that holds the texts, or else the tightest."""
        total, (rows, width, starts) = sum(lengths), _fitted(lengths, shapes) or _tightest(lengths)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        positions = np.arange(total) - (np.cumsum(lengths) - lengths)[owners]
        places, filled = np.array(starts)[owners] + positions, np.tile([[0], [-1]], rows * width)
        filled[:, places] = positions, owners
        return cls(torch.from_numpy(places), *torch.from_numpy(filled).view(2, rows, width))

    def mask(self, device: torch.device) -> Tensor:
        """What keeps the texts apart in attention, [B, 1, W, W]."""
        owners = self.owners.to(device)
        return (owners[:, None, :, None] != owners[:, None, None]) * _HIDDEN


def _fitted(lengths: Sequence[int], shapes: Sequence[tuple[int, int]]) -> _Shelves | None:
    for rows, width in shapes:
        if max(lengths) <= width and sum(lengths) <= rows * width:
            needed, _, starts = _shelved(lengths, width)
            if needed <= rows:
                return rows, width, starts
    return None


def _tightest(lengths: Sequence[int]) -> _Shelves:
    if (total := sum(lengths)) <= _WIDTHS[-1]:
        widths = [_rounded(total, 4 if total <= 32 else 8 if total <= 64 else 16)]
    else:
        widths = [one for one in _WIDTHS if one >= max(lengths)] or [_rounded(max(lengths), 32)]
    return min((_shelved(lengths, one) for one in widths), key=lambda its: its[0] * its[1])


def _shelved(lengths: Sequence[int], width: int) -> _Shelves:
    """Fill each row with the longest texts that fit."""
    left, starts, rows = sorted(range(len(lengths)), key=lengths.__getitem__), [0] * len(lengths), 0
    while left:
        used = 0
        while fitting := bisect_right(left, width - used, key=lengths.__getitem__):
            starts[text := left.pop(fitting - 1)] = rows * width + used
            used += lengths[text]
        rows += 1
    return rows, width, starts


def _rounded(count: int, step: int) -> int:
    return count + -count % step
