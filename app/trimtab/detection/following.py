"""Score a text that grows, as `/detect` would score it so far, without reading a finished sentence again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import TypeAlias

import torch
from torch import Tensor

from trimtab.detection.detector import Detectors, Gist
from trimtab.detection.features import normalised
from trimtab.detection.text.parts import settled
from trimtab.detection.text.passages import MOST_SEGMENTS, Passages
from trimtab.detection.text.segments import Key, Segment, Segmenter
from trimtab.engine.encoder import Encode, Encoder
from trimtab.engine.reader import Task


@dataclass(eq=False)
class Excerpt:
    """The end of a text, from `start` on, with what is known of its segments."""

    encoder: Encoder
    segmenter: Segmenter
    text: str
    start: int
    gists: dict[Key, Gist]
    states: list[tuple[Segment, Tensor]] = field(default_factory=list)
    """Of the segments that have been read, and have no gist yet."""

    @cached_property
    def segments(self) -> list[Segment]:
        return list(self.segmenter.segments(self.text, self.start))

    @property
    def unread(self) -> list[Segment]:
        read = {segment.key for segment, _ in self.states}
        return [one for one in self.segments if one.key not in self.gists and one.key not in read]


Backlog: TypeAlias = dict[Excerpt, None]
"""The excerpts that a server's followers wait to have read, oldest first.

A pass for one sentence costs nearly as much as one for several, so whoever has a turn reads the others' too.
"""


class PassageFollower:
    """Follows one text with C detectors on a reader."""

    def __init__(
        self, encoder: Encoder, segmenter: Segmenter, detectors: Detectors, backlog: Backlog
    ) -> None:
        self._encoder = encoder
        self._segmenter = segmenter
        self._detectors = detectors
        self._backlog = backlog
        self._text = ""
        self._start = 0  # of what later text may change
        self._before: list[Segment] = []  # the last segments before it
        self._gists: dict[Key, Gist] = {}
        self._highest = torch.full([len(detectors)], -torch.inf)  # of the passages that end before it

    async def extend(self, more: str, caller: str) -> list[float] | None:
        """Add to the text, and return its score for each detector, or None while it is blank."""
        self._text += more
        excerpt = Excerpt(self._encoder, self._segmenter, self._text, self._start, self._gists)
        self._backlog[excerpt] = None
        try:
            return await self._encoder.run(partial(self._read_and_score, excerpt), caller=caller)
        finally:
            del self._backlog[excerpt]

    def _read_and_score(self, excerpt: Excerpt, encode: Encode) -> Task[list[float] | None]:
        self._keep_gists(excerpt)
        while excerpt.unread:
            others = [
                one for one in list(self._backlog) if one.encoder is self._encoder and one is not excerpt
            ]
            _read(encode, chain([excerpt], others), self._encoder.batch_tokens)
            self._keep_gists(excerpt)
            if excerpt.unread:
                yield 0
        highest = self._score(excerpt.segments) if excerpt.segments else self._highest
        return highest.double().sigmoid().tolist() if highest.isfinite().all() else None

    def _keep_gists(self, excerpt: Excerpt) -> None:
        if excerpt.states:
            segments, states = zip(*excerpt.states, strict=True)
            gists = self._detectors.gists(torch.cat(states), segments)
            self._gists.update(zip((one.key for one in segments), gists, strict=True))
            excerpt.states.clear()

    def _score(self, new: Sequence[Segment]) -> Tensor:
        """The whole text's log-odds, given the segments that follow `_before`. Close the settled ones."""
        segments = [*self._before, *new]
        passages = Passages.of([segments])
        passages = passages.where(passages.stop > len(self._before))
        counted = self._detectors.counted(passages, segments, [self._gists[one.key] for one in segments])
        highest = self._highest.maximum(passages.pool(counted)[0])
        self._start = settled(self._text, self._start)
        closed = sum(one.part.start < self._start for one in segments)
        self._highest = torch.cat([self._highest[None], counted[passages.stop <= closed]]).amax(dim=0)
        self._before = segments[:closed][1 - MOST_SEGMENTS :]
        self._gists = {one.key: self._gists[one.key] for one in (*self._before, *segments[closed:])}
        return highest


def _read(encode: Encode, excerpts: Iterable[Excerpt], batch_tokens: int) -> None:
    """Make one pass, for as many of the excerpts' unread segments as fit in it."""
    taken, total = [], 0
    for excerpt, segment in ((one, segment) for one in excerpts for segment in one.unread):
        taken.append((excerpt, segment))
        if (total := total + len(segment.tokens)) >= batch_tokens:
            break
    texts = [segment.tokens for _, segment in taken]
    states = normalised(encode(texts)).split(list(map(len, texts)))
    for (excerpt, segment), its in zip(taken, states, strict=True):
        excerpt.states.append((segment, its))
