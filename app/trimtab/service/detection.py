"""From the concepts that a request names to detectors: run over texts, or set as guards."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from trimtab.engine.engine import Engine
from trimtab.errors import LimitExceeded
from trimtab.experts.detection.detector import Detectors
from trimtab.experts.detection.guard import Guard
from trimtab.experts.detection.reading import Encoded, Reader
from trimtab.experts.detection.scanning import Finding, findings, scan
from trimtab.experts.detection.watch import Watch, Watched
from trimtab.service.library import Library
from trimtab.service.limits import check_limit
from trimtab.service.references import again_if_deleted
from trimtab.settings import Limits


@dataclass(frozen=True)
class Detection:
    engine: Engine
    reader: Reader
    library: Library
    limits: Limits

    async def detect(
        self, texts: Sequence[str], watches: Sequence[Watch], with_spans: bool, caller: str
    ) -> tuple[list[list[Finding]], list[Watched]]:
        """For each text, a finding for each concept."""
        check_limit("texts", len(texts), self.limits.max_texts)
        check_limit("Characters in texts", sum(map(len, texts)), self.limits.max_characters)
        detectors, watched = await asyncio.to_thread(self._resolve, "concepts", watches)
        encoded = await asyncio.to_thread(self._encode, texts)
        tokens = [one.tokens for one in encoded]
        work = partial(scan, reader=self.reader, detectors=detectors, texts=tokens)
        scores = await self.engine.run(work, caller=caller)
        thresholds = [one.threshold for one in watched]
        judge = partial(findings, detectors=detectors, thresholds=thresholds, with_spans=with_spans)
        return await asyncio.to_thread(list, map(judge, texts, encoded, scores)), watched

    def guards(self, watches: Sequence[Watch], choices: int) -> tuple[list[Guard], list[Watched]]:
        """A guard for each choice, or none if nothing is watched."""
        if not watches:
            return [], []
        detectors, watched = self._resolve("guards", watches)
        thresholds = [one.threshold for one in watched]
        return [
            Guard(self.reader, detectors, thresholds, self.limits.max_rewinds) for _ in range(choices)
        ], watched

    @again_if_deleted
    def _resolve(self, field: str, watches: Sequence[Watch]) -> tuple[Detectors, list[Watched]]:
        check_limit(field, len(watches), self.limits.max_detectors)
        detectors, watched = [], []
        for watch in watches:
            version = self.library.usable(watch.concept, "everything")
            threshold = version.threshold if watch.threshold is None else watch.threshold
            assert threshold is not None
            detectors.append(self.library.arrays(version.id).detector)
            watched.append(Watched(version.name, version.number, threshold))
        return Detectors.join(detectors), watched

    def _encode(self, texts: Sequence[str]) -> list[Encoded]:
        encoded, left = [], (limit := self.limits.max_scored_tokens)
        for text in texts:
            if not (far_past := self.reader.surely_exceeds(text, left)):
                encoded.append(self.reader.encode(text))
                left -= len(encoded[-1].tokens)
            if far_past or left < 0:
                raise LimitExceeded(
                    f"Tokens in texts: there are more than the limit of {limit}.", limit=limit
                )
        return encoded
