"""Turn the concepts that a request or a scan names into detectors that are ready to score texts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from trimtab.detection.kinds.protocol import Recipe, Tensors
from trimtab.detection.kinds.registry import Kinds
from trimtab.detection.scorer import Scorer, SideBySide
from trimtab.detection.specs import AppliedDetector, DetectorSpec
from trimtab.detection.text.segments import Segmenter
from trimtab.engine.reader import Reader
from trimtab.engine.tasks import JOBS
from trimtab.errors import check_limit
from trimtab.service.library import Library, again_if_deleted
from trimtab.settings import Limits
from trimtab.store.records import Version

Members: TypeAlias = Sequence[tuple[Version, AppliedDetector]]


@dataclass(frozen=True)
class Scorers:
    """Finds versions, and groups their detectors by kind."""

    reader: Reader
    segmenter: Segmenter
    kinds: Kinds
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
        by_kind = defaultdict(list)
        for place in places:
            by_kind[members[place][0].kind].append(place)
        kinds = [
            self.kinds[kind].scoring(
                [self.library.detector(one.id, one.tuning) for one, _ in (members[at] for at in its)]
            )
            for kind, its in by_kind.items()
        ]
        ordered = [place for its in by_kind.values() for place in its]
        thresholds, limits = [members[at][1].threshold for at in ordered], self.limits
        most = limits.max_characters, limits.max_scored_tokens
        return Scorer(self.reader, self.segmenter, SideBySide(kinds), ordered, thresholds, *most, caller)

    def for_trial(self, recipe: Recipe, tensors: Tensors, threshold: float) -> Scorer:
        """A job's scorer for a detector that is not stored yet."""
        kind = self.kinds[recipe.kind]
        detectors = kind.scoring([kind.load(recipe.config, tensors)])
        return Scorer(self.reader, self.segmenter, detectors, [0], [threshold], 0, 0, JOBS).unlimited()

    def for_job(self, specs: Sequence[DetectorSpec]) -> Scorer:
        return self.named(specs, JOBS)[0].unlimited()
