"""The job that learns how to steer a concept: first it ranks the experts, then it calibrates the levels."""

import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from trimtab.concepts.learning import Learner
from trimtab.detection.measures.thresholds import EVEN_ODDS
from trimtab.detection.scorer import Scorer
from trimtab.detection.specs import DetectorSpec
from trimtab.engine.tasks import OnProgress
from trimtab.experts.ranking import Expert
from trimtab.jobs.worker import Job, shares
from trimtab.sentences.labelled import Sentence
from trimtab.steering.levels import Calibration, steering_warnings
from trimtab.store.catalogue import Catalogue
from trimtab.store.jobs import Priority
from trimtab.store.paging import Paging
from trimtab.store.records import Version
from trimtab.store.results import write_early_curves, write_learned, write_ranking
from trimtab.store.stages import CONCEPT_JOB, DETECTOR_SHARE
from trimtab.store.tensors import encode

T = TypeVar("T")
log = logging.getLogger(__name__)
_RANKING_SHARE = 0.4


@dataclass(frozen=True)
class ConceptJob:
    """Learns the versions whose `job_id` is this job's. A stored ranking is skipped if the job runs again."""

    learner: Learner
    catalogue: Catalogue
    scorer: Callable[[Sequence[DetectorSpec]], Scorer]
    kind = CONCEPT_JOB

    async def run(self, job: Job) -> None:
        versions = [
            version
            for version in self.catalogue.of_job(job.claim.job_id)
            if version.steers and not version.learned
        ]
        unranked = [version for version in versions if not version.ranked]
        for version, start, end in shares(unranked, DETECTOR_SHARE, _RANKING_SHARE):
            ranking, negatives = await job.stage("Ranking", partial(self._rank, version), start, end)
            with job.store.saving(job.claim) as connection:
                write_ranking(connection, version.id, ranking, negatives)
            log.info("Ranked %s", version.reference)
        # A starter's second stage waits until all starters are ranked, so that each can soon be used with k.
        if unranked and job.claim.priority == Priority.STARTER:
            job.store.postpone(job.claim)
            return

        results = [await self._learn(job, *share) for share in shares(versions, _RANKING_SHARE, 1)]
        with job.store.finishing(job.claim) as connection:
            for version, learned in zip(versions, results, strict=True):
                write_learned(connection, version.id, *learned)
        log.info("%s is ready", job.claim.name)

    async def _rank(self, version: Version, on_progress: OnProgress) -> tuple[list[Expert], list[Sentence]]:
        sentences = self._sentences(version)
        if any(one.positive for one in sentences):
            return await self.learner.rank(sentences, on_progress)
        made = await self.learner.sentences_for(
            self._detector(version).scores, lambda done: on_progress(done / 2)
        )
        ranking, _ = await self.learner.rank([*sentences, *made], lambda done: on_progress((1 + done) / 2))
        return ranking, made

    def _detector(self, version: Version) -> Scorer:
        return self.scorer([DetectorSpec(version.reference, EVEN_ODDS)])

    async def _learn(
        self, job: Job, version: Version, start: float, end: float
    ) -> tuple[Calibration, list[str], Mapping[str, object]]:
        """Return the calibration, its warnings and the statistics.

        The levels that induce are stored at once.
        """

        def stage(work: Callable[[OnProgress], Coroutine[None, None, T]], *part: float) -> Awaitable[T]:
            return job.stage("Calibrating", work, *(start + (end - start) * share for share in part))

        detector = self._detector(version)
        analysis = await stage(
            partial(self.learner.analyse, self._sentences(version), detector.scores), 0, 0.3
        )
        statistics = encode(vars(analysis.statistics))
        if not self.learner.inspector.model.can_generate:
            return {}, [], statistics
        experts = self.catalogue.experts(version.id, Paging()).items
        calibrate = partial(self.learner.calibrate, analysis, experts, detector.flags)
        if not (induce := version.curves.get("induce")):
            induce = await stage(partial(calibrate, "induce"), 0.3, 0.7)
            with job.store.saving(job.claim) as connection:
                write_early_curves(connection, version.id, {"induce": induce}, statistics)
        calibration: Calibration = {
            "induce": induce,
            "suppress": await stage(partial(calibrate, "suppress"), 0.7, 1),
        }
        return calibration, analysis.warnings + steering_warnings(calibration), statistics

    def _sentences(self, version: Version) -> list[Sentence]:
        return self.catalogue.sentences(version.id, Paging(), only_used=True).items
