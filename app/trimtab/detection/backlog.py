"""Segments that wait for a model's thread. Requests share its passes, which cost little more for several."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from trimtab.detection.kinds.protocol import Detectors
from trimtab.detection.states import States, read_together
from trimtab.detection.text.segments import Key, Segment
from trimtab.engine.tasks import Task


@dataclass(eq=False)
class Reading:
    """Segments that some detectors must read, and the gist of each under its key."""

    detectors: Detectors[Any]
    cut: Callable[[], Iterable[Segment]]
    """It is called on the model's thread."""
    gists: dict[Key, Any] = field(default_factory=dict)
    """A segment that has one already is not read."""
    states: dict[Key, States] | None = None
    """Where to keep the states too, if anywhere."""

    @cached_property
    def segments(self) -> list[Segment]:
        return list(self.cut())

    @cached_property
    def unread(self) -> list[Segment]:
        """Those that are alike come once."""
        return list({one.key: one for one in self.segments if one.key not in self.gists}.values())


class Backlog:
    """The readings that wait for one thread. Whichever has a turn takes along those that fit in its pass."""

    def __init__(self) -> None:
        self.waiting: dict[Reading, None] = {}

    def add(self, reading: Reading) -> Reading:
        self.waiting[reading] = None
        return reading

    def withdraw(self, reading: Reading) -> None:
        self.waiting.pop(reading, None)

    def read(self, reading: Reading, batch_tokens: int) -> Task[None]:
        self.withdraw(reading)
        while reading.unread:
            shares, room = {reading: 0}, batch_tokens
            while room > 0 and shares[reading] < len(reading.unread):
                shares[reading] += 1
                room -= len(reading.unread[-shares[reading]].tokens)
            for other in list(self.waiting):
                if 0 < len(other.unread) <= room >= (size := sum(len(one.tokens) for one in other.unread)):
                    shares[other], room = len(other.unread), room - size
            _read(shares)
            if reading.unread:
                yield 0


def _read(shares: dict[Reading, int]) -> None:
    """Read so many of each one's last unread segments, with one pass for each encoder."""
    taken = [(its, segment) for its, count in shares.items() for segment in its.unread[-count:]]
    read = read_together([(segment, its.detectors.encoders) for its, segment in taken])
    alike = defaultdict[int, list[tuple[Reading, Segment, States]]](list)
    for (its, segment), found in zip(taken, read, strict=True):
        alike[id(its.detectors)].append((its, segment, found))
    for members in alike.values():
        (first, *_), segments, states = zip(*members, strict=True)
        for (its, segment, found), gist in zip(members, first.detectors.gists(segments, states), strict=True):
            its.gists[segment.key] = gist
            if its.states is not None:
                its.states[segment.key] = found
    for its, count in shares.items():
        del its.unread[-count:]
