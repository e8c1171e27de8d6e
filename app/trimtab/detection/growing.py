"""Score a text that grows, as `/detect` would score it so far, without reading a finished sentence again."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from trimtab.detection.backlog import Backlog, Reading
from trimtab.detection.findings import Finding, Findings, worst
from trimtab.detection.scorer import Scorer
from trimtab.detection.states import States
from trimtab.detection.text import parts
from trimtab.detection.text.passages import MOST_SEGMENTS, Passages
from trimtab.detection.text.segments import Key, Segment
from trimtab.engine.tasks import Task
from trimtab.errors import check_limit


@dataclass(frozen=True)
class Tail:
    """A text as it stood when it was queued, and the reading of its end."""

    text: str
    reading: Reading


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
        self._backlog = backlog
        self._keeps_states = keeps_states
        self._start = 0  # of what later text may change
        self._before: list[Segment] = []  # the last segments before it
        self._gists: dict[Key, Any] = {}

    def queue(self, text: str) -> Tail:
        """Put the end of the text, as it now stands, in line for the reader."""
        cut = partial(self._scorer.segmenter.segments, text, self._start)
        reading = Reading(
            self._scorer.detectors, cut, self._gists, self.states if self._keeps_states else None
        )
        return Tail(text, self._backlog.add(reading))

    def score(self, tail: Tail, settled: int) -> Task[Scored | None]:
        """Score a queued tail, or give None if it is blank. The first `settled` characters never change."""
        yield from self._backlog.read(tail.reading, self._scorer.reader.batch_tokens)
        if not tail.reading.segments:
            return None
        segments = [*self._before, *tail.reading.segments]
        passages = Passages.of([segments])
        passages = passages.where(passages.stop > len(self._before))
        self._gists = {one.key: self._gists[one.key] for one in segments}
        self.states = {key: states for key, states in self.states.items() if key in self._gists}
        odds = self._scorer.detectors.score(passages, segments, [self._gists[one.key] for one in segments])
        self._start = parts.settled(tail.text[:settled], self._start)
        closed = sum(one.part.start < self._start for one in segments)
        self._before = segments[:closed][1 - MOST_SEGMENTS :]
        return Scored(segments, passages, odds, passages.stop <= closed)


class Follower:
    """Scores a text that another server streams, on the reader's thread."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._growing = GrowingText(scorer, scorer.backlog)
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
            scores = await scorer.read(self._scores(tail), tail.reading)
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
