"""A panel is those of a request's detectors that read with one model, and so share a reading of each text."""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from trimtab.detection import scoring
from trimtab.detection.detector import Detectors
from trimtab.detection.findings import Finding
from trimtab.detection.following import Backlog, PassageFollower
from trimtab.detection.monitor import PassageMonitor
from trimtab.detection.text.segments import Segment, Segmenter
from trimtab.detection.token_level import scoring as token_scoring
from trimtab.detection.token_level.detector import TokenDetectors
from trimtab.detection.token_level.features import Encoded, Featurizer
from trimtab.detection.token_level.monitor import TokenMonitor
from trimtab.engine.encoder import Encoder
from trimtab.engine.reader import Reader
from trimtab.errors import LimitExceeded

_OVERLAP = 200  # characters


@dataclass(frozen=True)
class ReaderPanel:
    """Detectors on a reader, with their thresholds."""

    encoder: Encoder
    segmenter: Segmenter
    detectors: Detectors
    thresholds: Sequence[float]

    async def detect(
        self, texts: Sequence[str], with_spans: bool, max_tokens: int, caller: str
    ) -> list[list[Finding]]:
        """Each text's finding for each detector."""
        segmented = await asyncio.to_thread(self._segment, texts, max_tokens)
        work = partial(
            scoring.scan,
            segments=[segment for its in segmented for segment in its],
            batch_tokens=self.encoder.batch_tokens,
            detectors=self.detectors,
            with_spans=with_spans,
        )
        read = await self.encoder.run(work, caller=caller)
        return await asyncio.to_thread(
            scoring.findings, texts, segmented, read, self.detectors, self.thresholds, with_spans
        )

    def monitor(self) -> PassageMonitor:
        return PassageMonitor(self.encoder, self.segmenter, self.detectors, self.thresholds)

    def follower(self, backlog: Backlog) -> PassageFollower:
        return PassageFollower(self.encoder, self.segmenter, self.detectors, backlog)

    def _segment(self, texts: Sequence[str], limit: int) -> list[list[Segment]]:
        segmented: list[list[Segment]] = [[] for _ in texts]
        left = limit
        for text, its in zip(texts, segmented, strict=True):
            for segment in self.segmenter.segments(text):
                its.append(segment)
                if (left := left - len(segment.tokens)) < 0:
                    raise _too_many_tokens(limit)
        return segmented


@dataclass(frozen=True)
class TokenPanel:
    """Token-level detectors on the served model, with their thresholds."""

    reader: Reader
    featurizer: Featurizer
    detectors: TokenDetectors
    thresholds: Sequence[float]

    async def detect(
        self, texts: Sequence[str], with_spans: bool, max_tokens: int, caller: str
    ) -> list[list[Finding]]:
        """Each text's finding for each detector."""
        encoded = await asyncio.to_thread(self._encode, texts, max_tokens)
        tokens = [one.tokens for one in encoded]
        work = partial(token_scoring.scan, featurizer=self.featurizer, detectors=self.detectors, texts=tokens)
        scores = await self.reader.run(work, caller=caller)
        judge = partial(
            token_scoring.findings,
            detectors=self.detectors,
            thresholds=self.thresholds,
            with_spans=with_spans,
        )
        return await asyncio.to_thread(list, map(judge, texts, encoded, scores))

    def monitor(self) -> TokenMonitor:
        return TokenMonitor(self.featurizer, self.detectors, self.thresholds)

    def follower(self, backlog: Backlog) -> "TokenFollower":
        return TokenFollower(self)

    def _encode(self, texts: Sequence[str], limit: int) -> list[Encoded]:
        encoded, left = [], limit
        for text in texts:
            if not (far_past := self.featurizer.surely_exceeds(text, left)):
                encoded.append(self.featurizer.encode(text))
                left -= len(encoded[-1].tokens)
            if far_past or left < 0:
                raise _too_many_tokens(limit)
        return encoded


class TokenFollower:
    """Follows a growing text with token-level detectors, which score a text by its highest stretch.

    Each addition is read after the end of the text before it. That leaves out most of the discount for
    length, so a long text scores a little higher than in `/detect`.
    """

    def __init__(self, panel: TokenPanel) -> None:
        self._panel = panel
        self._end = ""
        self._highest = [0.0] * len(panel.thresholds)

    async def extend(self, more: str, caller: str) -> list[float] | None:
        text = self._end + more
        self._end = text[-_OVERLAP:]
        if text.strip():
            (findings,) = await self._panel.detect([text], False, sys.maxsize, caller)
            self._highest = [max(one.score, old) for one, old in zip(findings, self._highest, strict=True)]
        return self._highest if any(self._highest) else None


Panel: TypeAlias = ReaderPanel | TokenPanel


def _too_many_tokens(limit: int) -> LimitExceeded:
    return LimitExceeded(f"Tokens in texts: there are more than the limit of {limit}.", limit=limit)
