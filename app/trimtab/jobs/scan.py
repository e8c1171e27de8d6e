"""The job that scores a file's rows. It stores each part's scores, so that a restart loses little."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from trimtab.datasets.dataset import tidy
from trimtab.detection.scorer import Scorer
from trimtab.detection.specs import AppliedDetector, DetectorSpec
from trimtab.engine.tasks import OnProgress
from trimtab.jobs.runs import RunJob
from trimtab.jobs.worker import Job
from trimtab.scans.rows import Part
from trimtab.scans.summary import ScanSummary, Tally
from trimtab.store.catalogue import Catalogue
from trimtab.store.paging import Paging
from trimtab.store.scans import Scan, ScanStore, write_scores


@dataclass(frozen=True)
class ScanJob(RunJob[Scan]):
    """Runs one scan, with the versions and thresholds that it was accepted with."""

    store: ScanStore
    scorer: Callable[[Sequence[DetectorSpec]], Scorer]
    catalogue: Catalogue

    async def _work(self, job: Job, scan: Scan, on_progress: OnProgress) -> Callable[[sa.Connection], None]:
        specs = [one.spec for one in scan.concepts.values()]
        scorer = self.scorer(specs)

        def store(part: Part, scores: list[list[float]]) -> Part | None:
            with job.store.saving(job.claim) as connection:
                write_scores(connection, scan.id, part, scores)
            return self.store.next_unscored(scan.id, part.stop)

        part = self.store.next_unscored(scan.id, 0)
        while part:
            on_progress(part.start / scan.layout.rows)
            found = await scorer.detect([row.text for row in part.rows])
            scores = [[findings[place].score for place in range(len(specs))] for findings in found]
            part = await asyncio.to_thread(store, part, scores)
        on_progress(1 - 1 / scan.layout.rows)
        return partial(self.store.write_summary, run_id=scan.id, summary=await self._summarise(scan))

    async def _summarise(self, scan: Scan) -> ScanSummary:
        tally = Tally(scan.concepts, lambda text: hash(tidy(text)))
        for rows in self.store.scored(scan, Paging()):
            for row, scores in rows:
                tally.add(row, scores)
            await asyncio.sleep(0.001)  # so that the lease is renewed, and requests get the GIL
        taught = map(self._sentences, scan.concepts.values())
        return await asyncio.to_thread(tally.summary, taught, bool(scan.layout.slice_column))

    def _sentences(self, detector: AppliedDetector) -> Iterator[str]:
        version = self.catalogue.find(detector.name, detector.version)
        return (one.text for one in (self.catalogue.each_sentence(version.id) if version else ()))
