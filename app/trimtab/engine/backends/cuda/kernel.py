"""A Triton kernel for attention that reads the KV cache in place. Triton comes with torch's CUDA build."""

import triton
import triton.language as tl
from torch import Tensor

_TILE = 64


def attend_in_place(
    query: Tensor, keys: Tensor, values: Tensor, slots: Tensor, starts: Tensor, lengths: Tensor, scale: float
) -> Tensor:
    """Attend from each token t to the cache slots `slots[starts[t] :][: lengths[t]]`.

    `query` and the result are [T, heads, size]; `keys` and `values` are laid out as [slots, heads, size]. No
    shape depends on a length, so a CUDA graph can capture it.
    """
    tokens, heads, size = query.shape
    output = query.new_empty(query.shape)
    shape = heads, values.shape[1], size, triton.next_power_of_2(size), _TILE
    kernel[tokens, heads](output, query, keys, values, slots, starts, lengths, scale, *query.stride(), *shape)
    return output


@triton.jit
def kernel(
    output: tl.tensor,
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    slots: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    scale: tl.tensor,
    token_stride: tl.constexpr,
    head_stride: tl.constexpr,
    stride: tl.constexpr,
    heads: tl.constexpr,
    cached_heads: tl.constexpr,
    size: tl.constexpr,
    padded_size: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Attend for one token and one head, with an online softmax over tiles of the text, in float32."""
    token, head = tl.program_id(0), tl.program_id(1)
    columns = tl.arange(0, padded_size)
    real = columns < size
    q = tl.load(query + token * token_stride + head * head_stride + columns * stride, mask=real, other=0.0)
    q = q.to(tl.float32) * scale
    start, length = tl.load(starts + token), tl.load(lengths + token).to(tl.int32)

    best = tl.full([1], float("-inf"), tl.float32)
    total = tl.zeros([1], tl.float32)
    weighted = tl.zeros([padded_size], tl.float32)
    first = length * 0
    while first < length:
        positions = first + tl.arange(0, tile)
        seen = positions < length
        slot = tl.load(slots + start + positions, mask=seen, other=0)
        places = (slot[:, None] * cached_heads + head // (heads // cached_heads)) * size + columns[None, :]
        wanted = seen[:, None] & real[None, :]
        k = tl.load(keys + places, mask=wanted, other=0.0).to(tl.float32)
        v = tl.load(values + places, mask=wanted, other=0.0).to(tl.float32)
        scores = tl.where(seen, tl.sum(k * q[None, :], axis=1), float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, axis=0))
        shares, decay = tl.exp(scores - new_best), tl.exp(best - new_best)
        total = total * decay + tl.sum(shares, axis=0)
        weighted = weighted * decay + tl.sum(shares[:, None] * v, axis=0)
        best = new_best
        first += tile
    tl.store(output + (token * heads + head) * size + columns, weighted / total, mask=real)
