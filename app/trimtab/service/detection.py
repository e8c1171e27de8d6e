"""Turn the concepts that a request names into detectors, which score texts or guard a request."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trimtab.detection.detector import AppliedDetector, Detectors, DetectorSpec
from trimtab.detection.findings import Finding
from trimtab.detection.following import Backlog
from trimtab.detection.panels import Panel, ReaderPanel, TokenPanel
from trimtab.detection.scorer import Scorer
from trimtab.detection.screen import GuardSpec, PromptMemory, Screen
from trimtab.detection.segments import Segmenter
from trimtab.detection.token_level.detector import TokenDetectors
from trimtab.detection.token_level.features import Featurizer
from trimtab.engine.encoder import Encoder
from trimtab.engine.reader import Reader
from trimtab.errors import check_limit
from trimtab.service.library import Library, again_if_deleted
from trimtab.settings import Limits
from trimtab.store.records import Version

_Members = Sequence[tuple[Version, AppliedDetector]]


@dataclass(frozen=True)
class Detection:
    """Scores texts for `/detect` and the moderation protocols, and builds the guards for generation."""

    readers: Mapping[str, tuple[Encoder, Segmenter]]
    """The models that detectors can read with, by their fingerprints."""
    served: tuple[Reader, Featurizer] | None
    """What token-level detectors read with."""
    library: Library
    limits: Limits
    count_trips: Callable[[str, int], None]
    _memory: PromptMemory = field(default_factory=PromptMemory)
    _backlog: Backlog = field(default_factory=dict)

    async def detect(
        self, texts: Sequence[str], specs: Sequence[DetectorSpec], with_spans: bool, caller: str
    ) -> tuple[list[list[Finding]], list[AppliedDetector]]:
        """Score texts. Return each text's findings, one for each concept, and the detectors as applied."""
        scorer, applied = await asyncio.to_thread(self.scorer, specs, caller)
        found = await scorer.detect(texts, with_spans)
        return [[findings[place] for place in range(len(specs))] for findings in found], applied

    @again_if_deleted
    def scorer(self, specs: Sequence[DetectorSpec], caller: str) -> tuple[Scorer, list[AppliedDetector]]:
        members = self._resolve("concepts", specs)
        return self._scorer(members, range(len(specs)), caller), [applied for _, applied in members]

    @again_if_deleted
    def screen(self, guards: Sequence[GuardSpec], caller: str) -> Screen:
        members = self._resolve("guards", guards)

        def of(chosen: Callable[[GuardSpec], bool]) -> Scorer:
            return self._scorer(members, [at for at, guard in enumerate(guards) if chosen(guard)], caller)

        return Screen(
            guards,
            [applied for _, applied in members],
            {"prompt": of(lambda one: "prompt" in one.on), "answer": of(lambda one: "answer" in one.on)},
            of(lambda one: one.blocks("answer")),
            self._memory,
            self._backlog,
            self.count_trips,
        )

    def _resolve(self, field: str, specs: Sequence[DetectorSpec]) -> _Members:
        """Find each concept's version and threshold. `field` is for errors."""
        check_limit(field, len(specs), self.limits.max_detectors)
        versions = self.library.all_usable([spec.concept for spec in specs], "detector")
        members = []
        for spec, version in zip(specs, versions, strict=True):
            threshold = version.threshold if spec.threshold is None else spec.threshold
            assert threshold is not None
            members.append((version, AppliedDetector(version.name, version.number, threshold)))
        return members

    def _scorer(self, members: _Members, places: Sequence[int], caller: str) -> Scorer:
        """Group the members at some places by the model that they read with."""
        by_reader = defaultdict(list)
        for place in places:
            by_reader[members[place][0].reader_fingerprint].append(place)
        panels = [
            (self._panel(reader, [members[at] for at in its]), its) for reader, its in by_reader.items()
        ]
        return Scorer(panels, self.limits.max_characters, self.limits.max_scored_tokens, caller)

    def _panel(self, reader: str | None, members: _Members) -> Panel:
        ids, thresholds = [version.id for version, _ in members], [one.threshold for _, one in members]
        if reader:
            return ReaderPanel(
                *self.readers[reader], Detectors(list(map(self.library.detector, ids))), thresholds
            )
        assert self.served
        joined = TokenDetectors.join([self.library.arrays(version_id).detector for version_id in ids])
        return TokenPanel(*self.served, joined, thresholds)
