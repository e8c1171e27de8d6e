"""Turn the concepts that a request names into detectors, which score texts or guard an answer."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from trimtab.detection.detector import AppliedDetector, Detectors, DetectorSpec
from trimtab.detection.features import Encoded, Featurizer
from trimtab.detection.guard import Guard
from trimtab.detection.scoring import Finding, findings, scan
from trimtab.engine.reader import Reader
from trimtab.errors import LimitExceeded, check_limit
from trimtab.service.library import Library, again_if_deleted
from trimtab.settings import Limits


@dataclass(frozen=True)
class Detection:
    """Scores texts for `/detect` and moderation, and builds the guards for generation."""

    reader: Reader
    featurizer: Featurizer
    library: Library
    limits: Limits

    async def detect(
        self, texts: Sequence[str], specs: Sequence[DetectorSpec], with_spans: bool, caller: str
    ) -> tuple[list[list[Finding]], list[AppliedDetector]]:
        """Score texts. Return each text's findings, one for each concept, and the detectors as applied."""
        check_limit("texts", len(texts), self.limits.max_texts)
        check_limit("Characters in texts", sum(map(len, texts)), self.limits.max_characters)
        detectors, applied = await asyncio.to_thread(self._resolve, "concepts", specs)
        encoded = await asyncio.to_thread(self._encode, texts)
        tokens = [one.tokens for one in encoded]
        work = partial(scan, featurizer=self.featurizer, detectors=detectors, texts=tokens)
        scores = await self.reader.run(work, caller=caller)
        thresholds = [one.threshold for one in applied]
        judge = partial(findings, detectors=detectors, thresholds=thresholds, with_spans=with_spans)
        return await asyncio.to_thread(list, map(judge, texts, encoded, scores)), applied

    def guards(
        self, specs: Sequence[DetectorSpec], choices: int
    ) -> tuple[list[Guard], list[AppliedDetector]]:
        """Build a guard for each choice, and list the detectors as applied.

        With no `specs`, both are empty.
        """
        if not specs:
            return [], []
        detectors, applied = self._resolve("guards", specs)
        thresholds = [one.threshold for one in applied]
        return [
            Guard(self.featurizer, detectors, thresholds, self.limits.max_rewinds) for _ in range(choices)
        ], applied

    @again_if_deleted
    def _resolve(self, field: str, specs: Sequence[DetectorSpec]) -> tuple[Detectors, list[AppliedDetector]]:
        """Find each concept's version and threshold, and join their detectors. `field` is for errors."""
        check_limit(field, len(specs), self.limits.max_detectors)
        detectors, applied = [], []
        for spec in specs:
            version = self.library.usable(spec.concept, "everything")
            threshold = version.threshold if spec.threshold is None else spec.threshold
            assert threshold is not None
            detectors.append(self.library.arrays(version.id).detector)
            applied.append(AppliedDetector(version.name, version.number, threshold))
        return Detectors.join(detectors), applied

    def _encode(self, texts: Sequence[str]) -> list[Encoded]:
        """Tokenize texts, and refuse them as soon as together they pass `max_scored_tokens`."""
        encoded, left = [], (limit := self.limits.max_scored_tokens)
        for text in texts:
            if not (far_past := self.featurizer.surely_exceeds(text, left)):
                encoded.append(self.featurizer.encode(text))
                left -= len(encoded[-1].tokens)
            if far_past or left < 0:
                raise LimitExceeded(
                    f"Tokens in texts: there are more than the limit of {limit}.", limit=limit
                )
        return encoded
