"""Prepare the process, choose the device, and load a model onto it."""

import logging
import re
from functools import partial
from pathlib import Path

import torch

from trimtab.engine.backends.cpu import Cpu
from trimtab.engine.backends.cuda.device import Cuda
from trimtab.engine.encoders.classifier import ClassifierPasses
from trimtab.engine.encoders.passes import EncoderPasses
from trimtab.engine.encoders.tagger import tagger_of
from trimtab.engine.encoders.tuning import ReaderTuner
from trimtab.engine.reader import Tagger
from trimtab.engine.step.device import Device
from trimtab.engine.step.plan import Demand, MemoryPlan, fitting, plan_memory
from trimtab.engine.step.weights import Weights, place
from trimtab.errors import StartupError, UnusableGpu
from trimtab.memory import release_memory
from trimtab.model.checkpoint import read_checkpoint, read_shape
from trimtab.model.classifier_checkpoint import read_classifier, tags_tokens
from trimtab.model.encoder_checkpoint import read_encoder

log = logging.getLogger(__name__)


def prepare_process(serves_model: bool = True) -> None:
    """Make every process-wide change that the engine's speed depends on. Call it once, before loading.

    No module of Trimtab does so on import. Without this call the engine is as exact, but slower.
    """
    Cpu.prepare_process(serves_model)
    Cuda.prepare_process()


def load_model(
    name: str,
    device: str = "auto",
    dtype: str = "auto",
    revision: str | None = None,
    cache: Path | None = None,
) -> Weights:
    """Load a model by its hub name or folder. The other arguments are the settings of the same names."""
    chosen = choose_device(
        device, dtype, cache
    )  # first, so that a wrong setting is reported before any download
    return place(read_checkpoint(name, revision), chosen)


def load_within_memory(
    name: str, device: str, dtype: str, revision: str | None, cache: Path, demand: Demand
) -> tuple[Weights, MemoryPlan]:
    """Load a model as `load_model` does, once its configuration has shown that it will fit."""
    chosen = choose_device(device, dtype, None if demand.on_disk else cache)
    shape = read_shape(name, revision)
    if not fitting(shape, chosen.budget(shape), demand):  # then no copy of the weights is made for speed
        chosen = choose_device(device, dtype)
    plan = plan_memory(shape, chosen.budget(shape), demand)
    log.info("Planning for %s", plan)
    return place(read_checkpoint(name, revision), chosen, demand.on_disk), plan


def load_encoder(
    name: str, device: str = "auto", dtype: str = "auto", revision: str | None = None
) -> EncoderPasses:
    """Load the encoder that detectors read with. The arguments are as for `load_model`."""
    chosen = encoders_device(device, dtype)
    return EncoderPasses(read_encoder(name, revision), chosen)


def encoders_device(device: str, dtype: str) -> Device:
    """`int8` is a choice for the served model. Encoders then take the precision that suits the device."""
    return choose_device(device, "auto" if dtype == "int8" else dtype)


def tuner_of(passes: EncoderPasses, revision: str | None = None) -> ReaderTuner:
    return ReaderTuner(passes, partial(read_encoder, passes.info.name, revision))


def load_classifier(name: str, device: Device) -> ClassifierPasses | Tagger:
    checkpoint = read_classifier(name)
    passes = (tagger_of if tags_tokens(checkpoint.network.config) else ClassifierPasses)(checkpoint, device)
    del checkpoint
    release_memory()
    return passes


def choose_device(name: str = "auto", dtype: str = "auto", cache: Path | None = None) -> Device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d)?", name):
        raise StartupError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if name.startswith("cuda"):
        return Cuda(name, dtype)
    if name == "auto" and torch.cuda.device_count():
        try:
            return Cuda("cuda", dtype)
        except UnusableGpu as error:
            log.warning("Using the CPU. %s", error)
    return Cpu(dtype, cache)
