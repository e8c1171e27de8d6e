"""Lay texts side by side in rows of one width, so that a pass has hardly any padding, and few shapes."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

_WIDTHS = (80, 96, 112, 128)  # tokens. Attention's cost grows with the width, and padding's shrinks.
_HIDDEN = -1e4  # is added to the attention between two texts, and leaves exactly none


@dataclass(frozen=True)
class Layout:
    """Where the T tokens of some texts lie, in B rows of W places."""

    places: Tensor  # [T], among the B * W
    positions: Tensor  # [B, W], each within its text
    owners: Tensor  # [B, W], each place's text, or -1 for padding

    @classmethod
    def of(cls, lengths: Sequence[int], width: int | None = None) -> Self:
        if (total := sum(lengths)) <= _WIDTHS[-1]:
            widths = [_rounded(total, 4 if total <= 32 else 8 if total <= 64 else 16)]
        else:
            widths = [one for one in _WIDTHS if one >= max(lengths)] or [_rounded(max(lengths), 32)]
        tried = (_shelved(lengths, one) for one in ([width] if width else widths))
        rows, width, starts = min(tried, key=lambda its: its[0] * its[1])
        owners = np.repeat(np.arange(len(lengths)), lengths)
        positions = np.arange(total) - (np.cumsum(lengths) - lengths)[owners]
        places, filled = np.array(starts)[owners] + positions, np.tile([[0], [-1]], rows * width)
        filled[:, places] = positions, owners
        return cls(torch.from_numpy(places), *torch.from_numpy(filled).view(2, rows, width))

    @property
    def mask(self) -> Tensor:
        """What keeps the texts apart in attention, [B, 1, W, W]."""
        return (self.owners[:, None, :, None] != self.owners[:, None, None]) * _HIDDEN


def _shelved(lengths: Sequence[int], width: int) -> tuple[int, int, list[int]]:
    """Fill each row with the longest texts that fit. Give their count, the width and the texts' starts."""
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
