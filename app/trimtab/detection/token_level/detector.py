"""The detector, which turns a text's features into the probability that it shows a concept.

Each token gets two linear scores. A *stretch* of up to 16 tokens scores the maximum of the first (its
*peak*), which catches a single word, plus the mean of the second, which catches a tone or a topic. A text
scores its best stretch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor, nn
from torch.special import log_ndtr, ndtri

from trimtab.errors import ComputationFailed

STRETCH = 16
SHRINKAGE = 4
"""The number of zeros that are averaged into each mean, so that one or two words cannot swing it."""


@dataclass(frozen=True)
class TokenDetectors:
    """The detectors of C concepts, stacked. The scores of their stretches are calibrated log-odds."""

    weights: Tensor  # [C, 2, features]: for the peak, and for the mean
    biases: Tensor  # [C, 2]
    floor: Tensor  # [C], a lower bound on the mean, so that harmless words cannot cancel a high peak
    negative_mean: Tensor  # [C], of the scores of stretches without the concept
    negative_std: Tensor  # [C]
    salient: Tensor  # [C], a peak score that few tokens without the concept reach

    @classmethod
    def join(cls, members: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(one, field.name) for one in members]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.weights)

    def token_scores(self, features: Tensor) -> Tensor:
        """Each token's peak score and mean score for each concept: [T, features] -> [T, C, 2]."""
        weights, biases = self.weights.flatten(0, 1).to(features), self.biases.flatten().to(features)
        scores = nn.functional.linear(features, weights, biases).view(-1, len(self), 2)
        if not scores.isfinite().all():  # NaN is below every threshold, and would pass as clean
            raise ComputationFailed("The model's responses to this text are not finite.")
        return scores

    def probabilities(self, token_scores: Tensor) -> Tensor:
        """A text's score for each concept, from 0 to 1: [T, C, 2] -> [C]. An empty text scores 0."""
        if not len(token_scores):
            return torch.zeros(len(self), dtype=torch.float64)
        odds = best_stretch(token_scores, self.floor)
        return discounted(odds, len(token_scores), self.negative_mean, self.negative_std).sigmoid()


def stretches(token_scores: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """The peak and the mean of the stretch that ends at each token: [T, C, 2] -> [T, C] twice."""
    peaks, means = token_scores.double().unbind(dim=2)
    before = (0, 0, STRETCH - 1, 0)
    lengths = torch.arange(1, len(means) + 1).clamp(max=STRETCH)[:, None]
    sums = nn.functional.pad(means, before).unfold(0, STRETCH, 1).sum(dim=2)
    return (
        nn.functional.pad(peaks, before, value=-torch.inf).unfold(0, STRETCH, 1).amax(dim=2),
        (sums / (lengths + SHRINKAGE)).maximum(floor),
    )


def best_stretch(token_scores: Tensor, floor: Tensor) -> Tensor:
    """The log-odds of a text's best stretch: [T, C, 2] -> [C].

    Only stretches of full length count, unless the whole text is shorter than one.
    """
    peaks, means = stretches(token_scores, floor)
    return (peaks + means)[min(len(peaks), STRETCH) - 1 :].amax(dim=0)


def discounted(odds: Tensor, tokens: int, negative_mean: Tensor, negative_std: Tensor) -> Tensor:
    """Lower the log-odds of a text's best stretch, [..., C], since a long text has more stretches to try.

    The scores of negative stretches are taken as normally distributed. The result is as rare for one of them
    as `odds` is for the best of this many. Strong evidence loses little, so padding does not hide it. The
    discount is at most what the median of that best gains over the mean.
    """
    count = tokens / STRETCH
    if count <= 1:
        return odds
    z = (odds - negative_mean) / negative_std
    median = ndtri(z.new_tensor(0.5 ** (1 / count)))
    as_rare = -ndtri(-(count * log_ndtr(z)).expm1())
    discount: Tensor = (z - as_rare).clamp(min=0).minimum(median)
    return odds - negative_std * discount
