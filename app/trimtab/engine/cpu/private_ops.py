"""Every operation that the engine takes from outside torch's public interface.

torch may change or drop these in any release. So each has a probe, which tries it once on a small case, and
the CPU uses the plain part of the engine wherever a probe fails.
"""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Bags = tuple[Tensor, Tensor]
"""The indices and offsets of an `embedding_bag`, both int32. The offsets include the last bag's end."""


def pack(weight: Tensor, typical_rows: int) -> Tensor:
    """Reorder a weight, [out, in], into the layout that oneDNN computes in."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, typical_rows)
    return packed


def packed_linear(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    z: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")
    return z


def packed_linear_gelu(x: Tensor, packed: Tensor) -> Tensor:
    z: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, packed, None, "gelu", [], "tanh")
    return z


def weighted_sums(table: Tensor, bags: Bags, weights: Tensor) -> Tensor:
    """The sum of each bag's rows, each times its weight: `embedding_bag` without its checks in Python."""
    return torch.embedding_bag(table, *bags, False, 0, False, weights, True)[0]


@cache
def has_avx2() -> bool:
    return _probe("the query for AVX2", lambda: torch.cpu._is_avx2_supported())


@cache
def has_bfloat16() -> bool:
    """Whether the CPU has bfloat16 instructions. Emulated bfloat16 is many times slower than float32."""
    return _probe("the query for bfloat16", lambda: torch.cpu._is_avx512_bf16_supported())


@cache
def has_amx() -> bool:
    """Whether the CPU has Intel's matrix unit, which oneDNN uses for bfloat16 and our kernels do not."""
    return _probe("the query for AMX", lambda: torch.cpu._is_amx_tile_supported())


@cache
def can_pack(dtype: torch.dtype) -> bool:
    def works() -> bool:
        if not (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            return False
        x = _example(dtype)
        packed, product = pack(x, 32), x @ x.T
        gelu = torch.nn.functional.gelu(product, approximate="tanh")
        return _close(packed_linear(x, packed, x[0]), product + x[0]) and _close(
            packed_linear_gelu(x, packed), gelu
        )

    return has_avx2() and torch.backends.mkldnn.is_available() and _probe("oneDNN's packed layers", works)


@cache
def can_sum_bags(dtype: torch.dtype) -> bool:
    x = _example(dtype)
    return _probe("embedding_bag", lambda: _close(weighted_sums(x, _one_bag(), x[0]), x[:1] @ x))


def _probe(what: str, works: Callable[[], bool]) -> bool:
    try:
        return works()
    except (AttributeError, RuntimeError, TypeError, AssertionError) as error:
        log.warning("torch %s cannot give %s, so a plainer way is used: %s", torch.__version__, what, error)
        return False


def _close(found: Tensor, expected: Tensor) -> bool:
    """Return True if the tensors agree, and raise if not, so that `_probe` logs a wrong result too."""
    torch.testing.assert_close(found, expected, atol=0.1, rtol=0.02)
    return True


def _example(dtype: torch.dtype) -> Tensor:
    return torch.arange(16 * 16).view(16, 16).sin().to(dtype)


def _one_bag() -> Bags:
    return torch.arange(16, dtype=torch.int32), torch.tensor([0, 16], dtype=torch.int32)
