"""The KV cache, and attention for rows that are packed into one line of tokens."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from trimtab.engine.inspector import Row, Slots
from trimtab.model.info import ModelInfo

PAGE = 32
"""The number of slots in a page, the unit of allocation. Page 0 belongs to nobody: padding writes there."""

Address: TypeAlias = tuple[Tensor, ...]
"""Some slots, in the form that a cache's `read` and `write` take."""
Attend: TypeAlias = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]
"""An attention function of a block's number, its queries, keys and values [T, heads, size], and the scale."""
Group: TypeAlias = tuple[slice | Tensor, Attend]
"""The indexes of some of a pass's packed tokens, and the function that attends for them in one call."""


def pages_needed(max_batch: int, cache_tokens: int, causal: bool = True) -> int:
    """How many pages the KV cache needs in order to hold `cache_tokens` tokens.

    That includes the padding's page and, for each place in the batch, the partly filled last page of a
    choice. An encoder-decoder may also hold those of two prompts.
    """
    return 1 + cache_tokens // PAGE + (1 if causal else 3) * max_batch


class KVCache:
    """The keys and values of all running texts, as `states`: [2, blocks, pages, PAGE, heads, size].

    With `heads_first`, each head's part of a page lies together in memory.
    """

    def __init__(
        self, model: ModelInfo, pages: int, device: torch.device, dtype: torch.dtype, heads_first: bool
    ) -> None:
        blocks, heads, size = model.cache_shape
        within = (heads, PAGE) if heads_first else (PAGE, heads)
        stored = torch.empty(2, blocks, pages, *within, size, device=device, dtype=dtype)
        self.states = stored.transpose(3, 4) if heads_first else stored
        self.slots = pages * PAGE
        self.keys, self.values = (one.unbind() for one in self.states)

    def address(self, slots: Tensor) -> Address:
        slots = slots.to(self.states.device)
        return slots // PAGE, slots % PAGE

    def write(self, block: int, address: Address, key: Tensor, value: Tensor) -> None:
        """Store a key and a value in each slot. Both are [T, heads, size]."""
        self.keys[block].index_put_(address, key)
        self.values[block].index_put_(address, value)

    def read(self, block: int, address: Address) -> tuple[Tensor, Tensor]:
        """Copies of the keys and the values, each [*slots' shape, heads, size]."""
        return self.keys[block][address], self.values[block][address]

    def copy(self, source: Slots, target: Slots) -> None:
        (from_page, read), (to_page, written) = (
            self.address(torch.from_numpy(one)) for one in (source, target)
        )
        self.states[:, :, to_page, written] = self.states[:, :, from_page, read]


class Attention:
    """The attention of one forward pass, which keeps the packed rows apart.

    Its indexes and masks are built once, and every block then calls it as an `Attend`.
    """

    def __init__(
        self, model: ModelInfo, rows: Sequence[Row], cache: KVCache | None, device: torch.device
    ) -> None:
        self._model = model
        self._cache = cache
        self._device = device
        if cache:
            new_slots = [row.slots[row.start :] for row in rows if row.slots is not None]
            self._new = cache.address(torch.from_numpy(np.concatenate(new_slots)))
        texts: dict[range, Slots] = {}
        keys: Slots = np.arange(0)
        for row, end in zip(rows, accumulate(len(row.tokens) for row in rows), strict=True):
            places = range(end - len(row.tokens), end)
            texts[places] = keys = np.append(keys[: row.shared], places) if row.slots is None else row.slots
        self._groups = self._group(texts)

    def __call__(self, block: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if self._cache:
            self._cache.write(block, self._new, key, value)
        if len(self._groups) == 1:
            return self._groups[0][1](block, query, key, value, scale)
        output = query.new_empty(query.shape)
        for index, attend in self._groups:
            output[index] = attend(block, query[index], key, value, scale)
        return output

    def _group(self, texts: Mapping[range, Slots]) -> list[Group]:
        """Group the rows, given as their places in the line and the keys that their last token sees.

        Equally long rows share a call if their histories are within a factor of two, to bound the padding.
        """
        alike: dict[tuple[int, int, bool], dict[range, Slots]] = defaultdict(dict)
        for places, keys in texts.items():
            alike[len(places), len(keys).bit_length(), len(keys) == len(places)][places] = keys
        groups = []
        for (length, _, whole), members in alike.items():
            index = line_index([place for places in members for place in places], self._device)
            if whole:
                groups.append((index, _whole(index, length, causal=self._model.is_causal)))
            else:
                groups.append((index, _continued(list(members.values()), length, self._cache, self._device)))
        return groups


def line_index(places: Sequence[int], device: torch.device) -> slice | Tensor:
    """An index for ascending token places in a pass: a slice if they are contiguous, which saves a copy."""
    if places[-1] - places[0] + 1 == len(places):
        return slice(places[0], places[-1] + 1)
    return torch.tensor(places, device=device)


def _whole(index: slice | Tensor, length: int, causal: bool) -> Attend:
    """Attention for rows that start their texts, and so see only themselves."""

    def attend(_: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        by_row = (states.unflatten(0, (-1, length)) for states in (query, key[index], value[index]))
        return fused(*by_row, scale=scale, causal=causal)

    return attend


def _continued(texts: Sequence[Slots], length: int, cache: KVCache | None, device: torch.device) -> Attend:
    """Attention for rows that see earlier keys. `texts` has their slots, or with no cache their places."""
    width = max(map(len, texts))
    keys = padded_keys(texts, device)
    positions = torch.tensor([range(len(text) - length, len(text)) for text in texts])
    visible = (torch.arange(width) <= positions[:, None, :, None]).to(device)
    address = cache.address(keys) if cache else None

    def attend(block: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        key, value = cache.read(block, address) if cache and address else (key[keys], value[keys])
        return fused(query.unflatten(0, (-1, length)), key, value, visible=visible, scale=scale)

    return attend


def padded_keys(texts: Sequence[Slots], device: torch.device) -> Tensor:
    """The indexes of several texts' keys, [B, the most].

    Each is padded with its own first key: a mask would not hide a NaN that another request left in a slot.
    """
    width = max(map(len, texts))
    keys = np.stack([np.append(text, [text[0]] * (width - len(text))) for text in texts])
    return torch.from_numpy(keys).to(device, torch.long)


def fused(*states: Tensor, scale: float, visible: Tensor | None = None, causal: bool = False) -> Tensor:
    """Run SDPA on queries, keys and values: each [B, tokens, heads, size] -> [B * queries, heads, size]."""
    query, key, value = (one.transpose(1, 2) for one in states)
    if (group := query.shape[1] // key.shape[1]) > 1:
        # Some fused kernels lack grouped-query attention, and torch's fallback needs quadratic memory.
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    output = nn.functional.scaled_dot_product_attention(
        query, key, value, attn_mask=visible, is_causal=causal, scale=scale
    )
    return output.transpose(1, 2).flatten(0, 1)


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packing: Attend,
    scaling: float,
    **_: object,
) -> tuple[Tensor, None]:
    """The attention function that is registered with transformers.

    It passes its work on to `packing`. Queries, keys and values are [1, heads, T, size], and the output is
    [1, T, heads, size].
    """
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    assert isinstance(module.layer_idx, int)
    return packing(module.layer_idx, query, key, value, scaling)[None], None
