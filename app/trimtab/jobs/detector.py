"""The job that learns a concept's detector. It has a thread of its own, so it never waits for a ranking."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from trimtab.detection.kinds.protocol import Fitted, Lesson, Tensors, background_scores
from trimtab.detection.kinds.registry import Kinds
from trimtab.detection.measures.fairness import fairness_warnings
from trimtab.detection.measures.lineage import Base, HeldOutScores, Setting, settle
from trimtab.engine.tasks import OnProgress
from trimtab.errors import ConceptNotReady, VersionGone
from trimtab.jobs.worker import Job, shares
from trimtab.references import Reference
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Version
from trimtab.store.results import end_detector_stage, write_detector, write_readings
from trimtab.store.stages import DETECTOR_JOB, DETECTOR_SHARE
from trimtab.store.tensor_store import TensorStore
from trimtab.store.tensors import encode

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DetectorJob:
    """Learns the detectors of the versions whose `job_id` is this job's, and then hands the job on."""

    kinds: Kinds
    catalogue: Catalogue
    store: TensorStore
    kind = DETECTOR_JOB

    async def run(self, job: Job) -> None:
        versions = [
            version for version in self.catalogue.of_job(job.claim.job_id) if not version.has_detector
        ]
        results, last = [], DETECTOR_SHARE if any(version.steers for version in versions) else 1
        for version, start, end in shares(versions, 0, last):
            with suppress(VersionGone):  # the rest of its batch goes on
                fitted, setting = await job.stage("Reading", partial(self._learn, job, version), start, end)
                results.append((version.id, fitted, setting, encode(fitted.tensors)))
        with job.store.finishing(job.claim) as connection:
            for version_id, fitted, setting, blob in results:
                write_detector(connection, version_id, fitted, setting(), blob)
            done = end_detector_stage(connection, job.claim.job_id)
        log.info("%s is ready" if done else "%s can detect", job.claim.name)

    async def _learn(
        self, job: Job, version: Version, on_progress: OnProgress
    ) -> tuple[Fitted, Callable[[], Setting]]:
        """Its setting is asked for when it is stored, since the threshold may be changed until then."""

        def keep(readings: Tensors) -> None:
            blob = encode(readings)
            with job.store.saving(job.claim) as connection:
                write_readings(connection, version.id, blob)

        def choose_threshold() -> Setting:
            now = self.catalogue.find(version.name, version.number) or version  # it may be uploaded again
            its_own = now.thresholds or now.adjusted  # as after damage, or after a change by hand
            return settled(now.base, now.false_positive_rate, now.threshold, bool(its_own))

        @cache
        def settled(follows: str | None, rate: float | None, threshold: float | None, own: bool) -> Setting:
            base = self._base(follows)
            scored = ((sentences[at], score) for at, score in fitted.held_out.items())
            scores = HeldOutScores.of(scored, background_scores(fitted.tensors))
            return settle(scores, rate, None if base and not own else threshold, base)

        sentences = await asyncio.to_thread(self.catalogue.labelled, version.id)
        lesson = Lesson(
            self.catalogue.recipe(version.id).config, sentences, self.store.readings(version), keep
        )
        fitted = await self.kinds[version.kind].fit(lesson, on_progress)
        threshold = (await asyncio.to_thread(choose_threshold)).threshold
        unfair = fairness_warnings(
            {text for text, score in fitted.about_groups.items() if score >= threshold}
        )
        return replace(fitted, warnings=[*fitted.warnings, *unfair]), choose_threshold

    def _base(self, follows: str | None) -> Base | None:
        """A version's base, unless that has been deleted or has no detector yet."""
        reference = Reference.parse(follows or "")
        base = self.catalogue.find(reference.name, reference.number) if follows else None
        if not base or base.threshold is None:
            return None
        background = []
        with suppress(ConceptNotReady, VersionGone):
            background = self.store.background_scores(base)
        return Base(
            str(reference), base.threshold, HeldOutScores(self.catalogue.held_out(base.id), background)
        )
