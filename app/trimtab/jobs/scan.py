"""The job that scores a file's rows. It stores each part's scores, so that a restart loses little."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from trimtab.datasets.dataset import tidy
from trimtab.detection.detector import AppliedDetector, DetectorSpec
from trimtab.detection.scorer import Scorer
from trimtab.engine.reader import JOBS, OnProgress
from trimtab.errors import ScanNotFound
from trimtab.jobs.worker import Job
from trimtab.scans.rows import Part
from trimtab.scans.summary import ScanSummary, Tally
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Paging
from trimtab.store.scans import SCAN_JOB, Scan, ScanStore, write_scores, write_summary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanJob:
    """Runs one scan, with the versions and thresholds that it was accepted with."""

    scorer: Callable[[Sequence[DetectorSpec], str], tuple[Scorer, object]]
    catalogue: Catalogue
    scans: ScanStore
    kind = SCAN_JOB

    async def run(self, job: Job) -> None:
        if not (scan := self.scans.of_job(job.claim.job_id)):
            raise ScanNotFound("The scan has been deleted.")
        summary = await job.stage("Running", partial(self._scan, job, scan), 0, 1)
        with job.store.finishing(job.claim) as connection:
            write_summary(connection, scan.id, summary)
        log.info("Finished %s", job.claim.name)

    async def _scan(self, job: Job, scan: Scan, on_progress: OnProgress) -> ScanSummary:
        specs = [one.spec for one in scan.concepts.values()]
        scorer = self.scorer(specs, JOBS)[0].unlimited()

        def store(part: Part, scores: list[list[float]]) -> Part | None:
            with job.store.saving(job.claim) as connection:
                write_scores(connection, scan.id, part, scores)
            return self.scans.next_unscored(scan.id, part.stop)

        part = self.scans.next_unscored(scan.id, 0)
        while part:
            on_progress(part.start / scan.layout.rows)
            found = await scorer.detect([row.text for row in part.rows])
            scores = [[findings[place].score for place in range(len(specs))] for findings in found]
            part = await asyncio.to_thread(store, part, scores)
        on_progress(1 - 1 / scan.layout.rows)
        return await self._summarise(scan)

    async def _summarise(self, scan: Scan) -> ScanSummary:
        tally = Tally(scan.concepts, lambda text: hash(tidy(text)))
        for rows in self.scans.scored(scan, Paging()):
            for row, scores in rows:
                tally.add(row, scores)
            await asyncio.sleep(0.001)  # so that the lease is renewed, and requests get the GIL
        taught = map(self._sentences, scan.concepts.values())
        return await asyncio.to_thread(tally.summary, taught, bool(scan.layout.slice_column))

    def _sentences(self, detector: AppliedDetector) -> Iterator[str]:
        version = self.catalogue.find(detector.name, detector.version)
        return (one.text for one in (self.catalogue.each_sentence(version.id) if version else ()))
