"""The architectures that the engine computes exactly, and where their units are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from transformers import PreTrainedConfig


@dataclass(frozen=True)
class Family:
    """An architecture: the paths of its modules in transformers, and how the engine must run it."""

    embedding: str
    """The path of the token embedding."""
    blocks: str
    """The path of the list of blocks."""
    layers: tuple[str, ...]
    """Each block's linear layers, whose outputs are the units."""
    norm: str
    """Each block's first norm. In a decoder, its output is the input of attention."""
    settings: tuple[str, ...]
    """Entries of the configuration that change the output without showing in the weights."""
    kind: Literal["decoder", "encoder", "encoder-decoder"] = "decoder"
    """A decoder continues a text, an encoder fills a mask in it, and an encoder-decoder answers it."""
    head: str = "lm_head"
    """The path of the output head."""
    ranked_blocks: str | None = None
    """The path of the blocks that `layers` are in, if those are not the `blocks` of the residual stream."""
    counts_from_padding: bool = False
    """Whether position ids start at the padding token's id plus one, as in RoBERTa."""


_GPT2 = Family(
    embedding="transformer.wte",
    blocks="transformer.h",
    layers=("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"),
    norm="ln_1",
    settings=(
        "n_head",
        "activation_function",
        "layer_norm_epsilon",
        "scale_attn_weights",
        "scale_attn_by_inverse_layer_idx",
    ),
)
_LLAMA = Family(
    embedding="model.embed_tokens",
    blocks="model.layers",
    layers=(
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.o_proj",
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ),
    norm="input_layernorm",
    settings=("num_attention_heads", "hidden_act", "rms_norm_eps", "rope_parameters"),
)
_BERT = Family(
    embedding="embeddings.word_embeddings",
    blocks="encoder.layer",
    layers=(
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "intermediate.dense",
        "output.dense",
    ),
    norm="attention.output.LayerNorm",
    settings=("num_attention_heads", "hidden_act", "layer_norm_eps", "pad_token_id"),
    kind="encoder",
    head="cls",
)
# The encoder's experts change how a prompt is read, and the decoder's stream what an answer is about.
_T5 = Family(
    embedding="decoder.embed_tokens",
    blocks="decoder.block",
    ranked_blocks="encoder.block",
    layers=(
        *(f"layer.0.SelfAttention.{name}" for name in "qkvo"),
        *(f"layer.1.DenseReluDense.{name}" for name in ("wi", "wo")),
    ),
    norm="layer.0.layer_norm",
    settings=(
        "num_heads",
        "feed_forward_proj",
        "layer_norm_epsilon",
        "relative_attention_max_distance",
        "scale_decoder_outputs",
    ),
    kind="encoder-decoder",
)
_GATED_T5 = replace(
    _T5, layers=(*_T5.layers[:4], *(f"layer.1.DenseReluDense.{name}" for name in ("wi_0", "wi_1", "wo")))
)

FAMILIES = {
    "gpt2": _GPT2,
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "bert": _BERT,
    "roberta": replace(_BERT, counts_from_padding=True, head="lm_head"),
    "t5": _T5,
}
"""The supported families, by transformers' `model_type`."""


def family_of(config: PreTrainedConfig) -> Family:
    return _GATED_T5 if getattr(config, "is_gated_act", False) else FAMILIES[config.model_type]


def rope_type(config: PreTrainedConfig) -> str | None:
    return (getattr(config, "rope_parameters", None) or {}).get("rope_type")


def objections(config: PreTrainedConfig) -> Iterator[str]:
    """The reasons to refuse a model: each thing in its configuration that the engine would get wrong."""

    def setting(name: str) -> object:
        return getattr(config, name, None)

    family = FAMILIES.get(config.model_type)
    if not family:
        yield f"its family is {config.model_type}, and Trimtab runs {', '.join(FAMILIES)}"
    elif setting("is_causal") is False if family.kind == "decoder" else setting("is_decoder"):
        flag = "is_causal" if family.kind == "decoder" else "is_decoder"
        yield f"its {flag} changes which tokens see one another"
    elif family.kind == "encoder-decoder" and config.num_layers != config.num_decoder_layers:
        yield "its encoder and its decoder differ in depth (num_decoder_layers)"
    if window := _sliding_window(config):
        yield f"it has a sliding window (sliding_window is {window}), which the engine does not apply"
    for cap in filter(setting, ("attn_logit_softcapping", "final_logit_softcapping")):
        yield f"it has capped logits ({cap})"
    if rope_type(config) == "longrope":
        yield "with longrope, one long text would change the positions of all in its batch"
    if (
        (positions := setting("position_embedding_type")) not in (None, "absolute")
        and family
        and family.kind == "encoder"
    ):
        yield f"its position_embedding_type is {positions}"
    if setting("quantization_config"):
        yield "its weights are quantized (quantization_config)"


def _sliding_window(config: PreTrainedConfig) -> int | None:
    """The size of the sliding window, or None if no block uses one or it spans the whole context."""
    window: int | None = getattr(config, "sliding_window", None)
    used = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    return window if window and used and window < getattr(config, "max_position_embeddings", 2**63) else None
