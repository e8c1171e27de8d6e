"""Find the version that a reference means, check that it can be used, and keep what it learned in memory."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from threading import Lock
from typing import Any, ParamSpec, TypeVar

from cachetools import RRCache
from torch import Tensor

from trimtab.detection.kinds.registry import Kinds
from trimtab.errors import (
    ConceptFailed,
    ConceptNotFound,
    ConceptNotReady,
    NoActiveVersion,
    OtherModel,
    StageSkipped,
    VersionGone,
    VersionNotFound,
)
from trimtab.experts.ranking import Expert
from trimtab.references import Reference
from trimtab.steering.methods import Mode
from trimtab.steering.statistics import Statistics
from trimtab.store.catalogue import Catalogue
from trimtab.store.models import Models
from trimtab.store.paging import Paging
from trimtab.store.records import Stage, Version
from trimtab.store.tensor_store import TensorStore

P = ParamSpec("P")
T = TypeVar("T")
_TRIES = 8


def again_if_deleted(work: Callable[P, T]) -> Callable[P, T]:
    """Make a function retry if a version is deleted between its finding the version and reading it.

    The concept's name may then mean another version.
    """

    @wraps(work)
    def tried(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_TRIES - 1):
            with suppress(VersionGone):
                return work(*args, **kwargs)
        return work(*args, **kwargs)

    return tried


def find(catalogue: Catalogue, reference: Reference) -> Version:
    """Find the version that a reference means, in whatever state it is, or raise with the near matches."""
    if version := catalogue.find(reference.name, reference.number):
        return version
    numbers = [version.number for version in catalogue.versions(reference.name, Paging()).items]
    if numbers and reference.number is not None:
        raise VersionNotFound(
            f"{reference.name} has no version {reference.number}. It has: {', '.join(map(str, numbers))}.",
            versions=numbers,
        )
    names = {name.lower(): name for name in catalogue.names()}
    near = [names[match] for match in difflib.get_close_matches(reference.name.lower(), names)]
    advice = (
        f"Did you mean {' or '.join(map(repr, near))}?" if near else "GET /concepts lists those there are."
    )
    raise ConceptNotFound(f"There is no concept {reference.name!r}. {advice}", near_matches=near)


def check_ready(version: Version, stage: Stage) -> None:
    """Raise unless the results of one of a version's stages are stored."""
    if version.has(stage):
        return
    if version.stages[stage] == "skipped":
        raise StageSkipped(
            f"{version.reference} is a detector only, and has no {stage}. To add them on a server whose "
            f'model writes, PATCH /concepts/{version.reference} with {{"steering": true}}.'
        )
    if version.status == "failed":
        raise ConceptFailed(
            f"The job for {version.reference} failed. {version.error} Upload it again to retry."
        )
    raise ConceptNotReady(
        f"{version.reference} is {version.status}, {version.progress:.0%} done. "
        f"GET /concepts/{version.reference}?wait=120 answers when it is ready."
        + " Its detector can already be used." * version.has("detector")
        + " Its experts can already be used with k." * version.ranked
        + " So can its levels that induce." * ("induce" in version.curves),
        progress=version.progress,
    )


def check_usable(version: Version, models: Models, stage: Stage) -> None:
    """Raise unless a stage is ready, and was learned on a model that is loaded. It fits no other."""
    if stage != "detector":
        check_own(version, models)
    elif version.reader_fingerprint != models.reader_fingerprint:
        raise _other_model(version, version.reader)
    check_ready(version, stage)


def check_own(version: Version, models: Models) -> None:
    """Raise unless the version was made for the served model."""
    if version.fingerprint != models.fingerprint:
        raise _other_model(version, version.model)


def _other_model(version: Version, name: str) -> OtherModel:
    return OtherModel(
        f"{version.reference} belongs to other weights ({name}). To learn its sentences on this server's, "
        f'POST /concepts with {{"name": "{version.name}", "base": "{version.reference}"}}.'
    )


_EXPERT_BYTES, _LEAST_BYTES = 250, 2**16


@dataclass(frozen=True, eq=False)
class LoadedDetector:
    """A version's detector. It is the same object for as long as it stays in memory."""

    kind: str
    detector: object


