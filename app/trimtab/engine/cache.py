"""The keys and values of all running texts, and attention that reads them where they lie."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trimtab.model.model import Model

PAGE = 16
"""Slots are handed out in pages of this many. Page 0 belongs to nobody: padding writes there."""

Slots: TypeAlias = NDArray[np.int64]
Address: TypeAlias = tuple[Tensor, Tensor, Tensor]


class Cache:
    """For each block, `values` is [slots, heads, size] and `keys` is [slots / lanes, heads, size, lanes].

    `lanes` is a page for `InPlace`, which needs a page's keys side by side, and 1 for the GPU's kernel.
    """

    def __init__(self, model: Model, pages: int, lanes: int) -> None:
        blocks, heads, size = model.cache_shape
        self.lanes = lanes
        self._device = model.device
        keys, values = torch.empty(
            2, blocks, pages * PAGE, heads, size, device=model.device, dtype=model.dtype
        )
        self.keys = keys.view(blocks, -1, heads, size, self.lanes).unbind()
        self.values = values.unbind()
        self.tables = [(k.view(-1, self.lanes), v.view(-1, size)) for k, v in zip(keys, values, strict=True)]
        self._keys_by_slot = [block.permute(0, 3, 1, 2) for block in self.keys]

    def address(self, slots: Tensor) -> Address:
        slots = slots.to(self._device)
        return slots, slots // self.lanes, slots % self.lanes

    def write(self, block: int, address: Address, key: Tensor, value: Tensor) -> None:
        """Both are [T, heads, size]."""
        self._keys_by_slot[block].index_put_(address[1:], key)
        self.values[block].index_put_(address[:1], value)

    def read(self, block: int, address: Address) -> tuple[Tensor, Tensor]:
        """Copies of the keys and the values, each [*slots' shape, heads, size]."""
        return self._keys_by_slot[block][address[1:]], self.values[block][address[0]]


class InPlace:
    """Attention of Q single tokens over their texts' slots, for a CPU. No key or value is copied.

    `embedding_bag` adds up chosen rows of a table, each times a weight. With a page's keys as the rows and a
    query as the weights, that gives the page's scores. With values and their shares, it gives the output.
    """

    def __init__(self, cache: Cache, texts: Sequence[Slots], heads: int) -> None:
        """`texts` has the slots that each token sees. They are padded to the longest, K."""
        self._cache = cache
        _, cached_heads, size = cache.values[0].shape
        head = np.arange(heads)[:, None]
        cached_head = head // (heads // cached_heads)

        slots, lengths = np.concatenate(texts), np.array([len(text) for text in texts])
        starts, width = lengths.cumsum() - lengths, lengths.max()
        visible = (np.arange(width) < lengths[:, None])[:, None]  # [Q, 1, K]
        # Pad with the text's own first slot: a mask does not hide a NaN that a stranger left in another.
        seen = starts[:, None, None] + np.arange(width) * visible

        pages, lanes = np.divmod(slots, PAGE)
        turns = np.append(True, pages[1:] != pages[:-1])  # where a token turns to another page
        turns[starts] = True
        first_rows = (pages[turns] * cached_heads * size).astype(np.int32)
        self._readers = torch.from_numpy(np.repeat(np.arange(len(texts)), lengths)[turns])
        self._key_rows = _bags(first_rows[:, None, None], cached_head * size + np.arange(size))
        self._scores = torch.from_numpy(((turns.cumsum() - 1) * heads * PAGE + lanes)[seen] + head * PAGE)
        self._mask = torch.from_numpy(np.where(visible, 0, -np.inf)).to(cache.values[0].dtype)
        self._value_rows = _bags(slots[seen] * cached_heads, cached_head)

    def __call__(self, block: int, query: Tensor, _key: Tensor, _value: Tensor, scale: float) -> Tensor:
        """[Q, heads, size] -> [Q, heads, size]. The new keys and values are in the cache already."""
        keys, values = self._cache.tables[block]
        scores = _weighted_sums(keys, self._key_rows, query.index_select(0, self._readers))
        shares = self._mask.add(scores.take(self._scores), alpha=scale).softmax(dim=2)  # [Q, heads, K]
        return _weighted_sums(values, self._value_rows, shares).view_as(query)


def _bags(first: NDArray[np.integer], further: NDArray[np.integer]) -> tuple[Tensor, Tensor]:
    """The rows `first + further` in one line, and where each run of their last axis starts or ends."""
    rows = np.add(first, further, dtype=np.int32)
    offsets = torch.arange(0, rows.size + 1, rows.shape[-1], dtype=torch.int32)
    return torch.from_numpy(rows.ravel()), offsets


def _weighted_sums(table: Tensor, bags: tuple[Tensor, Tensor], weights: Tensor) -> Tensor:
    return torch.embedding_bag(table, *bags, per_sample_weights=weights.view(-1), include_last_offset=True)[0]
