"""The architectures that the engine computes exactly, and where their units are."""

from dataclasses import dataclass

from transformers import PreTrainedConfig


@dataclass(frozen=True)
class Family:
    embedding: str
    """The path of the token embedding."""
    blocks: str
    """The path of the list of blocks."""
    layers: tuple[str, ...]
    """Each block's linear layers, whose outputs are the units."""
    norm: str
    """Each block's norm before its attention."""
    settings: tuple[str, ...]
    """Entries of the configuration that change the output without showing in the weights."""


FAMILIES = {
    "gpt2": Family(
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
    ),
    "llama": Family(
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
    ),
}


def rope_type(config: PreTrainedConfig) -> str | None:
    return (getattr(config, "rope_parameters", None) or {}).get("rope_type")
