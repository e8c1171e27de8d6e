"""What the reader made of some texts, in a form that can be stored, so that no text is read twice."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from trimtab.detection.heads import views
from trimtab.detection.states import ReaderStates
from trimtab.detection.text.passages import Passages
from trimtab.detection.text.segments import Segment
from trimtab.engine.reader import Reader
from trimtab.engine.tasks import Task, in_passes
from trimtab.errors import ComputationFailed

_DIGEST_BYTES = 16


@dataclass(frozen=True)
class Readings:
    """The S segments of N texts, one text after another."""

    digests: Tensor  # [N, 16], the bytes of each text's `digest`
    counts: Tensor  # [N], of segments
    lengths: Tensor  # [S], in tokens
    minor: Tensor  # [S], of booleans
    views: Tensor  # [S, views, D], in half precision
    sizes: Tensor  # [S], in bytes of `characters`
    characters: Tensor  # the segments' folded texts, in UTF-8

    @property
    def keys(self) -> list[bytes]:
        return [row.tobytes() for row in self.digests.numpy()]

    @property
    def texts(self) -> list[str]:
        """Each segment's folded text."""
        data = self.characters.numpy().tobytes()
        return [data[start:end].decode() for start, end in pairwise([0, *self.sizes.cumsum(0).tolist()])]

    @property
    def passages(self) -> Passages:
        return Passages.every(self.lengths, self.minor, self.counts)

    def where(self, wanted: Sequence[bool]) -> Self:
        """The readings of some of the texts."""
        texts = torch.tensor(wanted, dtype=torch.bool)
        segments = texts.repeat_interleave(self.counts)
        return type(self)(
            digests=self.digests[texts],
            counts=self.counts[texts],
            lengths=self.lengths[segments],
            minor=self.minor[segments],
            views=self.views[segments],
            sizes=self.sizes[segments],
            characters=self.characters[segments.repeat_interleave(self.sizes)],
        )

    @classmethod
    def among(cls, stored: Iterable[Mapping[str, Tensor]]) -> Iterator[Self]:
        """Pick them out of a concept's stored readings, which may be a classifier's too."""
        return (cls(**part) for part in stored if "classifier" not in part)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def digest(text: str) -> bytes:
    """The key of a text's reading."""
    return hashlib.blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest()


def read(reader: Reader, keys: Sequence[bytes], texts: Sequence[Sequence[Segment]]) -> Task[Readings]:
    """Read texts that have at least one segment each."""
    segments, pooled = [segment for text in texts for segment in text], dict[int, Tensor]()

    def keep(batch: list[int]) -> None:
        found = views(ReaderStates(reader)([segments[index] for index in batch])).half().cpu()
        if not found.isfinite().all():
            raise ComputationFailed("The reader's responses to these sentences are not finite.")
        pooled.update(zip(batch, found, strict=True))

    yield from in_passes([len(one.tokens) for one in segments], reader.batch_tokens, keep)
    encoded = [segment.text.encode() for segment in segments]
    return Readings(
        digests=_bytes(keys).view(-1, _DIGEST_BYTES),
        counts=torch.tensor([len(text) for text in texts]),
        lengths=torch.tensor([len(segment.tokens) for segment in segments]),
        minor=torch.tensor([segment.part.minor for segment in segments]),
        views=torch.stack([pooled[index] for index in range(len(segments))]),
        sizes=torch.tensor([len(text) for text in encoded]),
        characters=_bytes(encoded),
    )


def _bytes(parts: Iterable[bytes]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(parts), np.uint8))
