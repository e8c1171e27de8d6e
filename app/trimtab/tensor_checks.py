"""Check that tensors from a file have the shapes and ranges that the models here would have given them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from trimtab.errors import UnreadableFile


def check_tensors(tensors: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Scores may be in double precision, and all else is in single."""
    check_sound("tensors", tensors.keys() == shapes.keys())
    for name, tensor in tensors.items():
        types = (torch.float32, torch.float64) if name.endswith("scores") else (torch.float32,)
        fits = tensor.shape == shapes[name] and tensor.dtype in types
        check_sound(f"tensor {name}", fits and bool(tensor.isfinite().all()))


def check_sound(what: str, sound: bool) -> None:
    if not sound:
        raise UnreadableFile(f"The file is damaged: its {what} cannot be from the model that it names.")
