"""Attention that reads the KV cache in place. Copying the keys takes as long as the matrix products."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trimtab.engine.attention import PAGE, Address, Attention, Group, KVCache, line_index
from trimtab.engine.cpu.huge_pages import in_huge_pages
from trimtab.engine.cpu.private_ops import Bags, weighted_sums
from trimtab.engine.reader import Slots
from trimtab.model.info import ModelInfo

_FEW_TOKENS = 16  # for a longer row a copy of the keys is worth its cost, since all its tokens read it


class PagedKVCache(KVCache):
    """A KV cache that stores its keys as [pages, heads, size, PAGE], the layout that `InPlace` needs."""

    def __init__(self, model: ModelInfo, slots: int, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, slots, device, dtype)
        _, heads, size = model.cache_shape
        self.tables = [
            (k.view(-1, PAGE), v.view(-1, size)) for k, v in zip(self.keys, self.values, strict=True)
        ]
        self.keys = tuple(block.view(-1, heads, size, PAGE).permute(0, 3, 1, 2) for block in self.keys)

    @staticmethod
    def _allocate(shape: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
        return in_huge_pages(prod(shape) * dtype.itemsize).view(dtype).view(shape)

    def address(self, slots: Tensor) -> Address:
        return slots, slots // PAGE, slots % PAGE

    def write(self, block: int, address: Address, key: Tensor, value: Tensor) -> None:
        self.keys[block].index_put_(address[1:], key)
        self.values[block].index_put_(address[:1], value)

    def read(self, block: int, address: Address) -> tuple[Tensor, Tensor]:
        return self.keys[block][address[1:]], self.values[block][address[0]]


class PagedAttention(Attention):
    """Attention in which the tokens of short rows read a `PagedKVCache` in place. Other rows are plain."""

    def _group(self, texts: Mapping[range, Slots]) -> list[Group]:
        assert isinstance(self._cache, PagedKVCache)
        singles: dict[int, dict[int, Slots]] = defaultdict(dict)  # by their length, to bound the padding
        others = {}
        for places, keys in texts.items():
            if len(places) <= _FEW_TOKENS:
                seen = enumerate(places, len(keys) - len(places) + 1)
                singles[(len(keys) // 128).bit_length()].update((at, keys[:count]) for count, at in seen)
            else:
                others[places] = keys
        groups: list[Group] = [
            (line_index(list(its), self._device), InPlace(self._cache, list(its.values()), self._model.heads))
            for its in singles.values()
        ]
        return groups + super()._group(others)


class InPlace:
    """Attention of Q single tokens over their texts' slots. No key or value is copied.

    `embedding_bag` adds up chosen rows of a table, each times a weight. With a page's keys as the rows and a
    query as the weights, that gives the page's scores. With values and the softmax, it gives the output.
    """

    def __init__(self, cache: PagedKVCache, texts: Sequence[Slots], heads: int) -> None:
        """Build the indexes.

        `texts` has the slots that each token sees, which are padded to the longest, K.
        """
        self._cache = cache
        _, cached_heads, size = cache.values[0].shape
        head = np.arange(heads)[:, None]
        cached_head = head // (heads // cached_heads)

        slots, lengths = np.concatenate(texts), np.array([len(text) for text in texts])
        starts, width = lengths.cumsum() - lengths, lengths.max()
        visible = (np.arange(width) < lengths[:, None])[:, None]  # [Q, 1, K]
        # Pad with the text's own first slot: a mask would not hide a NaN that another request left.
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
        """Attend: [Q, heads, size] -> [Q, heads, size]. The new keys and values must already be cached."""
        keys, values = self._cache.tables[block]
        scores = weighted_sums(keys, self._key_rows, query.index_select(0, self._readers).view(-1))
        shares = self._mask.add(scores.take(self._scores), alpha=scale).softmax(dim=2)  # [Q, heads, K]
        return weighted_sums(values, self._value_rows, shares.view(-1)).view_as(query)


def _bags(first: NDArray[np.integer], further: NDArray[np.integer]) -> Bags:
    """Build `Bags` from the table rows `first + further`, with one bag for each run along the last axis."""
    rows = np.add(first, further, dtype=np.int32)
    offsets = torch.arange(0, rows.size + 1, rows.shape[-1], dtype=torch.int32)
    return torch.from_numpy(rows.ravel()), offsets
