"""Turn the concepts that a request or a scan names into detectors that are ready to score texts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from trimtab.detection.detector import AppliedDetector, Detectors, DetectorSpec
from trimtab.detection.panels import Panel, ReaderPanel, TokenPanel
from trimtab.detection.scorer import Scorer
from trimtab.detection.text.segments import Segmenter
from trimtab.detection.token_level.detector import TokenDetectors
from trimtab.detection.token_level.features import Featurizer
from trimtab.engine.encoder import Encoder
from trimtab.engine.reader import Reader
from trimtab.errors import check_limit
from trimtab.service.library import Library, again_if_deleted
from trimtab.settings import Limits
from trimtab.store.records import Version

Members: TypeAlias = Sequence[tuple[Version, AppliedDetector]]


@dataclass(frozen=True)
class Scorers:
    """Finds versions, and groups their detectors by the model that they read with."""

    readers: Mapping[str, tuple[Encoder, Segmenter]]
    """The models that detectors can read with, by their fingerprints."""
    served: tuple[Reader, Featurizer] | None
    """What token-level detectors read with."""
    library: Library
    limits: Limits

    @again_if_deleted
    def named(self, specs: Sequence[DetectorSpec], caller: str) -> tuple[Scorer, Members]:
        members = self.resolve("concepts", specs)
        return self.of(members, range(len(specs)), caller), members

    def resolve(self, field: str, specs: Sequence[DetectorSpec]) -> Members:
        """Find each concept's version and threshold. `field` is for errors."""
        check_limit(field, len(specs), self.limits.max_detectors)
        versions = self.library.all_usable([spec.concept for spec in specs], "detector")
        members = []
        for spec, version in zip(specs, versions, strict=True):
            threshold = version.threshold if spec.threshold is None else spec.threshold
            assert threshold is not None
            members.append((version, AppliedDetector(version.name, version.number, threshold)))
        return members

    def of(self, members: Members, places: Sequence[int], caller: str) -> Scorer:
        """The scorer for the members at some places."""
        by_reader = defaultdict(list)
        for place in places:
            by_reader[members[place][0].reader_fingerprint].append(place)
        panels = [
            (self._panel(reader, [members[at] for at in its]), its) for reader, its in by_reader.items()
        ]
        return Scorer(panels, self.limits.max_characters, self.limits.max_scored_tokens, caller)

    def _panel(self, reader: str | None, members: Members) -> Panel:
        ids, thresholds = [version.id for version, _ in members], [one.threshold for _, one in members]
        if reader:
            return ReaderPanel(
                *self.readers[reader], Detectors(list(map(self.library.detector, ids))), thresholds
            )
        assert self.served
        joined = TokenDetectors.join([self.library.arrays(version_id).detector for version_id in ids])
        return TokenPanel(*self.served, joined, thresholds)
