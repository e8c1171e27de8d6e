"""Describes a loaded GPT-2 or Llama to the kernels. They share its weights and its KV cache."""

from typing import Any

from torch import Tensor

from trimtab.engine.cpu.attention import PagedKVCache
from trimtab.engine.cpu.kernels import structures
from trimtab.engine.cpu.kernels.linear import KernelLinear
from trimtab.engine.layers import Head
from trimtab.engine.runner import Runner
from trimtab.model.families import FAMILIES


def can_fuse(runner: Runner) -> bool:
    """Whether `decoder.c` computes this model. Any other runs the plain step, on the same linear layers."""
    config, family = runner.weights.network.config, runner.model.family
    if family == FAMILIES["gpt2"]:
        known = config.activation_function in ("gelu_new", "gelu_pytorch_tanh")
    else:
        known = family == FAMILIES["llama"] and config.hidden_act == "silu"
    first = runner.modules[runner.model.units.sites[0].name]
    on_kernels = isinstance(first, KernelLinear) and isinstance(runner.cache, PagedKVCache)
    return known and on_kernels and runner.model.cache_shape[2] % 4 == 0


class Decoder:
    """The kernels' `Decoder` for a runner's model, on its layers' 8-bit copies if `draft`."""

    def __init__(self, runner: Runner, draft: bool = False) -> None:
        self._runner, self._draft = runner, draft
        self._floats: list[Tensor] = []  # keeps alive what the structure points to
        model, head = runner.model, runner.weights.head
        assert isinstance(head, Head)
        base: Any = runner.weights.network.base_model
        blocks = [self._block(number) for number in range(len(model.stream.outputs))]
        self.structure = own = structures.Decoder(
            blocks=(structures.Block * len(blocks))(*blocks),
            depth=len(blocks),
            width=model.stream.width,
            heads=model.heads,
            embedding=base.get_input_embeddings().weight.data_ptr(),
            head=self._linear(head.centred),
            mean_row=self._address(head.mean_row),
        )
        if model.family == FAMILIES["gpt2"]:
            own.into_attention, own.into_mlp, own.final_norm = 1, 1, self._norm(base.ln_f)
            own.positions = base.wpe.weight.data_ptr()
        else:
            own.into_attention, own.into_mlp, own.final_norm = 3, 2, self._norm(base.norm)
            own.frequencies = self._address(base.rotary_emb.inv_freq)
            own.rotary_scale = base.rotary_emb.attention_scaling

    def _block(self, number: int) -> structures.Block:
        model, cache = self._runner.model, self._runner.cache
        stock: Any = self._runner.modules[model.stream.outputs[number].name]
        if model.family == FAMILIES["gpt2"]:
            attention, norms = stock.attn, [stock.ln_1, stock.ln_2]
        else:
            attention, norms = stock.self_attn, [stock.input_layernorm, stock.post_attention_layernorm]
            norms += [attention.q_norm, attention.k_norm] if hasattr(attention, "q_norm") else []
        tables = cache.keys[number].data_ptr(), cache.values[number].data_ptr()
        return structures.Block(
            *map(self._norm, norms),
            layers=tuple(self._linear(stock.get_submodule(name)) for name in model.family.layers),
            cache=structures.Cache(*tables, *model.cache_shape[1:], structures.FORMATS[self._runner.dtype]),
            scale=attention.scaling,
        )

    def _linear(self, layer: Any) -> structures.Linear:
        structure: structures.Linear = (layer.draft if self._draft else layer.panels).structure
        return structure

    def _norm(self, norm: Any) -> structures.Norm:
        if hasattr(norm, "variance_epsilon"):
            return structures.Norm(self._address(norm.weight), None, norm.variance_epsilon)
        return structures.Norm(self._address(norm.weight), self._address(norm.bias), norm.eps)

    def _address(self, tensor: Tensor) -> int:
        self._floats.append(tensor.float().contiguous())
        return self._floats[-1].data_ptr()
