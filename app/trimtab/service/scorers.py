"""Turn the concepts that a request or a scan names into detectors that are ready to score texts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias

from trimtab.detection.kinds.protocol import Recipe, Tensors
from trimtab.detection.kinds.registry import Kinds
from trimtab.detection.matching import Matcher, Matching
from trimtab.detection.scorer import Choose, Scorer, SideBySide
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
        return self.chooser(members, caller)(tuple(range(len(specs)))), members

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

    def chooser(self, members: Members, caller: str) -> Choose:
        """Load the members' detectors. What it returns then needs no database."""
        loaded = [(one.kind, self.library.detector(one.id, one.tuning)) for one, _ in members]
        return cache(partial(self._scorer, loaded, [applied.threshold for _, applied in members], caller))

    def for_trial(self, recipe: Recipe, tensors: Tensors, threshold: float) -> Scorer:
        """A job's scorer for a detector that is not stored yet."""
        detector = self.kinds[recipe.kind].load(recipe.config, tensors)
        return self._scorer([(recipe.kind, detector)], [threshold], JOBS, (0,)).unlimited()

    def for_job(self, specs: Sequence[DetectorSpec]) -> Scorer:
        return self.named(specs, JOBS)[0].unlimited()

    def _scorer(
        self,
        loaded: Sequence[tuple[str, object]],
        thresholds: Sequence[float],
        caller: str,
        places: Sequence[int],
    ) -> Scorer:
        by_kind, kinds, scored, matchers = defaultdict(list), [], list[int](), dict[int, Matcher]()
        for place in places:
            by_kind[loaded[place][0]].append(place)
        for kind, its in by_kind.items():
            if isinstance(together := self.kinds[kind].scoring([loaded[at][1] for at in its]), Sequence):
                matchers.update(zip(its, together, strict=True))
            else:
                kinds.append(together)
                scored += its
        return Scorer(
            self.reader,
            self.segmenter,
            SideBySide(kinds),
            scored,
            [thresholds[at] for at in scored],
            self.limits.max_characters,
            self.limits.max_scored_tokens,
            caller,
            Matching(matchers),
        )
