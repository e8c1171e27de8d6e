"""What a further model adds to a segment's log-odds: a classifier, or a tuned copy of the reader."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from trimtab.detection.findings import whole_words
from trimtab.detection.states import States
from trimtab.detection.text.passages import Passages
from trimtab.detection.text.segments import Segment
from trimtab.engine.reader import Classified, Classifier, TunedPass
from trimtab.errors import ComputationFailed

_STIRRED = -4.0  # the log-odds of some label, below which a classifier is not asked about single words
_WORD_ODDS = 8.0  # about how far a word that a classifier is sure of moves a sentence


class Source(Protocol):
    """An `Encoder` whose results say something of each token, for each of its L outputs."""

    def __call__(self, segments: Sequence[Segment]) -> Sequence[Any]: ...

    def by_token(self, segments: Sequence[Segment], results: Sequence[Any]) -> Tensor:
        """[T, L]"""


@dataclass(frozen=True)
class Classifying:
    """The `Source` that has a classifier read each segment's folded text."""

    classifier: Classifier

    def __call__(self, segments: Sequence[Segment]) -> Sequence[Classified]:
        return self.classifier([one.text for one in segments])

    def by_token(self, segments: Sequence[Segment], results: Sequence[Classified]) -> Tensor:
        """What the classifier makes of each token's word alone. That needs nothing of its insides."""
        words = [
            word if result.odds.max() > _STIRRED else ""
            for segment, result in zip(segments, results, strict=True)
            for word in _words(segment)
        ]
        distinct, chances = [*{*words} - {""}], {"": torch.zeros(len(self.classifier.labels))}
        if distinct:
            chances.update(
                zip(distinct, (one.odds.sigmoid() for one in self.classifier(distinct)), strict=True)
            )
        return _WORD_ODDS * torch.stack([chances[word] for word in words])


@dataclass(frozen=True)
class Tuned:
    """The `Source` that is a tuned copy of the reader."""

    run: TunedPass

    def __call__(self, segments: Sequence[Segment]) -> Sequence[Tensor]:
        if not (odds := self.run([one.tokens for one in segments])).isfinite().all():
            raise ComputationFailed("The tuned reader's responses to this text are not finite.")
        return torch.split(odds, [len(one.tokens) for one in segments])

    def by_token(self, segments: Sequence[Segment], results: Sequence[Tensor]) -> Tensor:
        return torch.cat([one - one.mean() for one in results])[:, None]


class Addend(Protocol):
    @property
    def source(self) -> Source: ...

    @property
    def output_weights(self) -> Tensor:
        """[L]"""

    def odds(self, results: Sequence[Any]) -> Tensor:
        """What it adds for each of S segments, [S]."""


@dataclass(frozen=True)
class ClassifierAddend:
    """A linear function of a classifier's log-odds and, once it has learned from labels, of its views."""

    source: Classifying
    output_weights: Tensor
    centre: Tensor | float = 0  # [V, D], as are the next two
    spread: Tensor | float = 1
    weights: Tensor | float = 0

    def odds(self, results: Sequence[Classified]) -> Tensor:
        turned = directions(torch.stack([one.views for one in results]).float(), self.centre, self.spread)
        return torch.stack([one.odds for one in results]) @ self.output_weights + (turned * self.weights).sum(
            dim=(1, 2)
        )


@dataclass(frozen=True)
class TunedAddend:
    source: Tuned
    output_weights: Tensor

    def odds(self, results: Sequence[Tensor]) -> Tensor:
        return torch.stack([one.mean() for one in results]) * self.output_weights


@dataclass(frozen=True)
class Added:
    """The `Detectors` of C concepts, each of which is the sum of its addends."""

    members: Sequence[Sequence[Addend]]

    @property
    def encoders(self) -> Set[Source]:
        return {addend.source for its in self.members for addend in its}

    def gists(self, segments: Sequence[Segment], states: Sequence[States]) -> Sequence[Tensor]:
        odds = torch.zeros(len(segments), len(self.members))
        for column, its in enumerate(self.members):
            for addend in its:
                odds[:, column] += addend.odds([one[addend.source] for one in states])
        return odds.unbind()

    def score(self, passages: Passages, segments: Sequence[Segment], gists: Sequence[Tensor]) -> Tensor:
        return passages.counted(passages.mean(torch.stack(list(gists))))

    def salience(self, segments: Sequence[Segment], states: Sequence[States]) -> Tensor:
        found = {one: one.by_token(segments, [its[one] for its in states]) for one in self.encoders}
        salience = torch.zeros(sum(len(one.tokens) for one in segments), len(self.members))
        for column, its in enumerate(self.members):
            for addend in its:
                salience[:, column] += found[addend.source] @ addend.output_weights.clamp(min=0)
        return salience


def directions(views: Tensor, centre: Tensor | float, spread: Tensor | float) -> Tensor:
    """Standardise views, [..., V, D], and scale each to a length of 1."""
    return nn.functional.normalize((views - centre) / spread, dim=-1)


def _words(segment: Segment) -> list[str]:
    """The word that each token is in."""
    text = segment.part.text.text
    return [text[start:end] for place in segment.offsets for start, end, _ in whole_words(text, [(place, 0)])]
