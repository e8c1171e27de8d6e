"""The job that learns a concept's detector. It has a thread of its own, so it never waits for a ranking."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from trimtab.concepts.detector import DetectorLearner, LearnedDetector
from trimtab.concepts.lineage import Base, HeldOutScores, Setting, settle
from trimtab.detection.readings import Readings
from trimtab.engine.reader import OnProgress
from trimtab.errors import ConceptNotReady, VersionGone
from trimtab.jobs.worker import Job, shares
from trimtab.references import Reference
from trimtab.store.catalogue import Catalogue
from trimtab.store.detectors import DetectorStore, encode
from trimtab.store.records import Version
from trimtab.store.results import end_detector_stage, write_detector, write_readings
from trimtab.store.stages import DETECTOR_JOB, DETECTOR_SHARE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DetectorJob:
    """Learns the detectors of the versions whose `job_id` is this job's, and then hands the job on."""

    learners: dict[str, DetectorLearner]
    """By the fingerprint of their reader."""
    catalogue: Catalogue
    store: DetectorStore
    kind = DETECTOR_JOB

    async def run(self, job: Job) -> None:
        versions = [
            version for version in self.catalogue.of_job(job.claim.job_id) if not version.has_detector
        ]
        results, last = [], DETECTOR_SHARE if any(version.steers for version in versions) else 1
        for version, start, end in shares(versions, 0, last):
            with suppress(VersionGone):  # the rest of its batch goes on
                learned, setting = await job.stage("Reading", partial(self._learn, job, version), start, end)
                results.append((version.id, learned, setting, encode(learned.detector)))
        with job.store.finishing(job.claim) as connection:
            for version_id, learned, setting, blob in results:
                write_detector(connection, version_id, learned, setting(), blob)
            done = end_detector_stage(connection, job.claim.job_id)
        log.info("%s is ready" if done else "%s can detect", job.claim.name)

    async def _learn(
        self, job: Job, version: Version, on_progress: OnProgress
    ) -> tuple[LearnedDetector, Callable[[], Setting]]:
        """Its setting is asked for when it is stored, since the threshold may be changed until then."""

        def keep(readings: Readings) -> None:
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
            return settle(learned.scores(sentences), rate, None if base and not own else threshold, base)

        if not (sentences := await asyncio.to_thread(self.catalogue.labelled, version.id)):
            raise VersionGone
        learner = self.learners[version.detects_with]
        learned = await learner.learn(sentences, self.store.readings(version), keep, on_progress)
        setting = await asyncio.to_thread(choose_threshold)
        unfair = await learner.fairness_warnings(learned.detector, setting.threshold)
        return replace(learned, warnings=learned.warnings + unfair), choose_threshold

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
