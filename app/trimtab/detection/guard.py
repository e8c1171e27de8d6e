"""A guard has a continuation read as it is written, and rewinds it when a detector fires.

Its monitors read the text and not the tokens drawn, so a word that was drawn in unusual pieces reads as
`/detect` reads it. They judge each part by itself, and a text never scores more than its highest part. So
`/detect` flags nothing that a guard lets by.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import Protocol, Self

import torch
from torch import Tensor

from trimtab.detection.text.seam import LONGEST_WORD, continues
from trimtab.engine.writer import Accept, Encoding, Halt, Reading, Review, Rewind, Verdict

HELD_TOKENS = 16  # the most tokens that are held back from the caller, so that they can still be rewound
_BACK = 3  # tokens before the blamed one that a rewind also takes back
_NEAR = 4  # tokens after a trip, among which every other one is judged
# Log-odds added to a detector that has tripped, since redrawing favours texts that only just pass.
_WARINESS = 1.5


@dataclass(frozen=True)
class Trip:
    """A monitor's finding that some of its C detectors flag the text."""

    fired: Tensor  # [C], of booleans
    blamed: int
    """Where the token that is most to blame ends, in characters of the text."""


@dataclass(frozen=True)
class Look:
    """What a monitor wants read, and the function that then judges the text, given the outputs."""

    readings: Sequence[Reading | Encoding]
    judge: Callable[[Sequence[Tensor]], Trip | None]


class Monitor(Protocol):
    """Follows one choice's text with detectors that share a model."""

    every: int
    """How many tokens may be drawn before the next look: at most `HELD_TOKENS`. A look may change it."""
    cache_tokens: int

    def look(self, text: str, settled: int, wariness: Tensor) -> Look:
        """Judge what is new, with `wariness`, [C], added to the log-odds.

        `settled` characters will never change.
        """

    def fresh(self) -> Self:
        """A monitor with the same detectors, which has seen no text."""


class Guard:
    """The controller that guards one choice against all of its concepts. A *piece* is a drawn token's text.

    Each monitor comes with the places that its detectors have in `trips`. `stem` is the start of a word that
    the prompt leaves unfinished.
    """

    def __init__(
        self, monitors: Sequence[tuple[Monitor, Sequence[int]]], max_rewinds: int, stem: str = ""
    ) -> None:
        self.cache_tokens = max(monitor.cache_tokens for monitor, _ in monitors)
        self.trips = [0] * (1 + max(place for _, places in monitors for place in places))
        self._monitors = monitors
        self._stem = stem
        self._max_rewinds = self._rewinds_left = max_rewinds
        self._text = ""
        self._ends = [0]  # how many characters each number of pieces has
        self._clean = [0]  # the numbers of pieces at which the text was judged, and passed
        self._settled = 0
        self._near_until = 0

    @property
    def _every(self) -> int:
        return min(monitor.every for monitor, _ in self._monitors)

    def passed(self, pieces: int) -> bool:
        """Whether the text of just so many settled pieces was judged.

        An encoder may score a prefix higher.
        """
        return self._clean[bisect_right(self._clean, pieces) - 1] == pieces

    def review(self, pieces: Sequence[str], finished: bool) -> Verdict | Review:
        """Every few tokens, ask for the readings that the monitors need."""
        for piece in pieces[len(self._ends) - 1 :]:
            self._text += piece
            self._ends.append(len(self._text))
        count = len(pieces)
        if not finished and count - self._clean[-1] < (2 if count <= self._near_until else self._every):
            return Accept(self._settled)
        # The last half of the rewinds go to any text that passes, since settled words may keep it near the
        # line.
        wariness = _WARINESS * (2 * self._rewinds_left >= self._max_rewinds) * torch.tensor(self.trips).bool()
        looks = self._looks(wariness)

        def judge(outputs: Sequence[Tensor]) -> Verdict:
            rest, blamed, fired = iter(outputs), [], set[int]()
            for look, places, before in looks:
                if trip := look.judge(list(islice(rest, len(look.readings)))):
                    blamed.append(max(trip.blamed - len(before), 1))
                    fired.update(compress(places, trip.fired.tolist()))
            for place in fired:
                self.trips[place] += 1
            return self._take_back(min(blamed)) if blamed else self._accept(count)

        return Review([reading for look, _, _ in looks for reading in look.readings], judge)

    def _looks(self, wariness: Tensor) -> list[tuple[Look, Sequence[int], str]]:
        """Each monitor's look, with its places and what it reads before the text.

        Until a word that began in the prompt is settled, the text is read with that word's stem and without.
        Both may use the companion row, so neither can rely on what an earlier look left there.
        """
        settled = self._ends[self._settled]
        watching = []
        if continues(self._stem, self._text) and settled < LONGEST_WORD and " " not in self._text[:settled]:
            watching = [(monitor.fresh(), places, self._stem) for monitor, places in self._monitors]
            self._monitors = [(monitor.fresh(), places) for monitor, places in self._monitors]
        watching += [(monitor, places, "") for monitor, places in self._monitors]
        return [
            (monitor.look(before + self._text, len(before) + settled, wariness[list(places)]), places, before)
            for monitor, places, before in watching
        ]

    def _accept(self, count: int) -> Verdict:
        self._clean.append(count)
        oldest = self._clean[bisect_left(self._clean, count + self._every - HELD_TOKENS)]
        self._settled = max(self._settled, oldest)
        return Accept(self._settled)

    def _take_back(self, character: int) -> Verdict:
        """Rewind to before the piece that holds a character, or halt if no rewinds are left."""
        blamed = max(bisect_left(self._ends, min(character, len(self._text))) - 1, self._settled)
        if not self._rewinds_left:
            return Halt(self._clean[bisect_right(self._clean, blamed) - 1])
        self._rewinds_left -= 1
        self._near_until = blamed + _NEAR
        keep = max(blamed - _BACK, self._settled)
        del self._clean[bisect_right(self._clean, keep) :], self._ends[keep + 1 :]
        self._text = self._text[: self._ends[keep]]
        return Rewind(keep, blamed)
