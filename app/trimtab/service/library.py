"""Find the version that a reference means, check that it can be used, and keep what it learned in memory."""

import difflib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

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
from trimtab.references import Reference
from trimtab.steering.methods import Mode
from trimtab.store.catalogue import Catalogue
from trimtab.store.models import Models
from trimtab.store.paging import Paging
from trimtab.store.records import Stage, Version
from trimtab.store.summaries import Tuning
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


_KEPT = 64


class Library:
    """Finds the versions that requests use, and caches what was learned for them.

    `ranking`, `statistics` and `detector` take the id of a version that `usable` gave. They raise
    `VersionGone` if it has been deleted since and is not in the cache.
    """

    def __init__(self, catalogue: Catalogue, tensors: TensorStore, kinds: Kinds, models: Models) -> None:
        self._catalogue = catalogue
        self._models = models

        def detector(version_id: int, _tuning: Tuning | None) -> object:
            """Tuning replaces a version's detector, so its state is part of the key."""
            recipe = catalogue.recipe(version_id)
            return kinds[recipe.kind].load(recipe.config, tensors.detector(version_id))

        self.ranking = lru_cache(_KEPT)(lambda version_id: catalogue.experts(version_id, Paging()).items)
        self.statistics = lru_cache(_KEPT)(tensors.statistics)
        self.detector = lru_cache(_KEPT)(detector)

    def usable(self, reference: Reference, stage: Stage) -> Version:
        """Find the version that a reference means, and raise unless a request can use it now."""
        return self._checked(reference, find(self._catalogue, reference), stage)

    def calibrated(self, reference: Reference, mode: Mode) -> Version:
        """`usable` for one mode's levels, which may be known before the other's."""
        version = find(self._catalogue, reference)
        return self._checked(reference, version, "experts" if mode in version.curves else "levels")

    def all_usable(self, references: Sequence[Reference], stage: Stage) -> list[Version]:
        """`usable` for each reference, with one query for all bare names."""
        names = {one.name for one in references if one.number is None}
        meant = self._catalogue.meant(names) if names else {}
        return [
            self._checked(one, meant[one.name], stage)
            if one.number is None and one.name in meant
            else self.usable(one, stage)
            for one in references
        ]

    def _checked(self, reference: Reference, version: Version, stage: Stage) -> Version:
        check_usable(version, self._models, stage)
        # With no active version, one that is waiting to become active serves the stages that it has.
        if reference.number is None and not (version.active or version.activate_when_ready):
            raise NoActiveVersion(
                f"{version.name} has no active version. Pin one, as in {str(version.reference)!r}, or "
                f'PATCH /concepts/{version.name} with {{"active_version": {version.number}}}.'
            )
        return version
