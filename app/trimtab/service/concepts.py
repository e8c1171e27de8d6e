"""Read, change and delete concepts."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from trimtab.detection.measures.comparison import Comparison
from trimtab.detection.measures.lineage import Base, HeldOutScores, Setting, settle
from trimtab.detection.measures.succession import objection
from trimtab.detection.measures.thresholds import FEWEST, catches_far_less
from trimtab.engine.writer import Writer
from trimtab.errors import ConceptNotReady, InvalidRequest, VersionNotFound
from trimtab.experts.ranking import Expert
from trimtab.references import Reference
from trimtab.sentences.labelled import Sentence
from trimtab.service.library import again_if_deleted, check_own, check_ready, check_usable, find
from trimtab.service.waiting import Waiting
from trimtab.store.catalogue import Catalogue
from trimtab.store.models import Models
from trimtab.store.paging import Page, Paging
from trimtab.store.records import Stage, Version
from trimtab.store.tensor_store import TensorStore
from trimtab.store.versions import VersionStore


@dataclass(frozen=True)
class Concepts:
    """The operations on the versions that are stored."""

    catalogue: Catalogue
    store: VersionStore
    tensors: TensorStore
    writer: Writer
    models: Models
    max_queued_jobs: int
    wake_worker: Callable[[], None]
    waiting: Waiting

    async def get(self, reference: Reference, wait: float, until: Stage | None = None) -> Version:
        """Read a version, after waiting up to `wait` seconds for its job, or for one stage, to finish."""
        read = partial(self._verified, reference)
        return await self.waiting.until_finished(read, wait, lambda found: found.reached(until))

    async def get_or_later(self, reference: Reference, deadline: float, until: Stage | None) -> Version:
        """The same for a new version. If later answers take its place meanwhile, it gives the latest."""
        while True:
            try:
                return await self.get(reference, deadline - time.monotonic(), until)
            except VersionNotFound:
                later = await asyncio.to_thread(self.catalogue.latest, reference.name)
                if not (later and later.answers_to and later.number > (reference.number or 0)):
                    raise
                reference = later.reference

    async def until_detector(self, version: Version, wait: float) -> None:
        """Wait up to `wait` seconds for a version's detector, even if the version is deleted meanwhile."""
        with suppress(VersionNotFound):
            read = partial(find, self.catalogue, version.reference)
            await self.waiting.until_finished(read, wait, lambda found: found.has_detector)

    def all(self, paging: Paging, newest: bool) -> Page[Version]:
        return self.catalogue.concepts(paging, newest)

    def versions(self, reference: Reference, paging: Paging) -> Page[Version]:
        return self.catalogue.versions(find(self.catalogue, reference).name, paging)

    @again_if_deleted
    def sentences(self, reference: Reference, paging: Paging, mistakes_first: bool) -> Page[Sentence]:
        version = find(self.catalogue, reference)
        return self.catalogue.sentences(version.id, paging, mistakes_first=mistakes_first)

    @again_if_deleted
    def experts(self, reference: Reference, paging: Paging) -> Page[Expert]:
        version = find(self.catalogue, reference)
        check_ready(version, "experts")
        return self.catalogue.experts(version.id, paging)

    def change(
        self,
        reference: Reference,
        activate: bool = False,
        threshold: float | None = None,
        rate: float | None = None,
        steering: bool | None = None,
        prevalence: float | None = None,
    ) -> Version:
        """Set a version's threshold, directly or by a false-positive rate, activate it, or add steering.

        To become active it must have all its stages, except that experts are enough to roll back to it.
        """
        version = find(self.catalogue, reference)
        if steering is False and version.steers:
            raise InvalidRequest(
                f"steering: {version.reference} has it, and a version's results are never removed."
            )
        if steering:
            self.check_has_model()
            if not (version.taught or version.kind == "classifier"):
                raise InvalidRequest(f"steering: {version.reference} has no sentences to learn it from.")
        if activate or steering:
            check_own(version, self.models)
        if activate:
            needed: Stage = "levels" if version.activation is None else "experts"
            check_usable(version, self.models, needed if version.steers else "detector")
            check_ready(version, "tuning")
        if (threshold, rate) != (None, None):  # first, so that it is never active with its old threshold
            chosen = self._set_threshold(version, threshold, rate)
            if reference.number is None and not activate:
                self._hand_on(version, chosen, rate)
        if prevalence:
            coming = self.catalogue.latest(version.name) if reference.number is None else None
            for one in filter(None, (version, coming)):
                self.store.set_prevalence(one.id, prevalence)
        if steering:
            self.store.add_steering(version.id, self.max_queued_jobs)
            self.wake_worker()
        if activate:
            self.store.activate(version.id)
        return find(self.catalogue, version.reference)

    def delete(self, reference: Reference) -> None:
        find(self.catalogue, reference)
        self.store.delete(reference.name, reference.number)

    def check_has_model(self) -> None:
        """Raise `CannotWrite` on a server without a served model."""
        _ = self.writer.model

    def objection(self, version: Version, base: str | None, if_better: bool) -> str | None:
        """Why a version that has its detector must not replace the active one, if there is a reason."""
        active, theirs = self.catalogue.find(version.name), None
        if not (active and active.active) or active.id == version.id:
            return None
        if base and (other := find(self.catalogue, Reference.parse(base))).threshold is not None:
            theirs = Base(str(other.reference), other.threshold, self._held_out(other))
        setting = settle(self._held_out(version), None, version.threshold, theirs)
        if not setting.comparison and version.base == base:
            setting = replace(setting, comparison=version.comparison)
        return objection(setting, if_better, active.recall)

    def _held_out(self, version: Version) -> HeldOutScores:
        return self.tensors.held_out(version, self.catalogue.held_out(version.id))

    def _set_threshold(self, version: Version, threshold: float | None, rate: float | None) -> float:
        check_usable(version, self.models, "detector")
        scores = self._held_out(version)
        if rate is not None and not (scores.survey or scores.measured):
            raise InvalidRequest(
                f"false_positive_rate: {version.reference} has too few sentences to measure one. "
                f"Add {FEWEST} of your own on each side; model-written ones do not count.",
                field="false_positive_rate",
            )
        setting, now = settle(scores, rate, threshold), version.point
        if setting.chosen and version.active and now and catches_far_less(setting.chosen.recall, now.recall):
            raise InvalidRequest(
                f"false_positive_rate: {version.reference} would then catch {setting.chosen.recall:.0%} of "
                f"its positives, where it catches {now.recall:.0%}. To have that, set threshold to "
                f"{setting.threshold}.",
                field="false_positive_rate",
            )
        self.store.set_threshold(
            version.id, replace(setting, comparison=self._compared(version, setting)), rate
        )
        return setting.threshold

    def _compared(self, version: Version, setting: Setting) -> Comparison | None:
        """A version's comparison at a new threshold, if its base is still there to make one."""
        if not version.comparison:
            return None
        reference = Reference.parse(version.comparison.base)
        if not (base := self.catalogue.find(reference.name, reference.number)) or base.threshold is None:
            return None
        theirs = Base(version.comparison.base, base.threshold, self._held_out(base))
        return settle(self._held_out(version), None, setting.threshold, theirs).comparison

    def _hand_on(self, version: Version, threshold: float, rate: float | None) -> None:
        """Give a concept's new threshold to the version that is about to replace this one, if one is."""
        coming = self.catalogue.latest(version.name)
        if coming and coming.id != version.id and not self.store.preset_threshold(coming.id, threshold, rate):
            self.store.set_threshold(coming.id, settle(self._held_out(coming), rate, threshold), rate)

    @again_if_deleted
    def _verified(self, reference: Reference) -> Version:
        """Find a version and check what is stored for it, so that one which says `ready` can really be used.

        If that is damaged, the version comes back as `queued`.
        """
        version = find(self.catalogue, reference)
        try:
            if version.has_detector and version.status == "ready":
                self.tensors.detector(version.id)
            if version.learned and version.fingerprint == self.models.fingerprint:
                self.tensors.statistics(version.id)
        except ConceptNotReady:
            self.wake_worker()
            return find(self.catalogue, version.reference)
        return version
