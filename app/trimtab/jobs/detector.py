"""The job that learns a concept's detector. It has a thread of its own, so it never waits for a ranking."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from trimtab.concepts.prefitted import Prefitted
from trimtab.detection.kinds.protocol import Fitted, Lesson, Recipe, Tensors
from trimtab.detection.kinds.registry import Kinds
from trimtab.detection.measures.fairness import SENTENCES_ABOUT_GROUPS
from trimtab.detection.measures.lineage import Base, HeldOutScores, Setting, settle
from trimtab.detection.scorer import Scorer
from trimtab.detection.specs import DetectorSpec
from trimtab.engine.tasks import OnProgress
from trimtab.errors import (
    ConceptFailed,
    ConceptNotFound,
    ConceptNotReady,
    OtherModel,
    UpstreamFailed,
    VersionGone,
    VersionNotFound,
)
from trimtab.jobs.piles import Rounds
from trimtab.jobs.teaching import Teaching
from trimtab.jobs.worker import Job, shares
from trimtab.piles.questions import Questions
from trimtab.piles.round import Round
from trimtab.references import Reference
from trimtab.sentences.labelled import Labelled, sample
from trimtab.store.catalogue import Catalogue
from trimtab.store.piles import write_questions
from trimtab.store.records import Version
from trimtab.store.results import end_detector_stage, write_detector, write_readings
from trimtab.store.stages import DETECTOR_JOB, DETECTOR_SHARE, TUNING_JOB
from trimtab.store.tensor_store import TensorStore
from trimtab.store.tensors import encode
from trimtab.upstream.server import Address, Upstream

log = logging.getLogger(__name__)
_PILE_SHARE = 0.9  # of the progress
_RESCORED = 200  # sentences a side


@dataclass(frozen=True)
class _Result:
    fitted: Fitted
    setting: Callable[[], Setting]
    """It is asked for when it is stored, since the threshold may be changed until then."""
    questions: Questions | None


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
    rounds: Rounds
    upstream: Address | None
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
                if version.is_being_taught:
                    await job.stage(
                        "Teaching", partial(self._teach, job, version), start, start := 0.95 * end
                    )
                work = partial(self._learn, job, version)
                result = await job.stage("Tuning" if tunes else "Reading", work, start, end)
                results.append((version.id, result, encode(result.fitted.tensors)))
        with job.store.finishing(job.claim) as connection:
            for version_id, result, blob in results:
                write_detector(connection, version_id, result.fitted, result.setting(), blob, tunes)
                if result.questions:
                    write_questions(connection, version_id, result.questions)
            done = end_detector_stage(connection, job.claim.job_id)
        log.info("%s is ready" if done else "%s can detect", job.claim.name)

    async def _teach(self, job: Job, version: Version, on_progress: OnProgress) -> None:
        """Fit, have the teacher answer the first questions, and so on until its budget is spent."""
        if not self.upstream:
            raise UpstreamFailed("A teacher needs TRIMTAB_UPSTREAM_URL, and this worker has none.")
        async with aclosing(Teaching(job, Upstream(self.upstream), version)) as teaching:
            while not teaching.teacher.finished:
                on_progress(teaching.teacher.calls / teaching.teacher.budget)
                fitted, sentences, its_round = await self._fit(job, version, lambda _: None)
                threshold = settle(_scores(fitted, sentences), None, None).threshold
                await teaching.answer(its_round.questions(fitted, threshold).items if its_round else [])

    async def _fit(
        self, job: Job, version: Version, on_progress: OnProgress
    ) -> tuple[Fitted, list[Labelled], Round | None]:
        def keep(readings: Tensors) -> None:
            blob = encode(readings)
            with job.store.saving(job.claim) as connection:
                write_readings(connection, version.id, blob)

        sentences, tunes = (
            await asyncio.to_thread(self.catalogue.labelled, version.id),
            self.kind == TUNING_JOB,
        )
        readings, kind = partial(self.store.readings, version), self.kinds[version.kind]
        lesson = Lesson(self.catalogue.recipe(version.id).config, sentences, readings, keep, tunes)
        if not (pile := self.rounds.store.pile(version.id)).size:
            ready_made = None if tunes else await asyncio.to_thread(self.prefitted.find, sentences)
            return ready_made or await kind.fit(lesson, on_progress), sentences, None
        its_round = await self.rounds.round(
            job, pile, sentences, lambda done: on_progress(_PILE_SHARE * done)
        )
        fitted = await kind.fit(
            replace(lesson, unlabelled=its_round.unlabelled),
            lambda done: on_progress(_PILE_SHARE + (1 - _PILE_SHARE) * done),
        )
        return (
            replace(fitted, tensors={**fitted.tensors, **its_round.survey(fitted).tensors}),
            sentences,
            its_round,
        )

    async def _learn(self, job: Job, version: Version, on_progress: OnProgress) -> _Result:
        def current() -> Version:
            return self.catalogue.find(version.name, version.number) or version  # it may be uploaded again

        def choose_threshold() -> Setting:
            now, tunes = current(), self.kind == TUNING_JOB
            follows = now.threshold_is_open or (tunes and now.base)
            open_to_choice = not now.adjusted and (
                (base and follows) or ((tunes or afresh) and now.threshold_is_own)
            )
            return settled(now.false_positive_rate, None if open_to_choice else now.threshold)

        @cache
        def settled(rate: float | None, threshold: float | None) -> Setting:
            return settle(scores, rate, threshold, base)

        fitted, sentences, its_round = await self._fit(job, version, on_progress)
        scores, now = _scores(fitted, sentences), current()
        # What a rough base chose for itself is nothing to keep to.
        afresh = bool(now.unlabelled or now.description) and now.threshold_is_own
        base = None if afresh and not now.if_better else await self._base(now.base, scores)
        base = base and replace(base, lends_threshold=not afresh)
        threshold = (await asyncio.to_thread(choose_threshold)).threshold
        questions = await asyncio.to_thread(its_round.questions, fitted, threshold) if its_round else None
        if not fitted.ready_made:
            trial = await asyncio.to_thread(
                self.trial, self.catalogue.recipe(version.id), fitted.tensors, threshold
            )
            fitted = replace(fitted, about_groups=await trial.scores(SENTENCES_ABOUT_GROUPS))
        return _Result(fitted, choose_threshold, questions)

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
            theirs = self.store.held_out(base, theirs.sentences)
            if scores.measured.enough and not scores.shared_with(theirs)[1].measured:
                scorer = await asyncio.to_thread(self.scorer, [DetectorSpec(reference, None)])
                seen = {text for text, *_ in await asyncio.to_thread(self.catalogue.labelled, base.id)}
                new = [(text, one[0], one[2]) for text, one in scores.sentences.items() if text not in seen]
                some = [new[at] for at in sample(new, range(len(new)), 2 * _RESCORED)]
                found = zip(some, await scorer.detect([text for text, *_ in some]), strict=True)
                more = HeldOutScores.of(((one, its[0].score) for one, its in found), {})
                theirs = replace(theirs, sentences={**theirs.sentences, **more.sentences})
        return Base(str(reference), base.threshold, theirs)


def _scores(fitted: Fitted, sentences: Sequence[Labelled]) -> HeldOutScores:
    return HeldOutScores.of(((sentences[at], score) for at, score in fitted.held_out.items()), fitted.tensors)
