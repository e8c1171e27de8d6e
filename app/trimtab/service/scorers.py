"""Turn the concepts that a request or a scan names into detectors that are ready to score texts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from typing import TypeAlias

from trimtab.detection.backlog import Backlog
from trimtab.detection.kinds.protocol import Recipe, Tensors
from trimtab.detection.kinds.registry import Kinds
from trimtab.detection.matching import Matcher, Matching
from trimtab.detection.scorer import Choose, Scorer, SideBySide
from trimtab.detection.specs import AppliedDetector, DetectorSpec
from trimtab.detection.text.segments import Segmenter
from trimtab.engine.reader import Reader
from trimtab.engine.tasks import JOBS
from trimtab.errors import check_limit
from trimtab.service.library import Library, LoadedDetector, again_if_deleted
from trimtab.settings import Limits
from trimtab.store.records import Version

Members: TypeAlias = Sequence[tuple[Version, AppliedDetector]]
_Grouped: TypeAlias = tuple[SideBySide, list[int], dict[int, Matcher]]
"""The detectors that score passages, with the index of each of their columns, and the exact ones by index."""
_GROUPS_KEPT = 32


@dataclass(frozen=True)
class Scorers:
    """Finds versions, and groups their detectors by kind."""

    reader: Reader
    segmenter: Segmenter
    kinds: Kinds
    library: Library
    limits: Limits
    _backlog: Backlog = field(default_factory=Backlog)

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
        loaded = [self.library.detector(version) for version, _ in members]
        return cache(partial(self._scorer, loaded, [applied.threshold for _, applied in members], caller))

    def for_trial(self, recipe: Recipe, tensors: Tensors, threshold: float) -> Scorer:
        """A job's scorer for a detector that is not stored yet."""
        loaded = LoadedDetector(recipe.kind, self.kinds[recipe.kind].load(recipe.config, tensors))
        return self._scorer([loaded], [threshold], JOBS, (0,)).unlimited()

    def for_job(self, specs: Sequence[DetectorSpec]) -> Scorer:
        return self.named(specs, JOBS)[0].unlimited()

    def _scorer(
        self,
        loaded: Sequence[LoadedDetector],
        thresholds: Sequence[float],
        caller: str,
        places: Sequence[int],
    ) -> Scorer:
        detectors, scored, matchers = self._grouped(tuple(loaded[place] for place in places))
        return Scorer(
            self.reader,
            self.segmenter,
            detectors,
            [places[at] for at in scored],
            [thresholds[places[at]] for at in scored],
            self.limits.max_characters,
            self.limits.max_scored_tokens,
            caller,
            Matching({places[at]: matcher for at, matcher in matchers.items()}),
            self._backlog,
        )

    @cached_property
    def _grouped(self) -> Callable[[tuple[LoadedDetector, ...]], _Grouped]:
        """Requests with the same detectors get the same object, and so are scored together."""
        return lru_cache(_GROUPS_KEPT)(partial(_by_kind, self.kinds))


def _by_kind(kinds: Kinds, loaded: Sequence[LoadedDetector]) -> _Grouped:
    indexes, together, scored, matchers = defaultdict(list), [], list[int](), dict[int, Matcher]()
    for at, one in enumerate(loaded):
        indexes[one.kind].append(at)
    for kind, its in indexes.items():
        if isinstance(scoring := kinds[kind].scoring([loaded[at].detector for at in its]), Sequence):
            matchers.update(zip(its, scoring, strict=True))
        else:
            together.append(scoring)
            scored += its
    return SideBySide(together), scored, matchers
