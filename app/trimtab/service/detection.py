"""Turn the concepts that a request names into detectors, which score texts or guard an answer."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trimtab.detection.detector import AppliedDetector, Detectors, DetectorSpec
from trimtab.detection.findings import Finding
from trimtab.detection.guard import Guard
from trimtab.detection.panels import Panel, ReaderPanel, TokenPanel
from trimtab.detection.segments import Segmenter
from trimtab.detection.token_level.detector import TokenDetectors
from trimtab.detection.token_level.features import Featurizer
from trimtab.engine.encoder import Encoder
from trimtab.engine.reader import Reader
from trimtab.errors import check_limit
from trimtab.service.library import Library, again_if_deleted
from trimtab.settings import Limits

_Panels = list[tuple[Panel, list[int]]]
"""Panels, each with the places that its detectors have in the request."""


@dataclass(frozen=True)
class Detection:
    """Scores texts for `/detect` and moderation, and builds the guards for generation."""

    readers: Mapping[str, tuple[Encoder, Segmenter]]
    """The models that detectors can read with, by their fingerprints."""
    served: tuple[Reader, Featurizer] | None
    """What token-level detectors read with."""
    library: Library
    limits: Limits

    async def detect(
        self, texts: Sequence[str], specs: Sequence[DetectorSpec], with_spans: bool, caller: str
    ) -> tuple[list[list[Finding]], list[AppliedDetector]]:
        """Score texts. Return each text's findings, one for each concept, and the detectors as applied."""
        check_limit("texts", len(texts), self.limits.max_texts)
        check_limit("Characters in texts", sum(map(len, texts)), self.limits.max_characters)
        panels, applied = await asyncio.to_thread(self._resolve, "concepts", specs)
        found: list[dict[int, Finding]] = [{} for _ in texts]
        for panel, places in panels:
            theirs = await panel.detect(texts, with_spans, self.limits.max_scored_tokens, caller)
            for by_place, findings in zip(found, theirs, strict=True):
                by_place.update(zip(places, findings, strict=True))
        return [[by_place[place] for place in range(len(specs))] for by_place in found], applied

    def guards(
        self, specs: Sequence[DetectorSpec], choices: int
    ) -> tuple[list[Guard], list[AppliedDetector]]:
        """Build a guard for each choice, and list the detectors as applied.

        With no `specs`, both are empty.
        """
        if not specs:
            return [], []
        panels, applied = self._resolve("guards", specs)
        monitors = ([(panel.monitor(), places) for panel, places in panels] for _ in range(choices))
        return [Guard(its, self.limits.max_rewinds) for its in monitors], applied

    @again_if_deleted
    def _resolve(self, field: str, specs: Sequence[DetectorSpec]) -> tuple[_Panels, list[AppliedDetector]]:
        """Find each concept's version and threshold, and group them by their model. `field` is for errors."""
        check_limit(field, len(specs), self.limits.max_detectors)
        versions = self.library.all_usable([spec.concept for spec in specs], "detector")
        applied, by_reader = [], defaultdict(list)
        for place, (spec, version) in enumerate(zip(specs, versions, strict=True)):
            threshold = version.threshold if spec.threshold is None else spec.threshold
            assert threshold is not None
            applied.append(AppliedDetector(version.name, version.number, threshold))
            by_reader[version.reader_fingerprint].append(place)
        panels: _Panels = []
        for reader, places in by_reader.items():
            ids, thresholds = [versions[at].id for at in places], [applied[at].threshold for at in places]
            if reader:
                detectors = Detectors([self.library.detector(version_id) for version_id in ids])
                panels.append((ReaderPanel(*self.readers[reader], detectors, thresholds), places))
            else:
                assert self.served
                joined = TokenDetectors.join([self.library.arrays(version_id).detector for version_id in ids])
                panels.append((TokenPanel(*self.served, joined, thresholds), places))
        return panels, applied
