"""What a further model adds to a segment's log-odds: a classifier, or a tuned copy of the reader."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from trimtab.detection.findings import whole_words
from trimtab.detection.heads import Head, Heads
from trimtab.detection.screen import BAR, Screen
from trimtab.detection.states import Encoder, States
from trimtab.detection.text.passages import Passages
from trimtab.detection.text.segments import Segment
from trimtab.engine.reader import Classified, Classifier, TunedPass
from trimtab.errors import ComputationFailed

_STIRRED = -4.0  # the log-odds of some label, below which a classifier is not asked about single words
_LEAST_GUESS = -1.0  # that counts against the rest of a detector, since friendly words calm a guess too
_WORD_ODDS = 8.0  # about how far a word that a classifier is sure of moves a sentence


class Source(Protocol):
    """An `Encoder` whose results say something of each token, for each of its L outputs."""

    def __call__(self, segments: Sequence[Segment]) -> Sequence[Any]: ...

    def outputs(self, results: Sequence[Any]) -> Tensor:
        """[S, L]"""

    def by_token(self, segments: Sequence[Segment], results: Sequence[Any]) -> Tensor:
        """[T, L]. Behind a screen, a segment may have no result."""


@dataclass(frozen=True)
class Classifying:
    """The `Source` that has a classifier read each segment's folded text."""

    classifier: Classifier

    def __call__(self, segments: Sequence[Segment]) -> Sequence[Classified]:
        return self.classifier([one.text for one in segments])

    def outputs(self, results: Sequence[Classified]) -> Tensor:
        return torch.stack([one.odds for one in results])

    def by_token(self, segments: Sequence[Segment], results: Sequence[Classified | None]) -> Tensor:
        """What the classifier makes of each token's word alone. That needs nothing of its insides."""
        words = list[str]()
        for segment, result in zip(segments, results, strict=True):
            words += (
                _words(segment) if not result or result.odds.max() > _STIRRED else [""] * len(segment.tokens)
            )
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

    def outputs(self, results: Sequence[Tensor]) -> Tensor:
        return torch.stack([one.mean() for one in results])[:, None]

    def by_token(self, segments: Sequence[Segment], results: Sequence[Tensor]) -> Tensor:
        return torch.cat([one - one.mean() for one in results])[:, None]


@dataclass(frozen=True)
class Addend:
    """A linear function of a source's L outputs and, for a classifier that has learned, of its views."""

    source: Source
    output_weights: Tensor  # [L]
    head: Head | None = None
    screen: Screen | None = None
    """If it has one, the source reads only the segments that may matter."""


class _Alike:
    """Addends with one source and one screen, each of which belongs to one of some `columns`."""

    def __init__(self, members: Mapping[int, Addend]) -> None:
        self.columns, addends = torch.tensor([*members]), [*members.values()]
        self.source, self.screen = addends[0].source, addends[0].screen
        self.output_weights = torch.stack([one.output_weights for one in addends], dim=1)
        self._heads = Heads(heads) if (heads := [one.head for one in addends if one.head]) else None

    def odds(self, results: Sequence[Any]) -> Tensor:
        odds = self.source.outputs(results) @ self.output_weights
        return odds + self._heads(torch.stack([one.views for one in results])) if self._heads else odds

    def of_states(
        self, segments: Sequence[Segment], states: Sequence[States], rest: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A detector takes a guess or the real result by its own odds, whatever others have had read."""
        if not self.screen:
            return (odds := self.odds([one[self.source] for one in states])), torch.zeros_like(
                odds, dtype=torch.bool
            )
        odds = self.odds(guesses := self.screen.guesses(segments, states))
        wanted = (odds.clamp(min=_LEAST_GUESS) + rest[:, self.columns] > BAR) | torch.tensor(
            [[one.doubtful] for one in guesses]
        )
        if rows := wanted.any(dim=1).nonzero()[:, 0].tolist():
            if unread := [at for at in rows if self.source not in states[at]]:
                for at, result in zip(unread, self.source([segments[at] for at in unread]), strict=True):
                    states[at][self.source] = result
            odds[rows] = self.odds([states[at][self.source] for at in rows]).where(wanted[rows], odds[rows])
        return odds, ~wanted


class Added:
    """The `Detectors` of C concepts, each of which is the sum of its addends."""

    def __init__(self, members: Sequence[Sequence[Addend]]) -> None:
        alike = defaultdict[object, dict[int, Addend]](dict)
        for column, its in enumerate(members):
            for one in its:
                alike[one.source, one.screen, bool(one.head)][column] = one
        self._count, self._groups = len(members), list(map(_Alike, alike.values()))
        self.encoders: Set[Encoder] = {
            one.screen.reader if one.screen else one.source for one in self._groups
        }

    def odds(
        self, segments: Sequence[Segment], states: Sequence[States], rest: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What they add for each segment, and whether that is a guess, given the most that it is added to.

        All three are [S, C].
        """
        odds, guessed = torch.zeros_like(rest), torch.zeros_like(rest, dtype=torch.bool)
        for group in self._groups:
            more, guessed[:, group.columns] = group.of_states(segments, states, rest + odds)
            odds.index_add_(1, group.columns, more)
        return odds, guessed

    def of_results(self, results: Sequence[Any]) -> Tensor:
        """The same from the results of their one source."""
        (group,) = self._groups
        return group.odds(results)

    def gists(self, segments: Sequence[Segment], states: Sequence[States]) -> Sequence[Tensor]:
        return self.odds(segments, states, torch.zeros(len(segments), self._count))[0].unbind()

    def score(self, passages: Passages, segments: Sequence[Segment], gists: Sequence[Tensor]) -> Tensor:
        return passages.counted(passages.mean(torch.stack(list(gists))))

    def salience(self, segments: Sequence[Segment], states: Sequence[States]) -> Tensor:
        sources = {group.source for group in self._groups}
        found = {one: one.by_token(segments, [its.get(one) for its in states]) for one in sources}
        salience = torch.zeros(sum(len(one.tokens) for one in segments), self._count)
        for group in self._groups:
            salience.index_add_(1, group.columns, found[group.source] @ group.output_weights.clamp(min=0))
        return salience


def _words(segment: Segment) -> list[str]:
    """The word that each token is in."""
    text = segment.part.text.text
    return [text[start:end] for place in segment.offsets for start, end, _ in whole_words(text, [(place, 0)])]