class Library:
    """Finds the versions that requests use, and caches what was learned for them.

    `ranking`, `statistics` and `detector` take the id of a version that `usable` gave. They raise
    `VersionGone` if it has been deleted since and is not in the cache.
    """

    def __init__(
        self, catalogue: Catalogue, tensors: TensorStore, kinds: Kinds, models: Models, most_bytes: int
    ) -> None:
        self._catalogue, self._tensors, self._kinds, self._models = catalogue, tensors, kinds, models
        # It drops entries at random. To drop the oldest would miss every time on a round that is too long.
        self._kept = RRCache[object, tuple[Any, int]](most_bytes, getsizeof=lambda entry: entry[1])
        self._keeping = Lock()
        self._meant = catalogue.database.remembering(catalogue.meant)
        self._find = catalogue.database.remembering(partial(find, catalogue))

    def ranking(self, version_id: int) -> list[Expert]:
        def read() -> tuple[list[Expert], int]:
            experts = self._catalogue.experts(version_id, Paging()).items
            return experts, _EXPERT_BYTES * len(experts)

        return self._keep(("ranking", version_id), read)

    def statistics(self, version_id: int) -> Statistics:
        def read() -> tuple[Statistics, int]:
            return (found := self._tensors.statistics(version_id)), _bytes(vars(found).values())

        return self._keep(("statistics", version_id), read)

    def detector(self, version: Version) -> LoadedDetector:
        def read() -> tuple[LoadedDetector, int]:
            recipe, tensors = self._catalogue.recipe(version.id), self._tensors.detector(version.id)
            loaded = LoadedDetector(recipe.kind, self._kinds[recipe.kind].load(recipe.config, tensors))
            return loaded, _bytes(tensors.values()) + 100 * len(repr(recipe.config))

        return self._keep(("detector", version.id, version.tuning), read)  # tuning replaces a detector

    def _keep(self, key: object, read: Callable[[], tuple[T, int]]) -> T:
        with self._keeping:
            entry: tuple[T, int] | None = self._kept.get(key)
        if not entry:
            found, size = read()
            entry = found, max(size, _LEAST_BYTES)
            with self._keeping, suppress(ValueError):  # it is larger than the whole cache
                self._kept[key] = entry
        return entry[0]

    def usable(self, reference: Reference, stage: Stage) -> Version:
        """Find the version that a reference means, and raise unless a request can use it now."""
        return self._checked(reference, self._found(reference), stage)

    def calibrated(self, reference: Reference, mode: Mode) -> Version:
        """`usable` for one mode's levels, which may be known before the other's."""
        version = self._found(reference)
        return self._checked(reference, version, "experts" if mode in version.curves else "levels")

    def among(self, names: frozenset[str]) -> set[str]:
        """Those that are concepts."""
        return set(self._meant(names))

    def all_usable(self, references: Sequence[Reference], stage: Stage) -> list[Version]:
        """`usable` for each reference, with one query for all bare names."""
        names = frozenset(one.name for one in references if one.number is None)
        meant = self._meant(names) if names else {}
        return [
            self._checked(one, meant[one.name], stage)
            if one.number is None and one.name in meant and meant[one.name].has(stage)
            else self.usable(one, stage)
            for one in references
        ]

    def _found(self, reference: Reference) -> Version:
        """One whose job goes on is read anew, since its progress changes no stamp."""
        version = self._find(reference)
        return version if version.finished else find(self._catalogue, reference)

    def _checked(self, reference: Reference, version: Version, stage: Stage) -> Version:
        check_usable(version, self._models, stage)
        # With no active version, one that is waiting to become active serves the stages that it has.
        if reference.number is None and not (version.active or version.activate_when_ready):
            raise NoActiveVersion(
                f"{version.name} has no active version. Pin one, as in {str(version.reference)!r}, or "
                f'PATCH /concepts/{version.name} with {{"active_version": {version.number}}}.'
            )
        return version


def _bytes(values: Iterable[object]) -> int:
    return sum(4 * one.numel() for one in values if isinstance(one, Tensor))
