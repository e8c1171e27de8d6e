"""What requests use of the stored concepts. None of it ever changes, so the recent ones stay in memory."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from trimtab.errors import ConceptNotFound, NoActiveVersion
from trimtab.experts.references import Reference
from trimtab.service.references import Need, check_usable, find
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Version, Window

T = TypeVar("T")


class Library:
    """`ranking`, `detector` and `statistics` take the id of a version that `usable` gave."""

    def __init__(self, catalogue: Catalogue, fingerprint: str) -> None:
        self._catalogue = catalogue
        self._fingerprint = fingerprint
        self.ranking = _cached(lambda version_id: catalogue.experts(version_id, Window()).items)
        self.detector = _cached(catalogue.detector)
        self.statistics = _cached(catalogue.statistics)

    def usable(self, reference: Reference, need: Need) -> Version:
        version = find(self._catalogue, reference)
        check_usable(version, self._fingerprint, need)
        # With none active, the version that is about to be serves as soon as it is ranked.
        if reference.number is None and not (version.active or version.activate_when_ready):
            raise NoActiveVersion(
                f"{version.name} has no active version. Pin one, as in {version.reference!r}, or "
                f'PATCH /concepts/{version.name} with {{"active_version": {version.number}}}.'
            )
        return version


def _cached(read: Callable[[int], T | None]) -> Callable[[int], T]:
    @lru_cache(maxsize=64)
    def cached(version_id: int) -> T:
        if found := read(version_id):
            return found
        raise ConceptNotFound("A concept in this request has just been deleted.")

    return cached
