"""A concept's detector: from a passage's features to the log-odds that it shows the concept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from trimtab.detection.features import hashed_ngrams
from trimtab.detection.passages import Passages
from trimtab.detection.segments import Segment
from trimtab.errors import ComputationFailed
from trimtab.references import Reference

_NGRAM_SALIENCE = 0.2  # a word has many n-grams, which would otherwise drown its states


@dataclass(frozen=True)
class Detector:
    """A linear function of a passage's V views and its n-grams, which gives calibrated log-odds."""

    centre: Tensor  # [V, D]. A view is standardised by these two, and then scaled to a length of 1.
    spread: Tensor  # [V, D]
    weights: Tensor  # [V, D]
    ngram_weights: Tensor  # [BUCKETS]
    bias: Tensor  # [1]
    background_scores: Tensor
    """The held-out scores of the built-in negatives, if those stood in for the concept's own. Else empty."""


class Detectors:
    """The detectors of C concepts on one reader, so that one reading serves them all."""

    def __init__(self, members: Sequence[Detector]) -> None:
        self._ngram_weights = [one.ngram_weights.numpy() for one in members]
        self._centre, self._spread, self._weights, self._bias = (
            torch.stack([getattr(one, name) for one in members])
            for name in ("centre", "spread", "weights", "bias")
        )

    def __len__(self) -> int:
        return len(self._bias)

    def odds(self, passages: Passages, views: Tensor, ngrams: csr_array) -> Tensor:
        """The log-odds of passages, [P, C], from their segments' views and n-grams."""
        turned = (directions(some[:, None], self._centre, self._spread) for some in passages.views(views))
        dense = torch.cat([(some * self._weights).sum(dim=(2, 3)) for some in turned])
        sparse = np.hstack(
            [[some @ weights for weights in self._ngram_weights] for some in passages.ngrams(ngrams)]
        )
        odds = dense + torch.from_numpy(sparse).T + self._bias.T
        if not odds.isfinite().all():  # NaN is below every threshold, and would pass as clean
            raise ComputationFailed("The reader's responses to this text are not finite.")
        return odds

    def salience(self, states: Tensor, segments: Sequence[Segment]) -> Tensor:
        """How much each token of some segments speaks for each concept: [T, depths, D] -> [T, C].

        It is what the token's states and n-grams would add to the log-odds of a typical sentence.
        """
        slopes, centre = (self._weights / self._spread)[:, :-1].flatten(1), self._centre[:, :-1].flatten(1)
        by_state = (states.flatten(1) @ slopes.to(states).T).cpu() - (slopes * centre).sum(dim=1)
        rows, buckets, middles = hashed_ngrams([segment.text for segment in segments])
        owners = np.repeat(np.arange(len(segments)), [len(segment.tokens) for segment in segments])
        starts = np.array([start for segment in segments for start in segment.starts])
        line = 1 + max(len(segment.text) for segment in segments)
        tokens = np.searchsorted(owners * line + starts, rows * line + middles.clip(0, line - 1), "right") - 1
        by_ngram = np.stack(
            [np.bincount(tokens, one[buckets], len(states)) for one in self._ngram_weights], axis=1
        )
        return (by_state / math.sqrt(states.shape[-1])).add(torch.from_numpy(by_ngram), alpha=_NGRAM_SALIENCE)


def directions(views: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    """Standardise views, [..., V, D], and scale each to a length of 1."""
    return nn.functional.normalize((views - centre) / spread, dim=-1)


@dataclass(frozen=True)
class DetectorSpec:
    """A detector as a request or a policy names it."""

    concept: Reference
    threshold: float | None
    """None for the version's own."""


@dataclass(frozen=True)
class AppliedDetector:
    """A detector as it was applied, with its exact version and threshold."""

    name: str
    version: int
    threshold: float

    @property
    def spec(self) -> DetectorSpec:
        """What names this very detector again."""
        return DetectorSpec(Reference(self.name, self.version), self.threshold)
