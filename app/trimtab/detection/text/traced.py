"""A text that remembers where each of its characters came from, so that spans point into the text as sent."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import regex

Change: TypeAlias = tuple[int, int, str]
"""The start and the end of some characters, and the text that takes their place."""
_Move: TypeAlias = tuple[int, int, int, int]
"""Where a change's text starts and ends, and where the characters that it replaced did."""


@dataclass
class Traced:
    """A text, with the way back from its characters to those that it was made from."""

    text: str
    _passes: list[list[_Move]] = field(default_factory=list)

    def change(self, changes: Iterable[Change]) -> None:
        """Apply changes that are in order and do not overlap."""
        parts, moves, done, shift = [], [], 0, 0
        for start, end, new in changes:
            parts += [self.text[done:start], new]
            if len(new) != end - start:
                moves.append((start + shift, start + shift + len(new), start, end))
            done, shift = end, shift + len(new) - (end - start)
        self.text = "".join([*parts, self.text[done:]])
        if moves:
            self._passes.append(moves)

    def replace(self, pattern: regex.Pattern[str], new: Callable[[str], str] | str) -> None:
        # The search keeps the GIL, since to win it back from the reader would take far longer.
        matches = pattern.finditer(self.text, concurrent=False)
        self.change((*one.span(), new if isinstance(new, str) else new(one[0])) for one in matches)

    def cut(self, start: int = 0, end: int | None = None) -> "Traced":
        """Some of its characters, as a text that can be changed by itself."""
        return Traced(self.text[start:end], [*self._passes, [(0, 0, 0, start)]])

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """The characters that those from `start` to `end` came from."""
        for moves in reversed(self._passes):
            start, end = _before(moves, start)[0], _before(moves, end - 1)[1]
        return start, end


def _before(moves: list[_Move], place: int) -> tuple[int, int]:
    if not (passed := bisect_right(moves, place, key=lambda move: move[0])):
        return place, place + 1
    _, new_end, start, end = moves[passed - 1]
    return (start, end) if place < new_end else (place - new_end + end, place - new_end + end + 1)
