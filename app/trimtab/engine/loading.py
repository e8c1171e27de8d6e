"""Prepare the process, choose the device, and load a model onto it. Only this module knows both devices."""

import re

import torch

from trimtab.engine.cpu.device import Cpu
from trimtab.engine.cuda.device import Cuda
from trimtab.engine.device import Device
from trimtab.engine.encoder_passes import EncoderPasses
from trimtab.engine.weights import Weights, place
from trimtab.errors import StartupError
from trimtab.model.checkpoint import read_checkpoint
from trimtab.model.encoder_checkpoint import read_encoder


def prepare_process() -> None:
    """Make every process-wide change that the engine's speed depends on. Call it once, before loading.

    No module of Trimtab does so on import. Without this call the engine is as exact, but slower.
    """
    Cpu.prepare_process()
    Cuda.prepare_process()


def load_model(name: str, device: str = "auto", dtype: str = "auto", revision: str | None = None) -> Weights:
    """Load a model by its hub name or folder. The other arguments are the settings of the same names."""
    chosen = choose_device(device, dtype)  # first, so that a wrong setting is reported before any download
    return place(read_checkpoint(name, revision), chosen)


def load_encoder(
    name: str, device: str = "auto", dtype: str = "auto", revision: str | None = None
) -> EncoderPasses:
    """Load the encoder that detectors read with. The arguments are as for `load_model`."""
    chosen = choose_device(device, "auto" if dtype == "int8" else dtype)
    return EncoderPasses(read_encoder(name, revision), chosen)


def choose_device(name: str = "auto", dtype: str = "auto") -> Device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d)?", name):
        raise StartupError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    return Cpu(dtype) if name == "cpu" else Cuda(name, dtype)
