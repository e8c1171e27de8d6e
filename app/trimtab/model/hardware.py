"""Choose the device and the precision."""

import re

import torch

from trimtab.errors import StartupError
from trimtab.model.lone_row import Table

_SMALL_MODEL = 200_000_000  # parameters


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d)?", name):
        raise StartupError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise StartupError(f"There is no device {name}: torch finds {torch.cuda.device_count()} GPUs here.")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has the instructions. Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """That of the activations. `int8` is the precision of the weights alone."""
    if name == "int8" and device.type != "cpu":
        raise StartupError("The dtype int8 is for CPUs. On a GPU, use auto, bfloat16 or float32.")
    if name in ("auto", "int8"):
        return torch.bfloat16 if has_bfloat16(device) else torch.float32
    return {"float32": torch.float32, "bfloat16": torch.bfloat16}[name]


def choose_table(name: str, device: torch.device, parameters: int, writes: bool) -> Table | None:
    """A second copy of the weights speeds up a lone request. Only int8 makes one of a large model."""
    if name == "int8":
        return "int8"
    worth_it = writes and parameters < _SMALL_MODEL
    return "same" if worth_it and device.type == "cpu" and torch.cpu._is_avx2_supported() else None
