"""Look up an encoder's token embeddings in its checkpoint's file, so that they take no memory.

They are four fifths of a small multilingual encoder, and a pass needs a few hundred of their rows.
"""

import json
import mmap
import sys
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor


class EmbeddingFile:
    """A table in a mapped file, which is indexed like a tensor. Pages are unmapped again after each use."""

    def __init__(self, file: Path, offset: int, shape: torch.Size) -> None:
        with file.open("rb") as opened:
            self._mapping = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        self._mapping.madvise(mmap.MADV_RANDOM)
        self._rows = np.ndarray(shape, np.float32, self._mapping, offset)

    @classmethod
    def holding(cls, table: Tensor, file: Path) -> Self | None:
        """Find a table in a safetensors file. Return None if it is not stored there in float32."""
        if sys.platform != "linux" or not file.is_file():
            return None
        with file.open("rb") as opened:
            header = json.loads(opened.read(int.from_bytes(opened.read(8), "little")))
            start = opened.tell()
        for entry in header.values():
            if (entry.get("dtype"), entry.get("shape")) == ("F32", list(table.shape)):
                found = cls(file, start + entry["data_offsets"][0], table.shape)
                if found[ends := torch.tensor([0, -1])].equal(table[ends]):
                    return found
        return None

    def __getitem__(self, tokens: Tensor) -> Tensor:
        rows = torch.from_numpy(self._rows[tokens.numpy()])
        self._mapping.madvise(mmap.MADV_DONTNEED)  # they stay in the kernel's cache
        return rows
