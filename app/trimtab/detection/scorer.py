"""A request's detectors, ready to score texts. Every protocol takes its scores from here."""

import asyncio
import sys
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor

from trimtab.detection import scoring
from trimtab.detection.findings import Findings
from trimtab.detection.kinds.protocol import Detectors
from trimtab.detection.matching import Matching
from trimtab.detection.states import Encoder, States
from trimtab.detection.text.passages import Passages
from trimtab.detection.text.segments import Segment, Segmenter
from trimtab.engine.reader import Reader
from trimtab.errors import LimitExceeded, check_limit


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

    def __bool__(self) -> bool:
        return bool(self.places or self.matching)

    async def detect(self, texts: Sequence[str], with_spans: bool = False) -> list[Findings]:
        check_limit("Characters in texts", sum(map(len, texts)), self.max_characters)
        if not (self and texts):
            return [{} for _ in texts]
        segmented, matched = await asyncio.to_thread(
            lambda: (self._segment(texts if self.places else ()), self.matching.findings(texts, with_spans))
        )
        if not self.places:
            return matched
        segments = [segment for its in segmented for segment in its]
        work = scoring.read(segments, self.reader.batch_tokens, self.detectors, with_spans)
        kept = await self.reader.run(work, caller=self.caller)
        found = await asyncio.to_thread(
            scoring.findings, texts, segmented, kept, self.detectors, self.thresholds, with_spans
        )
        return [
            dict(zip(self.places, its, strict=True)) | more for its, more in zip(found, matched, strict=True)
        ]

    async def flags(self, texts: Sequence[str]) -> list[bool]:
        """Whether any detector flags each text."""
        return [any(one.flagged for one in its.values()) for its in await self.detect(texts)]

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
