"""Reads a model's files with transformers: from a folder, from the copy on this disk, or from the hub."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import (
    CONFIG_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    TokenizersBackend,
)

from trimtab.model.families import FAMILIES, objections

log = logging.getLogger(__name__)


def read_checkpoint(name: str, revision: str | None) -> tuple[PreTrainedModel, TokenizersBackend]:
    """The network in float32, and its tokenizer. The hub is asked only for what the disk lacks."""
    if Path(name).is_dir():
        if revision:
            raise ValueError("it is a folder, which has no revisions. Unset TRIMTAB_MODEL_REVISION.")
        return _read(name)
    if snapshot := _snapshot(name, revision):
        revision = snapshot.name  # the hub's branch may have moved on, and with it the fingerprint
        log.info("Using the commit %s of %s", revision, name)
        try:
            return _read(str(snapshot))
        except Exception as error:  # each reader of a file format has errors of its own
            log.info("The copy on this disk is not enough (%s)", error)
    return _read(name, revision=revision or "main")


def _snapshot(name: str, revision: str | None) -> Path | None:
    """The folder of what has been downloaded before. Its name is the commit."""
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _read(name: str, **source: Any) -> tuple[PreTrainedModel, TokenizersBackend]:
    """The weights come last, so a download that was cut short never passes for a whole one."""
    config = _read_config(name, source)
    stock = cast(TokenizersBackend, AutoTokenizer.from_pretrained(name, trust_remote_code=False, **source))
    with suppress(OSError):  # not every model has one
        GenerationConfig.from_pretrained(name, **source)
    return _read_network(name, config, source), stock


def _read_config(name: str, source: dict[str, Any]) -> PreTrainedConfig:
    """A model is refused here, before its weights are downloaded."""
    kind = PreTrainedConfig.get_config_dict(name, **source)[0].get("model_type")
    if kind and kind not in CONFIG_MAPPING:
        raise ValueError(f"its family, {kind}, needs code from its own repository, which Trimtab never runs.")
    config: PreTrainedConfig = AutoConfig.from_pretrained(name, trust_remote_code=False, **source)
    if reasons := list(objections(config)):
        raise ValueError("; ".join(reasons) + ".")
    config.chunk_size_feed_forward = 0  # the same result, and a hook sees all of a pass at once
    return config


def _read_network(name: str, config: PreTrainedConfig, source: dict[str, Any]) -> PreTrainedModel:
    writes = FAMILIES[config.model_type].writes
    options = source if writes else source | {"add_pooling_layer": False}
    loaded = (AutoModelForCausalLM if writes else AutoModel).from_pretrained(
        name, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **options
    )
    network, report = cast(tuple[PreTrainedModel, dict[str, set[str]]], loaded)
    if report["missing_keys"]:  # transformers would go on with random values for them
        raise ValueError(f"its checkpoint lacks weights, such as {min(report['missing_keys'])}.")
    return network
