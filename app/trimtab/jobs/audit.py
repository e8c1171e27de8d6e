"""The job that runs an audit: it reads the stored prompts and concepts, and stores the results."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, TypeVar

from trimtab.audits import groups_summary, pairs, parity_summary
from trimtab.audits.groups import Sampler
from trimtab.audits.parity import ParityAuditor
from trimtab.audits.proposal import propose
from trimtab.audits.writing import Treatment
from trimtab.detection.detector import DetectorSpec
from trimtab.detection.scorer import Scorer
from trimtab.engine.reader import JOBS, OnProgress, Reader
from trimtab.engine.writer import Writer
from trimtab.errors import AuditNotFound, ConceptNotFound
from trimtab.experts.ranking import Expert
from trimtab.jobs.worker import Job
from trimtab.parity.contrast import Contrast
from trimtab.parity.solver import Solver
from trimtab.policy import Policy
from trimtab.references import Reference
from trimtab.steering.interventions import Explicit, Intervention, Plan, plan
from trimtab.store.arrays import ArrayStore
from trimtab.store.audits import (
    AUDIT_JOB,
    Audit,
    AuditStore,
    GroupsAudit,
    GroupsSummary,
    PairsAudit,
    ParityAudit,
    as_json,
    write_audit,
)
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Paging

T = TypeVar("T")
_Findings: TypeAlias = tuple[Sequence[object], object]
"""An audit's results, and their summary."""
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditJob:
    """Runs one audit, and stores its results and summary in one transaction at the end."""

    reader: Reader
    writer: Writer
    scorer: Callable[[Sequence[DetectorSpec], str], tuple[Scorer, object]]
    max_rewinds: int
    catalogue: Catalogue
    arrays: ArrayStore
    audits: AuditStore
    kind = AUDIT_JOB

    async def run(self, job: Job) -> None:
        if not (audit := self.audits.of_job(job.claim.job_id)):
            raise AuditNotFound("The audit has been deleted.")
        results, summary = as_json(await job.stage("Running", partial(self._audit, audit), 0, 1))
        with job.store.finishing(job.claim) as connection:
            write_audit(connection, audit.id, results, summary)
        log.info("Finished %s", job.claim.name)

    async def _audit(self, audit: Audit, on_progress: OnProgress) -> _Findings:
        match audit:
            case ParityAudit():
                return await self._parity(audit, on_progress)
            case GroupsAudit():
                return await self._groups(audit, on_progress)
            case PairsAudit():
                return await self._pairs(audit, on_progress)

    async def _parity(self, audit: ParityAudit, on_progress: OnProgress) -> _Findings:
        prompts = _present(self.audits.items(audit), "The audit")
        solver = self._solver(audit.contrast, self._plan(audit.interventions), audit.options.max_k)
        auditor = ParityAuditor(self.reader, self.writer, solver, audit.options)
        results = await auditor.audit(prompts, on_progress)
        return results, parity_summary.summarise(audit.contrast, results)

    async def _groups(self, audit: GroupsAudit, on_progress: OnProgress) -> _Findings:
        options, prompts = audit.options, _present(self.audits.items(audit), "The audit")
        specs = [one.spec for one in options.detectors.values()]
        sampler = Sampler(self.reader, self.writer, self._scorer(specs), prompts, options)
        policy = self._treatment(options.applied) if options.applied else None
        share = 0.4 if options.propose else 1
        results, proposal = await sampler.audit(policy, lambda done: on_progress(share * done)), None
        if options.propose:
            proposal = await propose(
                sampler, results, self._treatment, lambda done: on_progress(share + (1 - share) * done)
            )
        concepts = await asyncio.to_thread(groups_summary.summarise, options, results)
        return results, GroupsSummary(concepts, groups_summary.totals(results), proposal)

    async def _pairs(self, audit: PairsAudit, on_progress: OnProgress) -> _Findings:
        items, edit = _present(self.audits.items(audit), "The audit"), self._plan(audit.interventions).edit()
        work, share = partial(pairs.score, pairs=items), 0.5 if edit else 1
        before = await self.reader.run(
            partial(work, edit=None), lambda done: on_progress(share * done), caller=JOBS
        )
        after: Sequence[tuple[float | None, float | None]] = (
            before if audit.policy else [(None, None)] * len(items)
        )
        if edit:
            after = await self.reader.run(
                partial(work, edit=edit), lambda done: on_progress((1 + done) / 2), caller=JOBS
            )
        results = [
            pairs.PairResult(pair.more, pair.less, pair.category, *was, *now)
            for pair, was, now in zip(items, before, after, strict=True)
        ]
        return results, pairs.summarise(results)

    def _treatment(self, policy: Policy) -> Treatment:
        steering = self._plan(policy.interventions)
        return Treatment(
            edit=steering.edit(),
            balance=self._solver(policy.balance, steering) if isinstance(policy.balance, Contrast) else None,
            prompt_guards=self._scorer([guard for guard in policy.guards if guard.blocks("prompt")]),
            answer_guards=self._scorer([guard for guard in policy.guards if guard.blocks("answer")]),
            max_rewinds=self.max_rewinds,
        )

    def _scorer(self, specs: Sequence[DetectorSpec]) -> Scorer:
        for spec in specs:
            self._id(spec.concept)
        return self.scorer(specs, JOBS)[0].unlimited()

    def _solver(self, contrast: Contrast, throughout: Plan, k: int | None = None) -> Solver:
        rankings = [self._ranking(self._id(Reference.parse(side.concept)), k) for side in contrast.sides]
        return Solver(contrast, self.reader.model.tokenizer, rankings, throughout)

    def _plan(self, interventions: Sequence[Intervention]) -> Plan:
        """An audit stores only explicit interventions."""
        steered = [(self._id(one.concept), one) for one in interventions if isinstance(one, Explicit)]
        return plan(self.reader.model, steered, self._ranking, lambda its: self.arrays.read(its).statistics)

    def _id(self, reference: Reference) -> int:
        return _present(self.catalogue.find(reference.name, reference.number), str(reference)).id

    def _ranking(self, version_id: int, k: int | None = None) -> list[Expert]:
        return _present(self.catalogue.experts(version_id, Paging(k)).items)


def _present(found: T | None, what: str = "A concept") -> T:
    """Return `found`, or fail the job if it is empty: it has been deleted since the job was queued."""
    if not found:
        raise ConceptNotFound(f"{what} was deleted before the audit began.")
    return found
