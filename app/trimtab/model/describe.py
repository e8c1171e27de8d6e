"""Describe a network that transformers has loaded: its units, its tokenizer and its fingerprint."""

import hashlib
import json

import tokenizers
from torch import Tensor, nn
from transformers import PreTrainedModel, TokenizersBackend
from transformers.pytorch_utils import Conv1D

from trimtab.model.chat import Template, Transcript
from trimtab.model.families import FAMILIES, Family
from trimtab.model.info import ModelInfo, Stream, Units
from trimtab.model.tokenizer import Tokenizer


def describe(name: str, network: PreTrainedModel, stock: TokenizersBackend) -> ModelInfo:
    """The description of a float32 network and its tokenizer. It keeps no reference to the weights."""
    config, tokenizer = network.config, _tokenizer(stock, network)
    family = FAMILIES[config.model_type]
    blocks, heads = config.num_hidden_layers, config.num_attention_heads
    outputs = [f"{family.blocks}.{block}" for block in range(blocks)]
    norms = [f"{block}.{family.norm}" for block in outputs]
    layers = [f"{block}.{layer}" for block in outputs for layer in family.layers]
    widths = {layer: len(weight_of(network.get_submodule(layer))) for layer in layers}
    editable = Units(widths | dict.fromkeys([family.embedding, *norms, *outputs], config.hidden_size))
    first_position = config.pad_token_id + 1 if family.counts_from_padding else 0
    return ModelInfo(
        name=name,
        fingerprint=_fingerprint(network, tokenizer, family),
        family=family,
        tokenizer=tokenizer,
        chat=Template(stock, tokenizer) if stock.chat_template else Transcript(tokenizer),
        units=Units(widths),
        stream=Stream(
            embedding=editable.by_name[family.embedding],
            norms=tuple(editable.by_name[name] for name in norms),
            outputs=tuple(editable.by_name[name] for name in outputs),
            width=config.hidden_size,
        ),
        editable=editable,
        context=config.max_position_embeddings - first_position,
        first_position=first_position,
        vocabulary=config.vocab_size,
        parameters=network.num_parameters(),
        heads=heads,
        cache_shape=(
            blocks,
            getattr(config, "num_key_value_heads", heads),
            getattr(config, "head_dim", None) or config.hidden_size // heads,
        ),
    )


def weight_of(layer: nn.Module) -> Tensor:
    """A linear layer's weight as [out, in]. GPT-2's `Conv1D` stores it transposed."""
    weight = layer.get_parameter("weight").data
    return weight.T if isinstance(layer, Conv1D) else weight


def encoder_tokenizer(stock: TokenizersBackend) -> Tokenizer:
    """An encoder's tokenizer, which puts special tokens on both sides of a text."""
    backend = _backend(stock)
    backend.no_padding()
    start, *suffix = backend.encode("").ids
    return Tokenizer(backend, start, frozenset(), suffix)


def _backend(stock: TokenizersBackend) -> tokenizers.Tokenizer:
    backend: tokenizers.Tokenizer = stock.backend_tokenizer
    if backend.get_vocab_size() <= len(stock.all_special_tokens):  # transformers makes up an empty one
        raise ValueError("it has no tokenizer files.")
    return backend


def _tokenizer(stock: TokenizersBackend, network: PreTrainedModel) -> Tokenizer:
    if not FAMILIES[network.config.model_type].can_generate:
        return encoder_tokenizer(stock)
    backend = _backend(stock)
    ends = network.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]
    start = network.config.bos_token_id
    return Tokenizer(backend, ends[0] if start is None else start, frozenset(ends))


def _fingerprint(network: PreTrainedModel, tokenizer: Tokenizer, family: Family) -> str:
    """Hash the weights, the tokenizer and the settings that change the output.

    It hashes values, not files, so that saving the model again or upgrading a library keeps the fingerprint.
    """
    settings = [getattr(network.config, setting) for setting in family.settings]
    vocabulary = sorted(tokenizer.backend.get_vocab().items())
    splitting = tokenizer.encode_prompt("Sailors' trim tabs, naïvely set,  turn 1,024 ships.\n")
    digest = hashlib.sha256(json.dumps([settings, vocabulary, splitting], sort_keys=True).encode())
    for _, weight in sorted(network.named_parameters()):
        digest.update(weight.detach().contiguous().numpy().data)
    return digest.hexdigest()
