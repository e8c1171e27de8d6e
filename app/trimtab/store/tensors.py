"""Turn tensors into safetensors and back, for the database and for exported files."""

import hashlib
from typing import Any

import safetensors.torch
import sqlalchemy as sa
import torch

from trimtab.detection.kinds.protocol import Tensors


def to_bytes(tensors: Tensors) -> bytes:
    # Copies, because safetensors refuses views.
    return safetensors.torch.save(
        {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    )


def encode(tensors: Tensors) -> dict[str, object]:
    """Serialise tensors as the columns `tensors` and `checksum`."""
    blob = to_bytes(tensors)
    return {"tensors": blob, "checksum": hashlib.sha256(blob).hexdigest()}


def decode(row: sa.Row[*tuple[Any, ...]]) -> Tensors | None:
    """Decode a row's tensors, or return None if they are damaged or missing."""
    if row.tensors is None or hashlib.sha256(row.tensors).hexdigest() != row.checksum:
        return None
    return safetensors.torch.load(row.tensors)
