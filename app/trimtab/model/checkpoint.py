"""Reads a model's files with transformers: from a folder, from the copy on this disk, or from the hub."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    MODEL_MAPPING,
    AutoConfig,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    TokenizersBackend,
)
from transformers.utils.hub import cached_file, get_checkpoint_shard_files

from trimtab.errors import StartupError
from trimtab.model.describe import describe, shape_of
from trimtab.model.families import family_of, objections
from trimtab.model.info import ModelInfo, Shape
from trimtab.model.stored import StoredWeights

T = TypeVar("T")
log = logging.getLogger(__name__)
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_CLASSES = {
    "decoder": MODEL_FOR_CAUSAL_LM_MAPPING,
    "encoder-decoder": MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    "encoder": MODEL_MAPPING,
}


@dataclass(frozen=True)
class Checkpoint:
    """A model's description, and its stock network, whose weights are still in their files."""

    info: ModelInfo
    network: PreTrainedModel
    stored: StoredWeights
    mask_head: nn.Module | None = None
    """An encoder's head for filling masks, if it has one. It is no part of the fingerprint."""


def read_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Read the model with this hub name or in this folder, or say why it cannot be used."""
    with _loading(name, revision):
        network, mask_head, stored, stock = read_anywhere(_read, name, revision)
        return Checkpoint(describe(name, network, stored, stock, bool(mask_head)), network, stored, mask_head)


def read_shape(name: str, revision: str | None = None) -> Shape:
    """Read a model's configuration alone. The arguments are as for `read_checkpoint`."""
    with _loading(name, revision):
        config = read_anywhere(_read_config, name, revision)
        with torch.device("meta"):
            return shape_of(_class_of(config)(config))


@contextmanager
def _loading(name: str, revision: str | None) -> Iterator[None]:
    try:
        if revision and Path(name).is_dir():
            raise ValueError("it is a folder, which has no revisions. Unset TRIMTAB_MODEL_REVISION.")
        yield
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


def _read(
    name: str, **source: Any
) -> tuple[PreTrainedModel, nn.Module | None, StoredWeights, TokenizersBackend]:
    """Read the network, any head for masks, their weights and the tokenizer from one source.

    The weights come last, so a download that was cut short never passes for a whole one.
    """
    config, generation = _read_config(name, **source), None
    stock = cast(TokenizersBackend, AutoTokenizer.from_pretrained(name, trust_remote_code=False, **source))
    with suppress(OSError):  # not every model has one
        generation = GenerationConfig.from_pretrained(name, **source)
    stored = StoredWeights(_weight_files(name, source))
    network, mask_head = _network(config, stored)
    if generation:
        network.generation_config = generation
    return network, mask_head, stored, stock


def _read_config(name: str, **source: Any) -> PreTrainedConfig:
    """Read the configuration, and refuse an unsupported model before its weights are downloaded."""
    kind = PreTrainedConfig.get_config_dict(name, **source)[0].get("model_type")
    if kind and kind not in CONFIG_MAPPING:
        raise ValueError(f"its family, {kind}, needs code from its own repository, which Trimtab never runs.")
    config: PreTrainedConfig = AutoConfig.from_pretrained(name, trust_remote_code=False, **source)
    if reasons := list(objections(config)):
        raise ValueError("; ".join(reasons) + ".")
    config.chunk_size_feed_forward = 0  # the same result, and a hook sees all of a pass at once
    return config


def _weight_files(name: str, source: dict[str, Any]) -> list[str]:
    """The paths of the files that hold the weights, once they are downloaded."""
    source = source | {"_raise_exceptions_for_missing_entries": False}
    for file in _WEIGHTS:
        if whole := cached_file(name, file, **source):
            return [whole]
        if index := cached_file(name, f"{file}.index.json", **source):
            return list(get_checkpoint_shard_files(name, index, **source)[0])
    raise ValueError(f"it has no {' or '.join(_WEIGHTS)}.")


def _class_of(config: PreTrainedConfig) -> Any:
    return _CLASSES[family_of(config).kind][type(config)]


def _network(config: PreTrainedConfig, stored: StoredWeights) -> tuple[PreTrainedModel, nn.Module | None]:
    """Have transformers build the network around the stored tensors. In their own type, it copies none."""

    def load(kind: Any, **more: object) -> tuple[PreTrainedModel, set[str]]:
        options = {"config": config, "state_dict": dict(stored.tensors), "dtype": stored.dtype} | more
        network, report = kind.from_pretrained(None, output_loading_info=True, **options)
        for path, weight in network.named_parameters():  # a few may be stored more exactly than the rest
            for key in {path, path.removeprefix(f"{network.base_model_prefix}.")} & stored.tensors.keys():
                weight.data = stored.tensors[key]
        return network, set(report["missing_keys"])

    family, mask_head = family_of(config), None
    if family.kind != "encoder":
        network, missing = load(_class_of(config))
    elif all(one.endswith(("ForMaskedLM", "ForPreTraining")) for one in config.architectures or ()):
        whole, missing = load(MODEL_FOR_MASKED_LM_MAPPING[type(config)])
        of_head = {key for key in missing if key.startswith(f"{family.head}.")}
        network, missing = cast(PreTrainedModel, whole.base_model), missing - of_head
        mask_head = None if of_head else whole.get_submodule(family.head)
    else:
        network, missing = load(_class_of(config), add_pooling_layer=False)
    if missing:  # transformers would go on with random values for them
        raise ValueError(f"its checkpoint lacks weights, such as {min(missing)}.")
    return network, mask_head
