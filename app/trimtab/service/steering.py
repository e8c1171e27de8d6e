"""From a request's interventions to one edit. An intervention that cannot be applied is an error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from trimtab.engine.edits import Edit
from trimtab.errors import ConceptNotFound, InvalidRequest, NoActiveVersion
from trimtab.experts.interventions import do
from trimtab.experts.ranking import Expert
from trimtab.model.model import Model
from trimtab.service.limits import check_limit
from trimtab.service.references import Reference, check_usable, find
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Version, Window


@dataclass(frozen=True)
class Intervention:
    concept: Reference
    k: int
    strength: float


class Steering:
    def __init__(self, model: Model, catalogue: Catalogue, max_interventions: int) -> None:
        self._model = model
        self._catalogue = catalogue
        self._max_interventions = max_interventions
        self._ranking = lru_cache(maxsize=64)(self._read_ranking)  # a version's ranking never changes

    def resolve(self, interventions: Sequence[Intervention]) -> tuple[Edit | None, list[Intervention]]:
        """The edit, and the same interventions pinned to the versions that it was made from."""
        check_limit("interventions", len(interventions), self._max_interventions)
        chosen, pinned = [], []
        for index, intervention in enumerate(interventions):
            version = self._usable(intervention.concept)
            ranking = self._ranking(version.id)
            if intervention.k > len(ranking):
                raise InvalidRequest(
                    f"interventions[{index}].k is {intervention.k}, "
                    f"but {version.reference} has {len(ranking)} experts stored.",
                    max_k=len(ranking),
                )
            chosen.append((ranking[: intervention.k], intervention.strength))
            pinned.append(replace(intervention, concept=Reference(version.name, version.number)))
        return do(self._model.units, chosen), pinned

    def _usable(self, reference: Reference) -> Version:
        version = find(self._catalogue, reference)
        check_usable(version, self._model.fingerprint)
        if reference.number is None and not version.active:
            raise NoActiveVersion(
                f"{version.name} has no active version. Pin one, as in {version.reference!r}, or "
                f'PATCH /concepts/{version.name} with {{"active_version": {version.number}}}.'
            )
        return version

    def _read_ranking(self, version_id: int) -> list[Expert]:
        if ranking := self._catalogue.experts(version_id, Window()).items:
            return ranking
        raise ConceptNotFound("A concept in interventions has just been deleted.")
