"""Find the sentences of a concept that are nearest to a text, as a reason for its score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from trimtab.detection.kinds.learned.readings import Readings

_DEEPEST_MEAN = -2  # among the views, of which the last is a maximum
_CHUNK = 4096


# One of a concept's own sentences. `similarity` is a cosine, and 1 for the same text.
@dataclass(frozen=True)
class Example:
    text: str
    positive: bool
    similarity: float


@dataclass(frozen=True)
class ExampleIndex:
    """N sentences with their labels, and their directions from the middle of them all."""

    sentences: Sequence[tuple[str, bool]]
    centre: Tensor  # [D]
    directions: Tensor  # [N, D], in half precision

    @classmethod
    def of(cls, sentences: Mapping[bytes, tuple[str, bool]], parts: Sequence[Readings]) -> Self:
        means = torch.cat([_means(part) for part in parts])
        # Shrunk towards 0, or a concept's only sentence would have no direction.
        centre = means.sum(dim=0) / (len(means) + 1)
        directions = nn.functional.normalize(means - centre).half()
        return cls([sentences[key] for part in parts for key in part.keys], centre, directions)

    def nearest(self, texts: Readings, count: int) -> dict[bytes, list[Example]]:
        """For each text, by its key, the most similar sentences first."""
        asked = nn.functional.normalize(_means(texts) - self.centre)
        best, places = asked.new_empty(len(asked), 0), torch.empty(len(asked), 0, dtype=torch.long)
        for start in range(0, len(self.directions), _CHUNK):
            cosines = asked @ self.directions[start : start + _CHUNK].float().T
            numbers = torch.arange(start, start + cosines.shape[1]).expand_as(cosines)
            cosines, numbers = torch.cat([best, cosines], dim=1), torch.cat([places, numbers], dim=1)
            best, chosen = cosines.topk(min(count, cosines.shape[1]))
            places = numbers.gather(1, chosen)
        rows = zip(texts.keys, places.tolist(), best.clamp(-1, 1).tolist(), strict=True)
        return {key: list(map(self._example, *its)) for key, *its in rows}

    def _example(self, place: int, cosine: float) -> Example:
        text, positive = self.sentences[place]
        return Example(text, positive, round(cosine, 3))


def _means(readings: Readings) -> Tensor:
    """Each text's mean state over its tokens, [N, D]."""
    lengths = readings.lengths[:, None].float()
    sums = torch.segment_reduce(readings.views[:, _DEEPEST_MEAN] * lengths, "sum", lengths=readings.counts)
    return sums / torch.segment_reduce(lengths, "sum", lengths=readings.counts)
