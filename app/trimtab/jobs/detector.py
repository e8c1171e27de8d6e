"""The job that learns a concept's detector. It has a thread of its own, so it never waits for a ranking."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress

from trimtab.concepts.prefitted import Prefitted
from trimtab.detection.kinds.protocol import Fitted, Lesson, Recipe, Tensors, background_scores
from trimtab.detection.kinds.registry import Kinds
from trimtab.detection.measures.fairness import SENTENCES_ABOUT_GROUPS, fairness_warnings
from trimtab.detection.measures.lineage import Base, HeldOutScores, Setting, settle
from trimtab.detection.scorer import Scorer
from trimtab.detection.specs import DetectorSpec
from trimtab.engine.tasks import OnProgress
from trimtab.errors import (
    ConceptFailed,
    ConceptNotFound,
    ConceptNotReady,
    OtherModel,
    VersionGone,
    VersionNotFound,
)
from trimtab.jobs.worker import Job, shares
from trimtab.references import Reference
from trimtab.sentences.labelled import sample
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Version
from trimtab.store.results import end_detector_stage, write_detector, write_readings
from trimtab.store.stages import DETECTOR_JOB, DETECTOR_SHARE, TUNING_JOB
from trimtab.store.tensor_store import TensorStore
from trimtab.store.tensors import encode

log = logging.getLogger(__name__)
_RESCORED = 200  # sentences a side


@dataclass(frozen=True)
class DetectorJob:
    """Learns the detectors of the versions whose `job_id` is this job's, and then hands the job on.

    As a `TUNING_JOB` it learns them again, with a tuned copy of the reader.
    """

    kinds: Kinds
    catalogue: Catalogue
    store: TensorStore
    scorer: Callable[[Sequence[DetectorSpec]], Scorer]
    trial: Callable[[Recipe, Tensors, float], Scorer]
    prefitted: Prefitted
    kind: str = DETECTOR_JOB

    async def run(self, job: Job) -> None:
        tunes = self.kind == TUNING_JOB
        versions = [
            one
            for one in self.catalogue.of_job(job.claim.job_id)
            if not one.has("tuning" if tunes else "detector")
        ]
        results, last = [], DETECTOR_SHARE if not tunes and any(version.steers for version in versions) else 1
        for version, start, end in shares(versions, 0, last):
            with suppress(VersionGone):  # the rest of its batch goes on
                work = partial(self._learn, job, version)
                fitted, setting = await job.stage("Tuning" if tunes else "Reading", work, start, end)
                results.append((version.id, fitted, setting, encode(fitted.tensors)))
        with job.store.finishing(job.claim) as connection:
            for version_id, fitted, setting, blob in results:
                write_detector(connection, version_id, fitted, setting(), blob, tunes)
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
            follows = now.threshold_is_open or (lesson.tune and now.base)
            open_to_choice = not now.adjusted and (
                (base and follows) or (lesson.tune and now.threshold_is_own)
            )
            return settled(now.false_positive_rate, None if open_to_choice else now.threshold)

        @cache
        def settled(rate: float | None, threshold: float | None) -> Setting:
            return settle(scores, rate, threshold, base)

        sentences = await asyncio.to_thread(self.catalogue.labelled, version.id)
        readings, recipe = partial(self.store.readings, version), self.catalogue.recipe(version.id)
        lesson = Lesson(recipe.config, sentences, readings, keep, self.kind == TUNING_JOB)
        ready_made = None if lesson.tune else await asyncio.to_thread(self.prefitted.find, sentences)
        fitted = ready_made or await self.kinds[version.kind].fit(lesson, on_progress)
        scored = ((sentences[at], score) for at, score in fitted.held_out.items())
        scores = HeldOutScores.of(scored, background_scores(fitted.tensors))
        base = await self._base((self.catalogue.find(version.name, version.number) or version).base, scores)
        threshold = (await asyncio.to_thread(choose_threshold)).threshold
        if ready_made:
            return ready_made, choose_threshold
        trial = await asyncio.to_thread(self.trial, recipe, fitted.tensors, threshold)
        unfair = fairness_warnings(
            {*compress(SENTENCES_ABOUT_GROUPS, await trial.flags(SENTENCES_ABOUT_GROUPS))}
        )
        return replace(fitted, warnings=[*fitted.warnings, *unfair]), choose_threshold

    async def _base(self, follows: str | None, scores: HeldOutScores) -> Base | None:
        """A version's base, unless that has been deleted or has no detector yet.

        If the two share too few of the user's sentences, the base scores some of the new ones.
        """
        reference = Reference.parse(follows or "")
        base = self.catalogue.find(reference.name, reference.number) if follows else None
        if not base or base.threshold is None:
            return None
        theirs = HeldOutScores(await asyncio.to_thread(self.catalogue.held_out, base.id))
        with suppress(
            ConceptNotReady, ConceptFailed, ConceptNotFound, VersionNotFound, OtherModel, VersionGone
        ):
            theirs = replace(theirs, background=self.store.background_scores(base))
            if scores.measured.enough and not scores.shared_with(theirs)[1].measured:
                scorer = await asyncio.to_thread(self.scorer, [DetectorSpec(reference, None)])
                seen = {text for text, *_ in await asyncio.to_thread(self.catalogue.labelled, base.id)}
                new = [(text, one[0], one[2]) for text, one in scores.sentences.items() if text not in seen]
                some = [new[at] for at in sample(new, range(len(new)), 2 * _RESCORED)]
                found = zip(some, await scorer.detect([text for text, *_ in some]), strict=True)
                more = HeldOutScores.of(((one, its[0].score) for one, its in found), ())
                theirs = replace(theirs, sentences={**theirs.sentences, **more.sentences})
        return Base(str(reference), base.threshold, theirs)
