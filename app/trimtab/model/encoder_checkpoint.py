"""Reads the files of the encoder that detectors read with. It may be of any family that transformers has."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel, TokenizersBackend
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from trimtab.errors import StartupError
from trimtab.memory import release_memory
from trimtab.model.checkpoint import read_anywhere
from trimtab.model.describe import encoder_tokenizer
from trimtab.model.embedding_file import EmbeddingFile
from trimtab.model.info import EncoderInfo, depths_of
from trimtab.model.tokenizer import Tokenizer

_SAMPLE = "Sailors' trim tabs, naïvely set,  turn 1,024 ships. Привет, 世界!"
_WEIGHTS = "model.safetensors"
_SPARE_POSITIONS = 2  # RoBERTa's first position is the one after its padding token's number


@dataclass(frozen=True)
class EncoderCheckpoint:
    """An encoder's description, and its stock network in float32 on the CPU, without the unread blocks."""

    info: EncoderInfo
    network: PreTrainedModel
    embeddings: EmbeddingFile | None
    """The network's token embeddings again, if they can be read from the disk."""


def read_encoder(name: str, revision: str | None = None) -> EncoderCheckpoint:
    """Read the encoder with this hub name or in this folder, or say why it cannot be used."""
    try:
        if revision and Path(name).is_dir():
            raise ValueError("it is a folder, which has no revisions. Unset TRIMTAB_READER_REVISION.")
        network, tokenizer, file = read_anywhere(_read, name, revision)
    except Exception as error:  # each reader of a file format has errors of its own
        raise StartupError(f"Cannot load the reader {name!r}: {error}") from error
    config = network.config
    fine_tuned = any(one.endswith("Classification") for one in config.architectures or ())
    depths = depths_of(config.num_hidden_layers, fine_tuned)
    for module in network.modules():
        if isinstance(module, nn.ModuleList) and len(module) == config.num_hidden_layers:
            del module[depths[-1] :]
            break
    fingerprint = _fingerprint(network, tokenizer, depths)
    context = config.max_position_embeddings - _SPARE_POSITIONS
    embeddings = EmbeddingFile.holding(network.get_input_embeddings().get_parameter("weight").data, file)
    info = EncoderInfo(name, fingerprint, tokenizer, context, depths, config.hidden_size)
    return EncoderCheckpoint(info, network, embeddings)


def _read(name: str, **source: Any) -> tuple[PreTrainedModel, Tokenizer, Path]:
    """Read the network and the tokenizer, and say where the weights usually are."""
    config = AutoConfig.from_pretrained(name, trust_remote_code=False, **source)
    writes = config.is_encoder_decoder or getattr(config, "is_decoder", False)
    if config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES or writes:
        raise ValueError(f"its family is {config.model_type}, and a reader is an encoder such as BERT.")
    stock = cast(TokenizersBackend, AutoTokenizer.from_pretrained(name, trust_remote_code=False, **source))
    tokenizer = encoder_tokenizer(stock)
    release_memory()
    loaded = AutoModel.from_pretrained(
        name, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **source
    )
    network, report = cast(tuple[PreTrainedModel, dict[str, set[str]]], loaded)
    if missing := {key for key in report["missing_keys"] if not key.startswith("pooler")}:
        raise ValueError(f"its checkpoint lacks weights, such as {min(missing)}.")
    network.pooler = None  # type: ignore[assignment]  # it is never read, and may be random
    return network, tokenizer, weights_file(name, **source)


def weights_file(name: str, **source: Any) -> Path:
    cached = None if Path(name).is_dir() else try_to_load_from_cache(name, _WEIGHTS, **source)
    return Path(cached) if isinstance(cached, str) else Path(name, _WEIGHTS)


def _fingerprint(network: PreTrainedModel, tokenizer: Tokenizer, depths: tuple[int, ...]) -> str:
    """Hash the weights that are read, and how text is split.

    Of a large embedding table it takes a sample, since most of the table is never brought into memory.
    """
    config, table = network.config, network.get_input_embeddings().get_parameter("weight")
    described = [config.model_type, config.num_attention_heads, depths, len(table), tokenizer.encode(_SAMPLE)]
    digest = hashlib.sha256(json.dumps(described).encode())
    for _, weight in sorted(network.named_parameters()):
        digest.update(weight.detach()[: 4096 if weight is table else None].contiguous().numpy().data)
    return digest.hexdigest()
