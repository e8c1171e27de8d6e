"""Upload, read, change and delete concepts."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from trimtab.concepts.sentences import Sentence
from trimtab.concepts.starters import GUARDED, MODERATION, STARTERS, STEERING, starter_sentences
from trimtab.datasets.dataset import Dataset, DatasetBuilder
from trimtab.detection.quality import OperatingPoint, operating_points
from trimtab.detection.screen import GuardSpec
from trimtab.engine.writer import Writer
from trimtab.errors import ConceptNotReady, InvalidRequest, LimitExceeded, VersionGone
from trimtab.experts.ranking import Expert
from trimtab.policy import Policy
from trimtab.references import Reference
from trimtab.service.library import again_if_deleted, check_own, check_ready, check_usable, find
from trimtab.service.waiting import Waiting
from trimtab.store.arrays import ArrayStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.detectors import DetectorStore
from trimtab.store.models import Models
from trimtab.store.policies import PolicyStore
from trimtab.store.records import Page, Paging, Stage, Version
from trimtab.store.versions import VersionStore

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Concepts:
    """The operations behind `/concepts`, and the queueing of starters and carried versions at start."""

    catalogue: Catalogue
    store: VersionStore
    arrays: ArrayStore
    detectors: DetectorStore
    policies: PolicyStore
    builder: DatasetBuilder
    writer: Writer
    models: Models
    max_queued_jobs: int
    wake_worker: Callable[[], None]
    waiting: Waiting

    @again_if_deleted
    def dataset(
        self,
        positives: Sequence[str],
        negatives: Sequence[str] | None,
        base: Reference | None,
        steering: bool | None,
    ) -> Dataset:
        """Clean and sample an upload's sentences, as corrections to `base` if given. Nothing is stored.

        Unless `steering` says otherwise, a version steers as its base does, or else wherever it can.
        """
        if steering:
            self._check_has_model()
        if base is None:
            return self.builder.build(positives, negatives, steering=steering is not False)
        version = find(self.catalogue, base)
        if not (earlier := self.catalogue.labelled(version.id)):
            raise VersionGone
        steering = version.steering if steering is None else steering
        return self.builder.build(positives, negatives or None, "correction", earlier, steering)

    def upload(self, name: str, dataset: Dataset, activate: bool) -> Reference:
        """Store a dataset as a new version and queue its job, or return the version that already has it."""
        return Reference(name, self._add(name, dataset, activate, self.max_queued_jobs))

    def add_starters(self) -> None:
        """Queue each starter whose name has never been used, and add the policy that guards with them."""
        builder = replace(self.builder, max_sentences=sys.maxsize)
        new = [name for name in STARTERS if not self.store.has_ever_had(name)]
        for name in new:
            dataset = builder.build(*starter_sentences(name), "starter", steering=name in STEERING)
            self._add(name, dataset, activate=True, max_queued=None)
        if set(new) & set(GUARDED):
            guards = (GuardSpec(Reference(name, None), None) for name in GUARDED if self.catalogue.find(name))
            self.policies.add_starter(MODERATION, Policy(guards=tuple(guards)))

    def carry_over(self) -> None:
        """Queue, for these models, each concept that only other models have."""
        builder = replace(self.builder, max_sentences=sys.maxsize)
        for source_id, name in self.store.left_behind():
            sentences = self.catalogue.labelled(source_id)
            own = [(text, positive, source) for text, positive, source in sentences if source != "model"]
            try:
                dataset = builder.build((), None, base=own)  # this model writes its own negatives
            except (InvalidRequest, LimitExceeded) as error:
                log.warning("%s cannot be learned on these weights. %s", name, error)
                continue
            self.store.carry(source_id, dataset, dataset.digest, dataset.warnings)
            log.info("%s was made for other weights, and is queued for these", name)
            self.wake_worker()

    async def get(self, reference: Reference, wait: float, until: Stage | None = None) -> Version:
        """Read a version, after waiting up to `wait` seconds for its job, or for one stage, to finish."""
        read = partial(self._verified, reference)
        return await self.waiting.until_finished(read, wait, lambda found: found.reached(until))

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
        check_ready(version, "experts")
        return _present(self.catalogue.experts(version.id, paging))

    def change(
        self, reference: Reference, activate: bool, threshold: float | None, steering: bool | None
    ) -> Version:
        """Set a version's threshold, make it active, add its steering, or any of these together.

        To become active it must have all its stages, except that experts are enough to roll back to it.
        """
        version = find(self.catalogue, reference)
        if steering is False and version.steers:
            raise InvalidRequest(
                f"steering: {version.reference} has it, and a version's results are never removed."
            )
        if steering:
            self._check_has_model()
        if activate or steering:
            check_own(version, self.models)
        if activate or threshold is not None:
            needed: Stage = "levels" if version.activation is None else "experts"
            check_usable(version, self.models, needed if activate and version.steers else "detector")
        if threshold is not None:  # first, so that the version is never active with its old threshold
            check_usable(version, self.models, "detector")
            self.store.set_threshold(version.id, threshold, self._operating_points(version, threshold))
        if steering:
            self.store.add_steering(version.id, self.max_queued_jobs)
            self.wake_worker()
        if activate:
            self.store.activate(version.id)
        return find(self.catalogue, version.reference)

    def delete(self, reference: Reference) -> None:
        find(self.catalogue, reference)
        self.store.delete(reference.name, reference.number)

    def _check_has_model(self) -> None:
        """Raise `CannotWrite` on a server without a served model."""
        _ = self.writer.model

    def _operating_points(self, version: Version, threshold: float) -> list[OperatingPoint]:
        scored = self.catalogue.held_out(version.id)
        if version.has_detector:
            scored += [(False, score) for score in self.detectors.read(version.id).background_scores.tolist()]
        return operating_points([label for label, _ in scored], [score for _, score in scored], threshold)

    @again_if_deleted
    def _verified(self, reference: Reference) -> Version:
        """Find a version and check what is stored for it, so that one which says `ready` can really be used.

        If that is damaged, the version comes back as `queued`.
        """
        version = find(self.catalogue, reference)
        try:
            if version.has_detector and version.status == "ready":
                self.detectors.read(version.id)
            if version.learned and version.fingerprint == self.models.fingerprint:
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
            steering=dataset.steering,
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
