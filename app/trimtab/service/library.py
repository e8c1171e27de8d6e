"""Find the version that a reference means, check that it can be used, and keep what it learned in memory."""

import difflib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, wraps
from typing import Literal, ParamSpec, TypeAlias, TypeVar

from trimtab.errors import (
    ConceptFailed,
    ConceptNotFound,
    ConceptNotReady,
    NoActiveVersion,
    OtherModel,
    VersionGone,
    VersionNotFound,
)
from trimtab.experts.ranking import Expert
from trimtab.references import Reference
from trimtab.store.arrays import ArrayStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Paging, Version

Need: TypeAlias = Literal["ranking", "everything"]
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


def check_ready(version: Version, need: Need) -> None:
    """Raise unless the version's job has stored what is needed: its ranking, or everything."""
    if version.ranked if need == "ranking" else version.learned:
        return
    if version.status == "failed":
        raise ConceptFailed(
            f"The job for {version.reference} failed. {version.error} Upload it again to retry."
        )
    raise ConceptNotReady(
        f"{version.reference} is {version.status}, {version.progress:.0%} done. "
        f"GET /concepts/{version.reference}?wait=120 answers when it is ready."
        + " Its experts can already be used with k."
        * version.ranked,
        progress=version.progress,
    )


def check_usable(version: Version, fingerprint: str, need: Need) -> None:
    """Raise unless the version is ready and belongs to this model. What was learned fits no other."""
    if version.fingerprint != fingerprint:
        raise OtherModel(
            f"{version.reference} belongs to other weights ({version.model}). To rank its sentences on this "
            f'model, POST /concepts with {{"name": "{version.name}", "base": "{version.reference}"}}.'
        )
    check_ready(version, need)


_KEPT = 64


class Library:
    """Finds the versions that requests use, and caches their rankings and arrays.

    `ranking` and `arrays` take the id of a version that `usable` gave. They raise `VersionGone` if it has
    been deleted since and is not in the cache.
    """

    def __init__(self, catalogue: Catalogue, arrays: ArrayStore, fingerprint: str) -> None:
        self._catalogue = catalogue
        self._fingerprint = fingerprint
        self.ranking = lru_cache(_KEPT)(self._ranking)
        self.arrays = lru_cache(_KEPT)(arrays.read)

    def usable(self, reference: Reference, need: Need) -> Version:
        """Find the version that a reference means, and raise unless a request can use it now."""
        version = find(self._catalogue, reference)
        check_usable(version, self._fingerprint, need)
        # With no active version, one that is waiting to become active serves as soon as it is ranked.
        if reference.number is None and not (version.active or version.activate_when_ready):
            raise NoActiveVersion(
                f"{version.name} has no active version. Pin one, as in {str(version.reference)!r}, or "
                f'PATCH /concepts/{version.name} with {{"active_version": {version.number}}}.'
            )
        return version

    def _ranking(self, version_id: int) -> list[Expert]:
        if experts := self._catalogue.experts(version_id, Paging()).items:
            return experts
        raise VersionGone
