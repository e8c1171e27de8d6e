"""Reads a model's files with transformers: from a folder, from the copy on this disk, or from the hub."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn
from transformers import (
    CONFIG_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    TokenizersBackend,
)

from trimtab.errors import StartupError
from trimtab.model.describe import describe
from trimtab.model.families import family_of, objections
from trimtab.model.info import ModelInfo

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A model as read from its files: its description, and its stock network in float32 on the CPU."""

    info: ModelInfo
    network: PreTrainedModel
    mask_head: nn.Module | None = None
    """An encoder's head for filling masks, if it has one. It is no part of the fingerprint."""


def read_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Read the model with this hub name or in this folder, or say why it cannot be used."""
    try:
        if revision and Path(name).is_dir():
            raise ValueError("it is a folder, which has no revisions. Unset TRIMTAB_MODEL_REVISION.")
        network, mask_head, stock = read_anywhere(_read, name, revision)
        return Checkpoint(describe(name, network, stock, bool(mask_head)), network, mask_head)
    except Exception as error:  # each reader of a file format has errors of its own
        raise StartupError(f"Cannot load the model {name!r}: {error}") from error


def read_anywhere(read: Callable[..., T], name: str, revision: str | None) -> T:
    """Call `read` with a model's folder, or its name and revision.

    The hub is asked only for what the disk lacks.
    """
    if Path(name).is_dir():
        return read(name)
    if snapshot := _snapshot(name, revision):
        revision = snapshot.name  # the hub's branch may have moved on, and with it the fingerprint
        log.info("Using the commit %s of %s", revision, name)
        try:
            return read(str(snapshot))
        except Exception as error:  # each reader of a file format has errors of its own
            log.info("The copy on this disk is not enough (%s)", error)
    return read(name, revision=revision or "main")


def _snapshot(name: str, revision: str | None) -> Path | None:
    """The model's folder in the local hub cache, if there is one. The folder's name is the commit."""
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _read(name: str, **source: Any) -> tuple[PreTrainedModel, nn.Module | None, TokenizersBackend]:
    """Read the network, any head for masks, and its tokenizer from one source.

    The weights come last, so a download that was cut short never passes for a whole one.
    """
    config = _read_config(name, source)
    stock = cast(TokenizersBackend, AutoTokenizer.from_pretrained(name, trust_remote_code=False, **source))
    with suppress(OSError):  # not every model has one
        GenerationConfig.from_pretrained(name, **source)
    return *_read_network(name, config, source), stock


def _read_config(name: str, source: dict[str, Any]) -> PreTrainedConfig:
    """Read the configuration, and refuse an unsupported model before its weights are downloaded."""
    kind = PreTrainedConfig.get_config_dict(name, **source)[0].get("model_type")
    if kind and kind not in CONFIG_MAPPING:
        raise ValueError(f"its family, {kind}, needs code from its own repository, which Trimtab never runs.")
    config: PreTrainedConfig = AutoConfig.from_pretrained(name, trust_remote_code=False, **source)
    if reasons := list(objections(config)):
        raise ValueError("; ".join(reasons) + ".")
    config.chunk_size_feed_forward = 0  # the same result, and a hook sees all of a pass at once
    return config


def _read_network(
    name: str, config: PreTrainedConfig, source: dict[str, Any]
) -> tuple[PreTrainedModel, nn.Module | None]:
    def load(loader: Any, **more: object) -> tuple[PreTrainedModel, set[str]]:
        options = {"config": config, "dtype": torch.float32, "trust_remote_code": False} | source | more
        network, report = loader.from_pretrained(name, output_loading_info=True, **options)
        return network, set(report["missing_keys"])

    family, mask_head = family_of(config), None
    if family.kind != "encoder":
        network, missing = load(AutoModelForCausalLM if family.kind == "decoder" else AutoModelForSeq2SeqLM)
    elif all(one.endswith(("ForMaskedLM", "ForPreTraining")) for one in config.architectures or ()):
        whole, missing = load(AutoModelForMaskedLM)
        of_head = {key for key in missing if key.startswith(f"{family.head}.")}
        network, missing = cast(PreTrainedModel, whole.base_model), missing - of_head
        mask_head = None if of_head else whole.get_submodule(family.head)
    else:
        network, missing = load(AutoModel, add_pooling_layer=False)
    if missing:  # transformers would go on with random values for them
        raise ValueError(f"its checkpoint lacks weights, such as {min(missing)}.")
    return network, mask_head
