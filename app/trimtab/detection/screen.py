"""A screen guesses a classifier's result from the reader's, so that ordinary text need not be classified.

It is a ridge regression on the built-in sentences. A long sentence's gist hides an insult that is a small
part of it, so a second one guesses at its windows. `scripts/fit-starters` makes those of the default models.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import re2
import torch
from torch import Tensor, nn

from trimtab.detection.heads import directions, views, window_views
from trimtab.detection.states import ReaderStates, States
from trimtab.detection.text.passages import phrases, windows
from trimtab.detection.text.segments import Segment
from trimtab.engine.reader import Classified, Classifier, Reader
from trimtab.sentences.built_in import built_in

BAR = 0.0
"""The log-odds above which a detector does not trust a guess, and has the classifier read the segment."""

_FOLDER = Path(__file__).with_name("screens")
_STIRRED = -2.0  # the guessed log-odds of some label, above which no detector trusts it
_BURIED = -3.0  # the same for a window
_RANK, _RIDGE = 64, 2.0


@dataclass(frozen=True)
class Guess(Classified):
    doubtful: bool


@dataclass(frozen=True, eq=False)
class Screen:
    """A linear map from the `directions` of the reader's views, with a 1 after them, which are F in all."""

    reader: ReaderStates
    centre: Tensor  # [V, D]
    spread: Tensor  # [V, D]
    to_odds: Tensor  # [F, L]
    to_factors: Tensor  # [F, R]
    factors: Tensor  # [R, the classifier's views, its width]
    mean: Tensor  # [its views, its width]
    to_buried: Tensor  # [F], from a window to the classifier's highest log-odds for its text alone

    @classmethod
    def fitted(
        cls, reader: Reader, classifier: Classifier, segments: Sequence[Segment], long: Sequence[Segment]
    ) -> Self:
        """Fit one on some segments, and on the windows of `long` ones."""
        encoder = ReaderStates(reader)
        read = torch.cat([views(encoder(segments[at : at + 32])) for at in range(0, len(segments), 32)])
        x = _features(read, centre := read.mean(dim=0), spread := read.std(dim=0)).double()
        classified = classifier([one.text for one in segments])
        theirs, solved = torch.stack([one.views for one in classified]).double(), _ridge(x)
        to_odds = solved @ torch.stack([one.odds for one in classified]).double()
        to_views = solved @ ((theirs - theirs.mean(dim=0)) / theirs.std(dim=0)).flatten(1)
        basis = torch.linalg.svd(x @ to_views, full_matrices=False).Vh[:_RANK]
        factors = basis.view(-1, *theirs.shape[1:]) * theirs.std(dim=0)
        in_windows = torch.cat([_of_windows(*encoder([one])) for one in long])
        alone = classifier([one.spelled(*window) for one in long for window in windows(len(one.tokens))])
        highest = torch.stack([one.odds.max() for one in alone]).double()
        to_buried = _ridge(_features(in_windows, centre, spread).double()) @ highest
        tensors = centre, spread, to_odds, to_views @ basis.T, factors, theirs.mean(dim=0), to_buried
        return cls(encoder, *(one.float() for one in tensors))

    def save(self, classifier: Classifier) -> None:
        arrays = {name: one.half().numpy() for name, one in vars(self).items() if isinstance(one, Tensor)}
        np.savez_compressed(_file(self.reader.reader, classifier), allow_pickle=False, **arrays)

    def guess(self, read: Tensor) -> tuple[Tensor, Tensor]:
        """The classifier's log-odds, [S, L], and its views, from the reader's."""
        x = _features(read.float().cpu(), self.centre, self.spread)
        return x @ self.to_odds, torch.tensordot(x @ self.to_factors, self.factors, 1) + self.mean

    def guesses(self, segments: Sequence[Segment], states: Sequence[States]) -> list[Guess]:
        """They are left in the states, for other detectors."""
        if self not in states[0]:
            odds, guessed = self.guess(views([one[self.reader] for one in states]))
            stirred = (~(odds.amax(dim=1) <= _STIRRED)).tolist()
            for at, (segment, its) in enumerate(zip(segments, states, strict=True)):
                doubtful = (
                    stirred[at] or _alarm().search(segment.text) or self._buries(segment, its[self.reader])
                )
                its[self] = Guess(odds[at], guessed[at], bool(doubtful))
        return [one[self] for one in states]

    def _buries(self, segment: Segment, states: Tensor) -> bool:
        if not phrases(segment):
            return False
        odds = _features(_of_windows(states).float().cpu(), self.centre, self.spread) @ self.to_buried
        return not odds.max() <= _BURIED


def shipped_screen(reader: Reader, classifier: Classifier) -> Screen | None:
    """The screen for just these weights, if one comes with the product."""
    if not (file := _file(reader, classifier)).exists():
        return None
    with np.load(file, allow_pickle=False) as stored:
        return Screen(
            ReaderStates(reader), **{name: torch.from_numpy(stored[name]).float() for name in stored}
        )


def _file(reader: Reader, classifier: Classifier) -> Path:
    pair = f"{reader.info.fingerprint} {classifier.fingerprint}"
    return _FOLDER / f"{hashlib.sha256(pair.encode()).hexdigest()[:16]}.npz"


def _features(read: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    return nn.functional.pad(directions(read, centre, spread).flatten(1), (0, 1), value=10)


def _of_windows(states: Tensor) -> Tensor:
    return window_views(states, windows(len(states)))


def _ridge(x: Tensor) -> Tensor:
    """The matrix that turns the targets of these rows into weights."""
    solved: Tensor = torch.linalg.solve(x.T @ x + _RIDGE * torch.eye(x.shape[1]), x.T)
    return solved


@cache
def _alarm() -> re2._Regexp:
    """Words that the classifier knows and the reader may not, and any word with stars for letters."""
    words = (f"\\b{word}\\b".replace("\\b*", "").replace("*\\b", "") for word in built_in("alarming-words"))
    return re2.compile("|".join([*words, r"\pL[*#@$%!]+\pL|\pL\*\*"]))
