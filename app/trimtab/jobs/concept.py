"""The job that learns how to steer a concept: first it ranks the experts, then it calibrates the levels."""

import logging
from dataclasses import dataclass
from functools import partial

from trimtab.concepts.learning import Learned, Learner
from trimtab.concepts.sentences import Sentence
from trimtab.engine.reader import OnProgress
from trimtab.experts.ranking import Expert
from trimtab.jobs.worker import Job, shares
from trimtab.store.arrays import Arrays
from trimtab.store.catalogue import Catalogue
from trimtab.store.jobs import Priority
from trimtab.store.records import Paging, Version
from trimtab.store.results import write_learned, write_ranking
from trimtab.store.stages import CONCEPT_JOB, DETECTOR_SHARE

log = logging.getLogger(__name__)
_RANKING_SHARE = 0.4


@dataclass(frozen=True)
class ConceptJob:
    """Learns the versions whose `job_id` is this job's. A stored ranking is skipped if the job runs again."""

    learner: Learner
    catalogue: Catalogue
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

        results = []
        for version, start, end in shares(versions, _RANKING_SHARE, 1):
            learned = await job.stage("Calibrating", partial(self._learn, version), start, end)
            results.append((version.id, learned, Arrays(learned.detector, learned.statistics).encode()))
        with job.store.finishing(job.claim) as connection:
            for result in results:
                write_learned(connection, *result)
        log.info("%s is ready", job.claim.name)

    async def _rank(self, version: Version, on_progress: OnProgress) -> tuple[list[Expert], list[Sentence]]:
        return await self.learner.rank(self._sentences(version), on_progress)

    async def _learn(self, version: Version, on_progress: OnProgress) -> Learned:
        return await self.learner.learn(self._sentences(version), on_progress)

    def _sentences(self, version: Version) -> list[Sentence]:
        return self.catalogue.sentences(version.id, Paging(), only_used=True).items
