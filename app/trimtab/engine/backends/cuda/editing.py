"""`StepEdits` as one Triton kernel for a site's units and one for its gates.

A small model's step is hundreds of kernels of a few microseconds, and torch takes eleven for these two.
"""

import triton
import triton.language as tl
from torch import Tensor

from trimtab.engine.step.buffers import StepEdits

_TOKENS, _COLUMNS = 4, 256  # of one program's tile


class FusedEdits(StepEdits):
    def apply(self, site: str, z: Tensor) -> Tensor:
        if gates := self.gates.get(site):
            z = gated(z, self.rows, gates.push, gates.probe, gates.floor, gates.rows)
        return scaled(z, self.rows, *self.dense[site]) if site in self.dense else z


def scaled(z: Tensor, rows: Tensor, scales: Tensor, shifts: Tensor) -> Tensor:
    (_, tokens, width), output = z.shape, z.new_empty(z.shape)
    tiles = triton.cdiv(tokens, _TOKENS), triton.cdiv(width, _COLUMNS)
    scale_kernel[tiles](output, z.contiguous(), rows, scales, shifts, tokens, width, _TOKENS, _COLUMNS)
    return output


def gated(z: Tensor, rows: Tensor, push: Tensor, probe: Tensor, floor: Tensor, owners: Tensor) -> Tensor:
    """The gates of one edit must lie side by side."""
    (_, tokens, width), output = z.shape, z.new_empty(z.shape)
    sizes = width, triton.next_power_of_2(width), len(owners), triton.next_power_of_2(len(owners))
    gate_kernel[(tokens,)](output, z.contiguous(), rows, push, probe, floor, owners, *sizes)
    return output


@triton.jit(do_not_specialize=["count"])
def scale_kernel(
    output: tl.tensor,
    z: tl.tensor,
    rows: tl.tensor,
    scales: tl.tensor,
    shifts: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    tile_tokens: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    tokens = tl.program_id(0) * tile_tokens + tl.arange(0, tile_tokens)[:, None]
    columns = tl.program_id(1) * tile_columns + tl.arange(0, tile_columns)[None, :]
    real = (tokens < count) & (columns < width)
    own, held = (
        tokens * width + columns,
        tl.load(rows + tokens, mask=tokens < count, other=0) * width + columns,
    )
    scale, shift = tl.load(scales + held, mask=real), tl.load(shifts + held, mask=real)
    tl.store(output + own, tl.load(z + own, mask=real).to(tl.float32) * scale + shift, mask=real)


@triton.jit
def gate_kernel(
    output: tl.tensor,
    z: tl.tensor,
    rows: tl.tensor,
    push: tl.tensor,
    probe: tl.tensor,
    floor: tl.tensor,
    owners: tl.tensor,
    width: tl.constexpr,
    padded_width: tl.constexpr,
    count: tl.constexpr,
    padded_count: tl.constexpr,
) -> None:
    """Pass one token through the gates of its own edit, and read no others."""
    token, columns, gates = tl.program_id(0), tl.arange(0, padded_width), tl.arange(0, padded_count)
    real = columns < width
    before = tl.load(z + token * width + columns, mask=real, other=0.0).to(tl.float32)
    its = tl.load(owners + gates, mask=gates < count, other=-1) == tl.load(rows + token)
    gate, after = tl.min(tl.where(its, gates, count), axis=0), before
    end = gate + tl.sum(its.to(tl.int32), axis=0)
    while gate < end:
        places = gate * width + columns
        present = tl.sum(before * tl.load(probe + places, mask=real, other=0.0), axis=0) - tl.load(
            floor + gate
        )
        after += tl.maximum(present, 0.0) * tl.load(push + places, mask=real, other=0.0)
        gate += 1
    tl.store(output + token * width + columns, after, mask=real)
