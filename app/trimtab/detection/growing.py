"""Score a text that grows, as `/detect` would score it so far, without reading a finished sentence again."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import torch
from torch import Tensor

from trimtab.detection.findings import Finding, Findings, worst
from trimtab.detection.scorer import Scorer
from trimtab.detection.states import States, read_together
from trimtab.detection.text import parts
from trimtab.detection.text.passages import MOST_SEGMENTS, Passages
from trimtab.detection.text.segments import Key, Segment
from trimtab.engine.tasks import Task
from trimtab.errors import check_limit


@dataclass(eq=False)
class Tail:
    """The end of a text, from `start` on, with what is known of its segments."""

    scorer: Scorer
    text: str
    start: int
    gists: dict[Key, Any]
    states: dict[Key, tuple[Segment, States]] = field(default_factory=dict)
    """Of the segments that have been read, and have no gist yet."""

    @cached_property
    def segments(self) -> list[Segment]:
        return list(self.scorer.segmenter.segments(self.text, self.start))

    @property
    def unread(self) -> list[Segment]:
        return [one for one in self.segments if one.key not in self.gists and one.key not in self.states]


Backlog: TypeAlias = dict[Tail, None]
"""The tails that wait to be read on one thread, oldest first.

A pass for one sentence costs nearly as much as one for several, so whoever has a turn reads the others' too.
"""


@dataclass(frozen=True)
class Scored:
    """The P passages that end in a tail. They may begin in the few `segments` before it."""

    segments: Sequence[Segment]
    passages: Passages
    odds: Tensor  # [P, C]
    closed: Tensor  # [P], whether later text can no longer change it


class GrowingText:
    """One text under a scorer's detectors. With `keeps_states`, `states` has those of its open segments."""

    def __init__(self, scorer: Scorer, backlog: Backlog, keeps_states: bool = False) -> None:
        self.states: dict[Key, States] = {}
        self._scorer = scorer
        self._backlog = backlog if scorer.detectors.encoders else {}
        self._keeps_states = keeps_states
        self._start = 0  # of what later text may change
        self._before: list[Segment] = []  # the last segments before it
        self._gists: dict[Key, Any] = {}

    def queue(self, text: str) -> Tail:
        """Put the end of the text, as it now stands, in line for the reader."""
        self._backlog[tail := Tail(self._scorer, text, self._start, self._gists)] = None
        return tail

    def withdraw(self, tail: Tail) -> None:
        self._backlog.pop(tail, None)

    def score(self, tail: Tail, settled: int) -> Task[Scored | None]:
        """Score a queued tail, or give None if it is blank. The first `settled` characters never change."""
        self.withdraw(tail)
        detectors = self._scorer.detectors
        self._keep_gists(tail)
        while tail.unread:
            self._read(chain([tail], list(self._backlog)))
            self._keep_gists(tail)
            if tail.unread:
                yield 0
        if not tail.segments:
            return None
        segments = [*self._before, *tail.segments]
        passages = Passages.of([segments])
        passages = passages.where(passages.stop > len(self._before))
        self._gists = {one.key: self._gists[one.key] for one in segments}
        self.states = {key: states for key, states in self.states.items() if key in self._gists}
        odds = detectors.score(passages, segments, [self._gists[one.key] for one in segments])
        self._start = parts.settled(tail.text[:settled], self._start)
        closed = sum(one.part.start < self._start for one in segments)
        self._before = segments[:closed][1 - MOST_SEGMENTS :]
        return Scored(segments, passages, odds, passages.stop <= closed)

    def _keep_gists(self, tail: Tail) -> None:
        if tail.states:
            read, tail.states = tail.states, {}
            segments, states = zip(*read.values(), strict=True)
            self._gists.update(zip(read, self._scorer.detectors.gists(segments, states), strict=True))
            if self._keeps_states:
                self.states.update(zip(read, states, strict=True))

    def _read(self, tails: Iterable[Tail]) -> None:
        """Make one pass of each encoder, for as many of the tails' unread segments as fit in it."""
        taken, total = [], 0
        for tail, segment in ((one, segment) for one in tails for segment in one.unread):
            taken.append((tail, segment))
            if (total := total + len(segment.tokens)) >= self._scorer.reader.batch_tokens:
                break
        read = read_together([(segment, tail.scorer.detectors.encoders) for tail, segment in taken])
        for (tail, segment), states in zip(taken, read, strict=True):
            tail.states[segment.key] = segment, states
        for tail in {tail for tail, _ in taken if not tail.unread}:
            self.withdraw(tail)


class Follower:
    """Scores a text that another server streams, on the reader's thread."""

    def __init__(self, scorer: Scorer, backlog: Backlog) -> None:
        self._scorer = scorer
        self._growing = GrowingText(scorer, backlog)
        self._text = ""
        self._closed = torch.empty(0, len(scorer.places))  # the highest log-odds of the closed passages
        self._matched: Findings = {}

    async def extend(self, more: str, context: int = 0) -> Findings:
        """Add to the text, and return what `Scorer.detect` would find in all of it.

        Exact kinds read it from `context` on. No match may run through that place, or past the end.
        """
        self._text += more
        scorer, scores = self._scorer, list[float]()
        check_limit("Characters in an answer", len(self._text), scorer.max_characters)
        if scorer.matching:
            matched = await asyncio.to_thread(scorer.matching.findings, [self._text[context:]])
            self._matched = worst([self._matched, *matched])
        if scorer.places:
            tail = self._growing.queue(self._text)
            try:
                scores = await scorer.reader.run(self._scores(tail), caller=scorer.caller)
            finally:
                self._growing.withdraw(tail)
        scored = zip(scorer.places, scores, scorer.thresholds, strict=bool(scores))
        found = {place: Finding(score, score >= least, None) for place, score, least in scored}
        return {place: replace(one, text=self._text) for place, one in (found | self._matched).items()}

    def _scores(self, tail: Tail) -> Task[list[float]]:
        every = self._closed
        if new := (yield from self._growing.score(tail, len(tail.text))):
            every = torch.cat([every, new.odds])
            if new.closed.any():
                self._closed = torch.cat([self._closed, new.odds[new.closed]]).amax(dim=0, keepdim=True)
        return every.amax(dim=0).double().sigmoid().tolist() if len(every) else []
