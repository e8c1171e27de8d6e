"""What the jobs of scans and audits share: each completes one run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic

import sqlalchemy as sa

from trimtab.engine.tasks import OnProgress
from trimtab.jobs.worker import Job
from trimtab.store.jobs import ClaimLapsed
from trimtab.store.runs import R, RunStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunJob(ABC, Generic[R]):
    store: RunStore[R]

    @property
    def kind(self) -> str:
        return self.store.kind

    async def run(self, job: Job) -> None:
        if not (run := self.store.of_job(job.claim.job_id)):
            raise ClaimLapsed  # its job was deleted with it
        write = await job.stage("Running", partial(self._work, job, run), 0, 1)
        with job.store.finishing(job.claim) as connection:
            write(connection)
        log.info("Finished %s", job.claim.name)

    @abstractmethod
    async def _work(self, job: Job, run: R, on_progress: OnProgress) -> Callable[[sa.Connection], None]:
        """Do a run's work, and give the function that stores the last of it."""
