"""Describe a network that transformers has loaded: its units, its tokenizer and its fingerprint."""

import hashlib
import json

import tokenizers
from torch import Tensor, nn
from transformers import PreTrainedModel, TokenizersBackend
from transformers.pytorch_utils import Conv1D

from trimtab.model.chat import Instruction, Template, Transcript
from trimtab.model.families import Family, family_of
from trimtab.model.info import ModelInfo, Shape, Stream, Units
from trimtab.model.stored import StoredWeights
from trimtab.model.tokenizer import MaskedTokenizer, Seq2SeqTokenizer, Tokenizer


def describe(
    name: str, network: PreTrainedModel, stored: StoredWeights, stock: TokenizersBackend, fills_masks: bool
) -> ModelInfo:
    """The description of a network and its tokenizer. It keeps no reference to the weights."""
    shape, tokenizer = shape_of(network), _tokenizer(stock, network, fills_masks)
    plain_chat = Instruction if shape.family.kind == "encoder-decoder" else Transcript
    return ModelInfo(
        **vars(shape),
        name=name,
        fingerprint=_fingerprint(network, stored, tokenizer, shape.family),
        tokenizer=tokenizer,
        chat=Template(stock, tokenizer) if stock.chat_template else plain_chat(tokenizer),
    )


def shape_of(network: PreTrainedModel) -> Shape:
    """The shape of a network, whose weights need have no values."""
    config, family = network.config, family_of(network.config)
    blocks, heads = config.num_hidden_layers, config.num_attention_heads
    outputs = [f"{family.blocks}.{block}" for block in range(blocks)]
    norms = [f"{block}.{family.norm}" for block in outputs]
    ranked = family.ranked_blocks or family.blocks
    layers = [f"{ranked}.{block}.{layer}" for block in range(blocks) for layer in family.layers]
    widths = {layer: len(weight_of(network.get_submodule(layer))) for layer in layers}
    editable = Units(widths | dict.fromkeys([family.embedding, *norms, *outputs], config.hidden_size))
    first_position = config.pad_token_id + 1 if family.counts_from_padding else 0
    # T5 has no table of positions. It was trained on this many for the prompt, and as many for the answer.
    answers = family.kind == "encoder-decoder"
    positions = 2 * getattr(config, "n_positions", 512) if answers else config.max_position_embeddings
    head = network.get_output_embeddings()
    return Shape(
        model_type=config.model_type,
        family=family,
        units=Units(widths),
        stream=Stream(
            embedding=editable.by_name[family.embedding],
            norms=tuple(editable.by_name[name] for name in norms),
            outputs=tuple(editable.by_name[name] for name in outputs),
            width=config.hidden_size,
        ),
        editable=editable,
        context=positions - first_position,
        first_position=first_position,
        vocabulary=config.vocab_size,
        parameters=network.num_parameters(),
        tied_head=head is not None and head.weight is network.get_input_embeddings().weight,
        heads=heads,
        cache_shape=(
            blocks,
            getattr(config, "num_key_value_heads", heads),
            config.d_kv if answers else getattr(config, "head_dim", None) or config.hidden_size // heads,
        ),
    )


def weight_of(layer: nn.Module) -> Tensor:
    """A linear layer's weight as [out, in]. GPT-2's `Conv1D` stores it transposed."""
    weight = layer.get_parameter("weight").data
    return weight.T if isinstance(layer, Conv1D) else weight


def encoder_tokenizer(stock: TokenizersBackend, mask_token: int | None = None) -> Tokenizer:
    """An encoder's tokenizer, which puts special tokens on both sides of a text."""
    backend = _backend(stock)
    backend.no_padding()
    start, *suffix = backend.encode("").ids
    if mask_token is not None:
        return MaskedTokenizer(backend, start, suffix, mask_token)
    return Tokenizer(backend, start, frozenset(), suffix)


def _backend(stock: TokenizersBackend) -> tokenizers.Tokenizer:
    backend: tokenizers.Tokenizer = stock.backend_tokenizer
    if backend.get_vocab_size() <= len(stock.all_special_tokens):  # transformers makes up an empty one
        raise ValueError("it has no tokenizer files.")
    return backend


def _tokenizer(stock: TokenizersBackend, network: PreTrainedModel, fills_masks: bool) -> Tokenizer:
    if (kind := family_of(network.config).kind) == "encoder":
        return encoder_tokenizer(stock, stock.mask_token_id if fills_masks else None)
    backend = _backend(stock)
    ends = network.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]
    if kind == "encoder-decoder":
        config = network.config
        start = getattr(config, "decoder_start_token_id", config.pad_token_id)
        return Seq2SeqTokenizer(backend, start, frozenset(ends), [config.eos_token_id])
    start = network.config.bos_token_id
    return Tokenizer(backend, ends[0] if start is None else start, frozenset(ends))


def _fingerprint(
    network: PreTrainedModel, stored: StoredWeights, tokenizer: Tokenizer, family: Family
) -> str:
    """Hash the weights, the tokenizer and the settings that change the output.

    It hashes float32 values, not files, so that saving the model again or upgrading a library keeps it.
    """
    settings = [getattr(network.config, setting) for setting in family.settings]
    vocabulary = sorted(tokenizer.backend.get_vocab().items())
    splitting = tokenizer.prefix + tokenizer.encode("Sailors' trim tabs, naïvely set,  turn 1,024 ships.\n")
    digest = hashlib.sha256(json.dumps([settings, vocabulary, splitting], sort_keys=True).encode())
    for _, weight in sorted(network.named_parameters()):
        for _, part in stored.parts(weight):
            digest.update(part.contiguous().numpy().data)
    return digest.hexdigest()
