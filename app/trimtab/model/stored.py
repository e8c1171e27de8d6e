"""A checkpoint's tensors, left in their files. They take memory only between a read and the next release."""

import json
import mmap
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from transformers.modeling_utils import load_state_dict

_PART = 2**21  # values


class StoredWeights:
    """The tensors of some files by name, in the types that they were saved in. They cannot be written to.

    safetensors' own mapping is private, so it counts against a limit on memory and cannot be released.
    """

    def __init__(self, files: Sequence[str]) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._mappings: list[mmap.mmap] = []
        for file in files:
            self.tensors |= self._mapped(file) if file.endswith(".safetensors") else load_state_dict(file)

    @property
    def dtype(self) -> torch.dtype:
        """The type that most of the values have."""
        counts = Counter[torch.dtype]()
        for tensor in self.tensors.values():
            counts[tensor.dtype] += tensor.numel() * tensor.is_floating_point()
        return max(counts, key=counts.__getitem__, default=torch.float32)

    def release(self) -> None:
        """Unmap every page that has been read. The system may keep them in its cache."""
        for mapping in self._mappings if hasattr(mmap, "MADV_DONTNEED") else ():
            mapping.madvise(mmap.MADV_DONTNEED)

    def parts(self, tensor: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Read a tensor in float32, a few rows at a time. Each part comes after the range of its rows."""
        rows = max(_PART // tensor[0].numel(), 1)
        for start in range(0, len(tensor), rows):
            yield slice(start, start + rows), tensor.data[start : start + rows].float()
            self.release()

    def copy(self, tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
        result = torch.empty(tensor.shape, device=device, dtype=dtype)
        for rows, part in self.parts(tensor):
            result[rows] = part
        return result

    def _mapped(self, file: str) -> dict[str, Tensor]:
        described = load_state_dict(file, "meta")  # which checks the header against the file
        with Path(file).open("rb") as opened:
            header = json.loads(opened.read(int.from_bytes(opened.read(8), "little")))
            start, mapping = opened.tell(), mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        self._mappings.append(mapping)
        with warnings.catch_warnings(action="ignore"):  # that the buffer is not writable
            return {
                name: torch.frombuffer(
                    mapping,
                    dtype=like.dtype,
                    count=like.numel(),
                    offset=start + header[name]["data_offsets"][0],
                ).view(like.shape)
                for name, like in described.items()
                if like.numel()
            }
