"""Turn a dataclass of tensors into safetensors and back, for the database and for exported files."""

import safetensors.torch
import torch

# The names that tensors are stored under, where they differ from their fields'. They are part of the format.
_STORED_AS = {
    "negative_mean": "calm_mean",
    "negative_std": "calm_spread",
    "negative_variance": "calm_variance",
    "weighted_difference": "telling",
}
_FIELDS = {stored: field for field, stored in _STORED_AS.items()}


def to_bytes(tensors: object) -> bytes:
    # Copies, because safetensors refuses views.
    copies = {name: t.clone(memory_format=torch.contiguous_format) for name, t in vars(tensors).items()}
    return safetensors.torch.save({_STORED_AS.get(name, name): t for name, t in copies.items()})


def from_bytes(blob: bytes) -> dict[str, torch.Tensor]:
    return {_FIELDS.get(name, name): t for name, t in safetensors.torch.load(blob).items()}
