"""From a hub name or a folder to a `Model` that is ready to serve."""

import hashlib
import json

from torch import nn
from transformers import PreTrainedModel, TokenizersBackend
from transformers.activations import NewGELUActivation

from trimtab.errors import StartupError
from trimtab.model.chat import Template, Transcript
from trimtab.model.checkpoint import read_checkpoint
from trimtab.model.families import FAMILIES, Family
from trimtab.model.hardware import choose_device, choose_dtype, choose_table
from trimtab.model.layers import Gelu, Head, Linear, weight_of
from trimtab.model.lone_row import Table
from trimtab.model.model import Model, Stream, Units
from trimtab.model.tokenizer import Tokenizer


def load_model(name: str, device: str = "auto", dtype: str = "auto", revision: str | None = None) -> Model:
    place = choose_device(device)
    precision = choose_dtype(dtype, place)
    try:
        network, stock = read_checkpoint(name, revision)
        tokenizer = _tokenizer(stock, network)
    except Exception as error:  # each reader of a file format has errors of its own
        raise StartupError(f"Cannot load the model {name!r}: {error}") from error

    config = network.config
    family = FAMILIES[config.model_type]
    blocks, heads = config.num_hidden_layers, config.num_attention_heads
    outputs = [f"{family.blocks}.{block}" for block in range(blocks)]
    norms = [f"{block}.{family.norm}" for block in outputs]
    layers = [f"{block}.{layer}" for block in outputs for layer in family.layers]
    widths = {layer: len(weight_of(network.get_submodule(layer))) for layer in layers}
    editable = Units(widths | dict.fromkeys([family.embedding, *norms, *outputs], config.hidden_size))
    table = choose_table(dtype, place, network.num_parameters(), family.writes)
    head = (
        Head(weight_of(network.get_submodule("lm_head")), place, precision, table) if family.writes else None
    )
    first_position = config.pad_token_id + 1 if family.counts_from_padding else 0
    model = Model(
        name=name,
        fingerprint=_fingerprint(network, tokenizer, family),
        network=network,
        family=family,
        output_head=head,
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
        device=place,
        dtype=precision,
        precision="int8" if table == "int8" else str(precision).removeprefix("torch."),
        context=config.max_position_embeddings - first_position,
        first_position=first_position,
        heads=heads,
        cache_shape=(
            blocks,
            getattr(config, "num_key_value_heads", heads),
            getattr(config, "head_dim", None) or config.hidden_size // heads,
        ),
    )
    _settle(model, table)
    return model


def _tokenizer(stock: TokenizersBackend, network: PreTrainedModel) -> Tokenizer:
    backend = stock.backend_tokenizer
    if backend.get_vocab().keys() <= set(stock.all_special_tokens):  # transformers makes up an empty one
        raise ValueError("it has no tokenizer files.")
    if not FAMILIES[network.config.model_type].writes:
        backend.no_padding()
        start, *suffix = backend.encode("").ids
        return Tokenizer(backend, start, frozenset(), suffix)
    ends = network.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]
    start = network.config.bos_token_id
    return Tokenizer(backend, ends[0] if start is None else start, frozenset(ends))


def _fingerprint(network: PreTrainedModel, tokenizer: Tokenizer, family: Family) -> str:
    """A hash of values, not of files, so that saving the model again or upgrading a library keeps it."""
    settings = [getattr(network.config, setting) for setting in family.settings]
    vocabulary = sorted(tokenizer.backend.get_vocab().items())
    splitting = tokenizer.encode_prompt("Sailors' trim tabs, naïvely set,  turn 1,024 ships.\n")
    digest = hashlib.sha256(json.dumps([settings, vocabulary, splitting], sort_keys=True).encode())
    for _, weight in sorted(network.named_parameters()):
        digest.update(weight.detach().contiguous().numpy().data)
    return digest.hexdigest()


def _settle(model: Model, table: Table | None) -> None:
    """Move the float32 network to the model's device and dtype, with faster modules where we have them."""
    network = model.network
    if model.family.writes:
        del network.lm_head
    for site in model.units.sites:
        layer = network.get_submodule(site.name)
        bias = dict(layer.named_parameters()).get("bias")
        network.set_submodule(site.name, Linear(weight_of(layer), bias, model.device, model.dtype, table))
    for name, module in list(network.named_modules()):
        if isinstance(module, NewGELUActivation):
            network.set_submodule(name, Gelu(model.device, model.dtype))
    # Copies let go of the mapped checkpoint. Buffers, such as rotary frequencies, stay in float32.
    for weight in network.parameters():
        weight.data = weight.data.to(model.device, model.dtype, copy=True)
    nn.Module.to(network, model.device).requires_grad_(False).eval()
