"""GPT-2's block as straight-line code. Other families run their stock blocks, under hooks.

The weights of each step flush a CPU's caches, so Python runs cold, and the stock block's dozen module calls
cost half as much again as one row's matrix products.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from transformers.models.gpt2.modeling_gpt2 import GPT2Block

from trimtab.engine.attention import Attend
from trimtab.model.info import Site


class FlatBlock(nn.Module):
    """A replacement for `GPT2Block` that calls its layers directly, without module calls or hooks."""

    def __init__(
        self, stock: nn.Module, sites: Sequence[Site], at_site: Callable[[Site, Tensor], Tensor]
    ) -> None:
        """Take over `stock`'s layers.

        `sites` are its first norm, its four linear layers and the block itself. The output of each goes
        through `at_site`.
        """
        super().__init__()
        assert isinstance(stock, GPT2Block)
        self._sites = sites
        self._at_site = at_site
        attention, mlp = stock.attn, stock.mlp
        self._attention = (
            attention.layer_idx,
            (-1, 3, attention.num_heads, attention.head_dim),
            attention.scaling,
        )
        self._norms = [(n.normalized_shape, n.weight, n.bias, n.eps) for n in (stock.ln_1, stock.ln_2)]
        self._layers = [
            m.forward for m in (attention.c_attn, attention.c_proj, mlp.c_fc, mlp.act, mlp.c_proj)
        ]

    def forward(self, hidden: Tensor, *_: object, packing: Attend, **__: object) -> Tensor:
        """Run the block: [1, T, D] -> [1, T, D]."""
        at, (norm, qkv, attended, wide, narrow, output) = self._at_site, self._sites
        to_qkv, from_attention, widen, activate, from_wide = self._layers
        number, by_head, scale = self._attention

        z = at(norm, torch.layer_norm(hidden, *self._norms[0]))
        query, key, value = at(qkv, to_qkv(z)).view(by_head).unbind(1)
        z = packing(number, query, key, value, scale).reshape_as(hidden)
        hidden = hidden + at(attended, from_attention(z))
        z = at(wide, widen(torch.layer_norm(hidden, *self._norms[1])))
        return at(output, hidden + at(narrow, from_wide(activate(z))))
