"""A request's detectors, ready to score texts. Every protocol takes its scores from here."""

import asyncio
import sys
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from trimtab.detection import scoring
from trimtab.detection.backlog import Backlog, Reading
from trimtab.detection.findings import Finding, Findings
from trimtab.detection.kinds.protocol import Detectors
from trimtab.detection.matching import Matching
from trimtab.detection.states import Encoder, States
from trimtab.detection.text.passages import Passages
from trimtab.detection.text.segments import Segment, Segmenter
from trimtab.engine.reader import Reader
from trimtab.engine.tasks import Task
from trimtab.errors import LimitExceeded, check_limit

T = TypeVar("T")
_SHORT = 1000  # characters. Up to here, hops between threads would cost more than the work that they move.


@dataclass(frozen=True)
class SideBySide:
    """The `Detectors` of several kinds as one, whose columns are theirs in turn."""

    kinds: Sequence[Detectors[Any]]

    @cached_property
    def encoders(self) -> Set[Encoder]:
        return {encoder for kind in self.kinds for encoder in kind.encoders}

    def gists(self, segments: Sequence[Segment], states: Sequence[States]) -> Sequence[Any]:
        return list(zip(*(kind.gists(segments, states) for kind in self.kinds), strict=True))

    def score(self, passages: Passages, segments: Sequence[Segment], gists: Sequence[Any]) -> Tensor:
        by_kind = zip(self.kinds, zip(*gists, strict=True), strict=True)
        return torch.cat([kind.score(passages, segments, its) for kind, its in by_kind], dim=1)

    def salience(self, segments: Sequence[Segment], states: Sequence[States]) -> Tensor:
        return torch.cat([kind.salience(segments, states) for kind in self.kinds], dim=1)


@dataclass(frozen=True)
class Scorer:
    """Some of a request's detectors, and the request's limits.

    Those that score passages have `places` and `thresholds`, and the exact ones are in `matching`.
    """

    reader: Reader
    segmenter: Segmenter
    detectors: Detectors[Any]
    places: Sequence[int]
    thresholds: Sequence[float]
    max_characters: int
    max_tokens: int
    caller: str
    matching: Matching = field(default_factory=Matching)
    backlog: Backlog = field(default_factory=Backlog)
    """That of the reader's thread."""

    def __bool__(self) -> bool:
        return bool(self.places or self.matching)

    async def detect(self, texts: Sequence[str], with_spans: bool = False) -> list[Findings]:
        check_limit("Characters in texts", size := sum(map(len, texts)), self.max_characters)
        found: list[Findings] = [{} for _ in texts]
        if self.places and texts:
            scored = await self._scored(texts, with_spans, is_short=size + 20 * len(texts) <= _SHORT)
            found = [dict(zip(self.places, its, strict=True)) for its in scored]
        if self.matching and texts:
            matched = await asyncio.to_thread(self.matching.findings, texts, with_spans)
            found = [its | more for its, more in zip(found, matched, strict=True)]
        return found

    async def _scored(self, texts: Sequence[str], with_spans: bool, is_short: bool) -> list[list[Finding]]:
        async def run(work: Callable[[], T]) -> T:
            return work() if is_short else await asyncio.to_thread(work)

        segmented, most = await run(partial(self._segment, texts)), self.reader.batch_tokens
        reading = Reading(self.detectors, lambda: chain(*segmented))
        await self.read(self.backlog.read(reading, most), reading if is_short else None)
        found, flags = await run(partial(scoring.findings, segmented, reading, self.thresholds, with_spans))
        if flags:
            salient = await self.read(scoring.salience(flags, self.detectors, most))

            def mark() -> None:
                for flag in flags:
                    its, least = found[flag.text], self.thresholds[flag.column]
                    its[flag.column] = scoring.marked(
                        its[flag.column], texts[flag.text], flag, salient, least
                    )

            await run(mark)
        return found

    async def read(self, task: Task[T], waiting: Reading | None = None) -> T:
        """Run a task on the reader's thread. Until then, another's pass may take along what is `waiting`."""
        if waiting:
            self.backlog.add(waiting)
        try:
            return await self.reader.run(task, caller=self.caller)
        finally:
            if waiting:
                self.backlog.withdraw(waiting)

    async def flags(self, texts: Sequence[str]) -> list[bool]:
        """Whether any detector flags each text."""
        return [any(one.flagged for one in its.values()) for its in await self.detect(texts)]

    async def scores(self, texts: Sequence[str]) -> list[float]:
        """Each text's highest score."""
        return [max(one.score for one in its.values()) for its in await self.detect(texts)]

    def unlimited(self) -> "Scorer":
        """The same without a request's limits, for a job, whose size was checked when it was accepted."""
        return replace(self, max_characters=sys.maxsize, max_tokens=sys.maxsize)

    def _segment(self, texts: Sequence[str]) -> list[list[Segment]]:
        segmented: list[list[Segment]] = [[] for _ in texts]
        left = limit = self.max_tokens
        for text, its in zip(texts, segmented, strict=True):
            for segment in self.segmenter.segments(text):
                its.append(segment)
                if (left := left - len(segment.tokens)) < 0:
                    raise LimitExceeded(
                        f"Tokens in texts: there are more than the limit of {limit}.", limit=limit
                    )
        return segmented


Choose: TypeAlias = Callable[[tuple[int, ...]], Scorer]
"""Gives the scorer for those of a request's detectors that are at some places."""
