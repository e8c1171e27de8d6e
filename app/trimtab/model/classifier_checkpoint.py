"""Reads the files of a classifier of sequences or of tokens. It may be of any of transformers' families."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    TokenizersBackend,
)

from trimtab.errors import StartupError
from trimtab.model.checkpoint import read_anywhere
from trimtab.model.embedding_file import EmbeddingFile
from trimtab.model.encoder_checkpoint import weights_file

_SAMPLED = 4096  # values of each weight


@dataclass(frozen=True)
class ClassifierCheckpoint:
    """A classifier's stock network, in float32 on the CPU."""

    name: str
    fingerprint: str
    network: PreTrainedModel
    tokenizer: TokenizersBackend
    embeddings: EmbeddingFile | None


def read_classifier(name: str) -> ClassifierCheckpoint:
    """Read the classifier with this hub name or in this folder. Nothing in its files is run."""
    try:
        network, tokenizer, file = read_anywhere(_read, name, None)
    except Exception as error:  # each reader of a file format has errors of its own
        raise StartupError(f"Cannot load the classifier {name!r}: {error}") from error
    digest = hashlib.sha256(repr(network.config.id2label).encode())
    for _, weight in sorted(network.named_parameters()):
        digest.update(weight.detach().flatten()[:_SAMPLED].numpy().data)
    table = network.get_input_embeddings().get_parameter("weight").data
    return ClassifierCheckpoint(
        name, digest.hexdigest(), network, tokenizer, EmbeddingFile.holding(table, file)
    )


def tags_tokens(config: PreTrainedConfig) -> bool:
    return any(name.endswith("ForTokenClassification") for name in config.architectures or ())


def _read(name: str, **source: Any) -> tuple[PreTrainedModel, TokenizersBackend, Path]:
    safely = {"trust_remote_code": False, **source}
    tags = tags_tokens(AutoConfig.from_pretrained(name, **safely))
    loaded = (
        AutoModelForTokenClassification if tags else AutoModelForSequenceClassification
    ).from_pretrained(name, dtype=torch.float32, weights_only=True, output_loading_info=True, **safely)
    network, report = cast(tuple[PreTrainedModel, dict[str, set[str]]], loaded)
    if report["missing_keys"]:
        raise ValueError(f"it is not a trained classifier: it lacks {min(report['missing_keys'])}.")
    tokenizer = cast(TokenizersBackend, AutoTokenizer.from_pretrained(name, **safely))
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # transformers makes up an empty one
        raise ValueError("it has no tokenizer files.")
    return network, tokenizer, weights_file(name, **source)
