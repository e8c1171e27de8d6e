"""Linear layers and GELU on oneDNN, through operations that are outside torch's public interface.

torch may change or drop these in any release. So they are tried once on a small case, and the CPU uses the
plain layers if that fails.
"""

import logging
from functools import cache

import torch
from torch import Tensor, nn

log = logging.getLogger(__name__)
_TYPICAL_ROWS = 32


class PackedLinear(nn.Module):
    """A linear layer whose weight is packed for oneDNN once, instead of at each call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self._bias = None if bias is None else bias.to(dtype, copy=True)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), _TYPICAL_ROWS)

    def forward(self, x: Tensor, then: str = "none", how: str = "") -> Tensor:
        z: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, self._weight, self._bias, then, [], how)
        return z


class Gelu(nn.Module):
    """GELU with the tanh approximation, through oneDNN, which is far faster than torch.

    oneDNN offers it only fused after a matrix product, so the input is multiplied by the identity.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._identity = PackedLinear(torch.eye(16), None, dtype)

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() < 2**14 or x.shape[-1] % 16:
            return nn.functional.gelu(x, approximate="tanh")
        return self._identity.forward(x.view(-1, 16), "gelu", "tanh").view_as(x)


def has_bfloat16() -> bool:
    """Whether the CPU has bfloat16 instructions. Emulated bfloat16 is many times slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_int8() -> bool:
    """Whether the CPU has instructions for products in 8 bits."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


@cache
def can_pack(dtype: torch.dtype) -> bool:
    if not (torch.cpu.get_capabilities().get("avx2") and torch.backends.mkldnn.is_available()):
        return False
    x = torch.arange(2**14).view(128, 128).sin().to(dtype)
    try:
        found = torch.cat([PackedLinear(x, x[0], dtype)(x), Gelu(dtype)(x)])
        expected = torch.cat([x @ x.T + x[0], nn.functional.gelu(x, approximate="tanh")])
        torch.testing.assert_close(found, expected, atol=0.1, rtol=0.02)
    except (AttributeError, RuntimeError, TypeError, AssertionError) as error:
        log.warning(
            "torch %s cannot give oneDNN's packed layers, so plain ones are used: %s",
            torch.__version__,
            error,
        )
        return False
    return True
