"""What a process remembers of a whole pile, and which of its texts are scored in one round of questions.

A pile may be too large to score after every answer. So a round scores a random sample, which gives the
figures, and a shortlist, which gives the questions. A pile of a few thousand is all in the sample.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from trimtab.detection.kinds.learned.lexicon import MEANING
from trimtab.detection.kinds.learned.readings import Readings

_SAMPLE, _SAMPLE_SEGMENTS, _FEWEST_SAMPLED = 2500, 8000, 200
_SHORTLIST = 300
_SHRINKAGE = 3.0  # towards a sphere, in mean variances
_CHUNK = 8192


@dataclass(frozen=True)
class Index:
    """N distinct texts."""

    places: dict[bytes, int]
    """By their digests."""
    copies: Tensor  # [N]
    segments: Tensor  # [N]
    sketches: Tensor  # [N, D], in half precision

    @classmethod
    def blank(cls, size: int, width: int) -> Self:
        return cls({}, torch.zeros(size), torch.zeros(size), torch.zeros(size, width, dtype=torch.half))

    def add(self, readings: Readings, copies: Sequence[int]) -> None:
        """Fill in the next texts, with how often each occurs."""
        its = slice(len(self.places), len(self.places) + len(copies))
        self.places.update(zip(readings.keys, range(its.start, its.stop), strict=True))
        self.copies[its], self.segments[its] = torch.tensor(copies), readings.counts
        self.sketches[its] = sketch(readings)

    @cached_property
    def sample(self) -> list[int]:
        """The texts with the lowest digests, in that order. Nothing but chance puts a text among them."""
        lowest = [self.places[key] for key in sorted(self.places)[:_SAMPLE]]
        return lowest[
            : max(int((self.segments[lowest].cumsum(0) <= _SAMPLE_SEGMENTS).sum()), _FEWEST_SAMPLED)
        ]

    def shortlist(self, positives: Tensor, answers: Mapping[int, bool]) -> list[int]:
        """The unanswered texts that lie furthest towards some positives' sketches, [P, D].

        The direction is Fisher's discriminant, against the sample and the negative answers.
        """
        if len(self.sample) == len(self.copies) or not len(positives):
            return []
        middle, covariance = self._spread
        passed = self.sketches[[at for at, positive in answers.items() if not positive]].float()
        others = (passed.sum(dim=0) + middle * (len(passed) + 1)) / (2 * len(passed) + 1)
        direction = torch.linalg.solve(covariance, positives.mean(dim=0) - others)
        along = torch.cat([some.float() @ direction for some in self.sketches.split(_CHUNK)])
        along[list(answers)] = -torch.inf
        return along.topk(min(_SHORTLIST, len(along))).indices.tolist()

    @cached_property
    def _spread(self) -> tuple[Tensor, Tensor]:
        covariance = (sampled := self.sketches[self.sample].float()).T.cov()
        covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean() + 1e-6)
        return sampled.mean(dim=0), covariance


def sketch(readings: Readings) -> Tensor:
    """What each text means, as a unit vector: [N, D]."""
    weighed = readings.views[:, MEANING].float() * readings.lengths[:, None]
    return nn.functional.normalize(torch.segment_reduce(weighed, "sum", lengths=readings.counts), dim=1)
