"""The job that runs an audit: it reads the stored prompts and concepts, and stores the results."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from trimtab.engine.reader import OnProgress, Reader
from trimtab.engine.writer import Writer
from trimtab.errors import AuditNotFound, ConceptNotFound
from trimtab.experts.ranking import Expert
from trimtab.jobs.worker import Job
from trimtab.parity.audit import Auditor, Result
from trimtab.parity.solver import Solver
from trimtab.parity.summary import AuditSummary, summarise
from trimtab.references import Reference
from trimtab.steering.interventions import plan
from trimtab.store.arrays import ArrayStore
from trimtab.store.audits import AUDIT_JOB, AuditStore, encode_results, write_audit
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Audit, Paging

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditJob:
    """Runs one audit, and stores its results and summary in one transaction at the end."""

    reader: Reader
    writer: Writer
    catalogue: Catalogue
    arrays: ArrayStore
    audits: AuditStore
    kind = AUDIT_JOB

    async def run(self, job: Job) -> None:
        if not (audit := self.audits.of_job(job.claim.job_id)):
            raise AuditNotFound("The audit has been deleted.")
        results, summary = await job.stage("Running", partial(self._audit, audit), 0, 1)
        encoded = encode_results(results)
        with job.store.finishing(job.claim) as connection:
            write_audit(connection, audit.id, encoded, summary)
        log.info("Finished %s", job.claim.name)

    async def _audit(self, audit: Audit, on_progress: OnProgress) -> tuple[list[Result], AuditSummary]:
        model, prompts = self.reader.model, _present(self.audits.prompts(audit.id), "The audit")
        sides = [self._id(Reference.parse(side.concept)) for side in audit.contrast.sides]
        steered = [(self._id(one.concept), one) for one in audit.interventions]
        rankings = [self._ranking(version_id, audit.options.max_k) for version_id in sides]
        throughout = plan(model, steered, self._ranking, lambda its: self.arrays.read(its).statistics)
        solver = Solver(audit.contrast, model.tokenizer, rankings, throughout)
        results = await Auditor(self.reader, self.writer, solver, audit.options).audit(prompts, on_progress)
        return results, summarise(audit.contrast, results)

    def _id(self, reference: Reference) -> int:
        return _present(self.catalogue.find(reference.name, reference.number), str(reference)).id

    def _ranking(self, version_id: int, k: int | None = None) -> list[Expert]:
        return _present(self.catalogue.experts(version_id, Paging(k)).items)


def _present(found: T | None, what: str = "A concept") -> T:
    """Return `found`, or fail the job if it is empty: it has been deleted since the job was queued."""
    if not found:
        raise ConceptNotFound(f"{what} was deleted before the audit began.")
    return found
