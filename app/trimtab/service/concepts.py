"""Upload, read, change and delete concepts."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from trimtab.concepts.sentences import Sentence
from trimtab.concepts.starters import STARTERS, starter_sentences
from trimtab.datasets.dataset import Dataset, DatasetBuilder
from trimtab.detection.quality import operating_points
from trimtab.errors import ConceptNotReady, InvalidRequest, LimitExceeded, VersionGone
from trimtab.experts.ranking import Expert
from trimtab.references import Reference
from trimtab.service.library import again_if_deleted, check_ready, check_usable, find
from trimtab.service.waiting import Waiting
from trimtab.store.arrays import ArrayStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Page, Paging, Version
from trimtab.store.versions import VersionStore

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Concepts:
    """The operations behind `/concepts`, and the queueing of starters and carried versions at start."""

    catalogue: Catalogue
    store: VersionStore
    arrays: ArrayStore
    builder: DatasetBuilder
    fingerprint: str
    max_queued_jobs: int
    wake_worker: Callable[[], None]
    waiting: Waiting

    @again_if_deleted
    def dataset(
        self, positives: Sequence[str], negatives: Sequence[str] | None, base: Reference | None
    ) -> Dataset:
        """Clean and sample an upload's sentences, as corrections to `base` if given. Nothing is stored."""
        if base is None:
            return self.builder.build(positives, negatives)
        version = find(self.catalogue, base)
        if negatives and not version.negatives:  # the corrections would become its only negatives
            check_ready(version, "ranking")
        if not (earlier := self.catalogue.labelled(version.id)):
            raise VersionGone
        return self.builder.build(positives, negatives or None, "correction", earlier)

    def upload(self, name: str, dataset: Dataset, activate: bool) -> Reference:
        """Store a dataset as a new version and queue its job, or return the version that already has it."""
        return Reference(name, self._add(name, dataset, activate, self.max_queued_jobs))

    def add_starters(self) -> None:
        """Queue each starter concept whose name has never been used."""
        builder = replace(self.builder, max_sentences=sys.maxsize)
        for name in STARTERS:
            if not self.store.has_ever_had(name):
                self._add(name, builder.build(*starter_sentences(name), "starter"), True, None)

    def carry_over(self) -> None:
        """Queue, for this model, each concept that only other models have."""
        builder = replace(self.builder, max_sentences=sys.maxsize)
        for source_id, name in self.store.left_behind():
            sentences = self.catalogue.labelled(source_id)
            own = [(text, positive, source) for text, positive, source in sentences if source != "model"]
            # Where the other model wrote all the negatives, this one writes its own, if it can.
            anew = builder.generates_negatives and all(positive for _, positive, _ in own)
            try:
                dataset = builder.build((), None, base=own if anew else sentences)
            except (InvalidRequest, LimitExceeded) as error:
                log.warning("%s cannot be ranked for this model. %s", name, error)
                continue
            self.store.carry(source_id, dataset, dataset.digest, dataset.warnings)
            log.info("%s was made for other weights, and is queued for these", name)
            self.wake_worker()

    async def get(self, reference: Reference, wait: float) -> Version:
        """Read a version, after waiting up to `wait` seconds for its job to finish."""
        return await self.waiting.until_finished(lambda: self._verified(reference), wait)

    def all(self, paging: Paging) -> Page[Version]:
        return self.catalogue.concepts(paging)

    def versions(self, reference: Reference, paging: Paging) -> Page[Version]:
        return self.catalogue.versions(find(self.catalogue, reference).name, paging)

    @again_if_deleted
    def sentences(self, reference: Reference, paging: Paging, mistakes_first: bool) -> Page[Sentence]:
        version = find(self.catalogue, reference)
        return _present(self.catalogue.sentences(version.id, paging, mistakes_first=mistakes_first))

    @again_if_deleted
    def experts(self, reference: Reference, paging: Paging) -> Page[Expert]:
        version = find(self.catalogue, reference)
        check_ready(version, "ranking")
        return _present(self.catalogue.experts(version.id, paging))

    def change(self, reference: Reference, activate: bool, threshold: float | None) -> Version:
        """Set a version's threshold, make it active, or both.

        The version must be fully learned, except that a ranking is enough to roll back to it.
        """
        version = find(self.catalogue, reference)
        rolling_back = threshold is None and version.activation is not None
        check_usable(version, self.fingerprint, "ranking" if rolling_back else "everything")
        if threshold is not None:  # first, so that the version is never active with its old threshold
            sentences = self.catalogue.sentences(version.id, Paging(), only_used=True).items
            scored = [
                (one.positive, one.held_out_score) for one in sentences if one.held_out_score is not None
            ]
            labels, scores = [label for label, _ in scored], [score for _, score in scored]
            self.store.set_threshold(version.id, threshold, operating_points(labels, scores, threshold))
        if activate:
            self.store.activate(version.id)
        return find(self.catalogue, version.reference)

    def delete(self, reference: Reference) -> None:
        find(self.catalogue, reference)
        self.store.delete(reference.name, reference.number)

    @again_if_deleted
    def _verified(self, reference: Reference) -> Version:
        """Find a version and check its arrays, so that one which says `ready` can really be used.

        If they are damaged, the version comes back as `queued`.
        """
        version = find(self.catalogue, reference)
        if version.learned and version.fingerprint == self.fingerprint:
            try:
                self.arrays.read(version.id)
            except ConceptNotReady:
                self.wake_worker()
                return find(self.catalogue, version.reference)
        return version

    def _add(self, name: str, dataset: Dataset, activate: bool, max_queued: int | None) -> int:
        number = self.store.add(
            name,
            dataset,
            dataset.digest,
            dataset.warnings,
            activate=activate,
            max_queued=max_queued,
        )
        self.wake_worker()
        return number


def _present(page: Page[T]) -> Page[T]:
    """Return a page of sentences or experts, or raise `VersionGone` if there are none at all.

    Every version has sentences, and every ranked one has experts, so it must have just been deleted.
    """
    if not page.total:
        raise VersionGone
    return page
