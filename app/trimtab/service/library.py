"""What requests use of the stored concepts. None of it ever changes, so the recent ones stay in memory."""

from functools import lru_cache

from trimtab.errors import NoActiveVersion, VersionGone
from trimtab.experts.ranking import Expert
from trimtab.experts.references import Reference
from trimtab.service.references import Need, check_usable, find
from trimtab.store.arrays import ArrayStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Version, Window

_KEPT = 64


class Library:
    """`ranking` and `arrays` take the id of a version that `usable` gave, and raise if it has gone since."""

    def __init__(self, catalogue: Catalogue, arrays: ArrayStore, fingerprint: str) -> None:
        self._catalogue = catalogue
        self._fingerprint = fingerprint
        self.ranking = lru_cache(_KEPT)(self._ranking)
        self.arrays = lru_cache(_KEPT)(arrays.read)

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

    def _ranking(self, version_id: int) -> list[Expert]:
        if experts := self._catalogue.experts(version_id, Window()).items:
            return experts
        raise VersionGone
