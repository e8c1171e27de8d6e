"""Attention for rows packed into one line of tokens: causal, with or without the cache, or both ways."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from trimtab.engine.cache import PAGE, Cache, InPlace, Slots
from trimtab.engine.edits import Edit
from trimtab.model.model import Model

Attend: TypeAlias = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]
"""From a block's number, its queries, keys and values, and the scale. Tensors are [T, heads, head size]."""

_FEW_TOKENS = 16  # a longer row pays for a copy of its keys, since all its tokens read that copy


class Row(NamedTuple):
    """One text's share of a forward pass."""

    tokens: Sequence[int]
    edit: Edit | None = None
    slots: Slots | None = None
    """The cache slot of each position, from the text's start to the last of `tokens`. None for no cache."""
    shared: int = 0
    """With no cache: `tokens` follow this many positions of the text before, which has the same edit."""

    @property
    def start(self) -> int:
        """The position of the first of `tokens`."""
        return self.shared if self.slots is None else len(self.slots) - len(self.tokens)


def last_places(rows: Sequence[Row]) -> list[int]:
    """Where each row's last token lies in their line."""
    return [end - 1 for end in accumulate(len(row.tokens) for row in rows)]


class Attention:
    """Who attends to whom in one forward pass: worked out once, and used by every block.

    Rows share a call if their histories are within a factor of two, which bounds the padding.
    """

    def __init__(self, model: Model, rows: Sequence[Row], cache: Cache | None) -> None:
        self._cache = cache
        if cache:
            new_slots = [row.slots[row.start :] for row in rows if row.slots is not None]
            self._new = cache.address(torch.from_numpy(np.concatenate(new_slots)))

        singles: dict[int, dict[int, Slots]] = defaultdict(dict)
        alike: dict[tuple[int, int, bool], dict[range, Slots]] = defaultdict(dict)
        keys: Slots = np.arange(0)
        for row, end in zip(rows, accumulate(len(row.tokens) for row in rows), strict=True):
            places = range(end - len(row.tokens), end)
            keys = np.append(keys[: row.shared], places) if row.slots is None else row.slots
            if cache and cache.lanes == PAGE and len(places) <= _FEW_TOKENS:
                group = singles[(len(keys) // 128).bit_length()]
                group.update((place, keys[:seen]) for seen, place in enumerate(places, row.start + 1))
            else:
                alike[len(places), len(keys).bit_length(), row.start == 0][places] = keys

        self._groups: list[tuple[slice | Tensor, Attend]] = [
            (_index(list(texts), model.device), InPlace(cache, list(texts.values()), model.heads))
            for texts in singles.values()
            if cache
        ]
        for (length, _, whole), members in alike.items():
            index = _index([place for places in members for place in places], model.device)
            texts = list(members.values())
            if whole:
                self._groups.append((index, _whole(index, length, causal=model.family.writes)))
            else:
                self._groups.append((index, _continued(texts, length, cache, model.device)))

    def __call__(self, block: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if self._cache:
            self._cache.write(block, self._new, key, value)
        if len(self._groups) == 1:
            return self._groups[0][1](block, query, key, value, scale)
        output = query.new_empty(query.shape)
        for index, attend in self._groups:
            output[index] = attend(block, query[index], key, value, scale)
        return output


def _index(places: Sequence[int], device: torch.device) -> slice | Tensor:
    """Rising places in the line. Neighbours are read without a copy."""
    if places[-1] - places[0] + 1 == len(places):
        return slice(places[0], places[-1] + 1)
    return torch.tensor(places, device=device)


def _whole(index: slice | Tensor, length: int, causal: bool) -> Attend:
    """For rows that start their texts, and so see only themselves."""

    def attend(_: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        by_row = (states.unflatten(0, (-1, length)) for states in (query, key[index], value[index]))
        return _fused(*by_row, scale=scale, causal=causal)

    return attend


def _continued(texts: Sequence[Slots], length: int, cache: Cache | None, device: torch.device) -> Attend:
    """For rows that see earlier keys. `texts` has their slots, or with no cache their places in the line."""
    width = max(map(len, texts))
    keys = torch.from_numpy(np.stack([np.append(text, [text[0]] * (width - len(text))) for text in texts]))
    keys = keys.to(device, torch.long)  # padded with each row's own first key, as in `InPlace`
    positions = torch.tensor([range(len(text) - length, len(text)) for text in texts])
    visible = (torch.arange(width) <= positions[:, None, :, None]).to(device)
    address = cache.address(keys) if cache else None

    def attend(block: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        key, value = cache.read(block, address) if cache and address else (key[keys], value[keys])
        return _fused(query.unflatten(0, (-1, length)), key, value, visible=visible, scale=scale)

    return attend


def _fused(*states: Tensor, scale: float, visible: Tensor | None = None, causal: bool = False) -> Tensor:
    """Queries, keys and values, each [B, tokens, heads, size] -> [B * queries, heads, size]."""
    query, key, value = (one.transpose(1, 2) for one in states)
    if (group := query.shape[1] // key.shape[1]) > 1:
        # With a mask, or in float32, no fused CUDA kernel takes shared heads, and the plain one's memory is
        # quadratic in the length.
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
    """The function that transformers calls, with tensors of [1, heads, T, head size]."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    assert isinstance(module.layer_idx, int)
    return packing(module.layer_idx, query, key, value, scaling)[None], None
