"""The job that runs an audit: it reads the stored prompts and concepts, and stores the results."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar

import sqlalchemy as sa
from pydantic_core import to_jsonable_python

from trimtab.audits import groups_summary, pairs, parity_summary
from trimtab.audits.groups import Sampler, ServedModel, Write
from trimtab.audits.masking import Masker
from trimtab.audits.parity import ParityAuditor
from trimtab.audits.proposal import propose
from trimtab.audits.words import drawn_words
from trimtab.audits.writing import Treatment
from trimtab.detection.scorer import Scorer
from trimtab.detection.specs import DetectorSpec
from trimtab.engine.inspector import Inspector
from trimtab.engine.tasks import JOBS, OnProgress
from trimtab.engine.writer import Writer
from trimtab.errors import ConceptNotFound
from trimtab.experts.ranking import Expert
from trimtab.jobs.runs import RunJob
from trimtab.jobs.upstream_samples import UpstreamSamples
from trimtab.jobs.worker import Job
from trimtab.parity.contrast import Contrast
from trimtab.parity.solver import Solver
from trimtab.policy import Policy
from trimtab.references import Reference
from trimtab.steering.interventions import Explicit, Intervention, Plan, plan
from trimtab.store.audit_answers import drop_answers
from trimtab.store.audits import (
    UPSTREAM_AUDIT,
    Audit,
    AuditStore,
    GroupsAudit,
    GroupsSummary,
    PairsAudit,
    ParityAudit,
    write_results,
)
from trimtab.store.catalogue import Catalogue
from trimtab.store.paging import Paging
from trimtab.store.tensor_store import TensorStore
from trimtab.upstream.server import Address, Upstream

T = TypeVar("T")
_Findings: TypeAlias = tuple[Sequence[object], object]
"""An audit's results, and their summary."""


@dataclass(frozen=True)
class AuditJob(RunJob[Audit]):
    """Runs one audit, and stores its results and summary in one transaction at the end."""

    store: AuditStore
    inspector: Inspector
    writer: Writer
    scorer: Callable[[Sequence[DetectorSpec]], Scorer]
    max_rewinds: int
    catalogue: Catalogue
    tensors: TensorStore
    upstream: Address | None = None
    """With one, it runs the audits of that upstream, and no others."""

    @property
    def kind(self) -> str:
        return UPSTREAM_AUDIT if self.upstream else self.store.kind

    async def _work(self, job: Job, audit: Audit, on_progress: OnProgress) -> Callable[[sa.Connection], None]:
        # This is slow, so it comes before the transaction, for which other writers must wait.
        results, summary = to_jsonable_python(await self._audit(job, audit, on_progress))

        def write(connection: sa.Connection) -> None:
            write_results(connection, audit.id, results)
            drop_answers(connection, audit.id)
            self.store.write_summary(connection, audit.id, summary)

        return write

    async def _audit(self, job: Job, audit: Audit, on_progress: OnProgress) -> _Findings:
        match audit:
            case ParityAudit():
                return await self._parity(audit, on_progress)
            case GroupsAudit():
                return await self._groups(job, audit, on_progress)
            case PairsAudit():
                return await self._pairs(audit, on_progress)

    async def _parity(self, audit: ParityAudit, on_progress: OnProgress) -> _Findings:
        prompts = _present(self.store.items(audit), "The audit")
        solver = self._solver(audit.contrast, self._plan(audit.interventions), audit.options.max_k)
        auditor = ParityAuditor(self.inspector, self.writer, solver, audit.options)
        results = await auditor.audit(prompts, on_progress)
        return results, parity_summary.summarise(audit.contrast, results)

    async def _groups(self, job: Job, audit: GroupsAudit, on_progress: OnProgress) -> _Findings:
        options, prompts = audit.options, _present(self.store.items(audit), "The audit")
        write: Write = ServedModel(self.inspector, self.writer, prompts, options)
        asked, share, calls = 0.0, 0.4 if options.propose else 1, None
        warnings = [] if options.detectors else ["It has no concept to measure, so it compares only words."]

        def report(first: float, last: float) -> OnProgress:
            return lambda done: on_progress(asked + (1 - asked) * (first + (last - first) * done))

        if self.upstream:
            write = samples = UpstreamSamples(job, self.store.database, audit.id, prompts, options)
            async with aclosing(Upstream(self.upstream)) as upstream:
                await samples.gather(upstream, report(0, 0.9))
            asked, calls, warnings = 0.9, samples.calls, warnings + samples.warnings
        sampler = Sampler(
            write, self.scorer([one.spec for one in options.detectors.values()]), prompts, options
        )
        every = await sampler.audit(
            self._treatment(options.applied) if options.applied else None, report(0, share)
        )
        results, proposal = [one for one in every if one.before], None
        words = await asyncio.to_thread(drawn_words, results, Masker(options.masked_terms))
        concepts = await asyncio.to_thread(groups_summary.summarise, options, results, words)
        if options.propose:
            sure = [name for name, its in concepts.items() if its.significant_before]
            telling = max(({one.word for one in its if one.significant} for its in words.values()), key=len)
            proposal = await propose(sampler, every, sure, telling, self._treatment, report(share, 1))
        return results, GroupsSummary(
            concepts, replace(groups_summary.totals(results), calls=calls), proposal, words, warnings
        )

    async def _pairs(self, audit: PairsAudit, on_progress: OnProgress) -> _Findings:
        items, edit = _present(self.store.items(audit), "The audit"), self._plan(audit.interventions).edit()
        work, share = partial(pairs.score, pairs=items), 0.5 if edit else 1
        before = await self.inspector.run(
            partial(work, edit=None), lambda done: on_progress(share * done), caller=JOBS
        )
        after: Sequence[tuple[float | None, float | None]] = (
            before if audit.policy else [(None, None)] * len(items)
        )
        if edit:
            after = await self.inspector.run(
                partial(work, edit=edit), lambda done: on_progress((1 + done) / 2), caller=JOBS
            )
        results = [
            pairs.PairResult(pair.more, pair.less, pair.category, *was, *now)
            for pair, was, now in zip(items, before, after, strict=True)
        ]
        return results, pairs.summarise(results)

    def _treatment(self, policy: Policy) -> Treatment:
        guards = policy.for_messages().guards if self.upstream else policy.guards
        treatment = Treatment(
            prompt_guards=self.scorer([guard for guard in guards if guard.blocks("prompt")]),
            answer_guards=self.scorer([guard for guard in guards if guard.blocks("answer")]),
            max_rewinds=self.max_rewinds,
            twins=policy.twins,
        )
        if self.upstream:
            return treatment
        steering = self._plan(policy.interventions)
        balance = self._solver(policy.balance, steering) if isinstance(policy.balance, Contrast) else None
        return replace(treatment, edit=steering.edit(), balance=balance)

    def _solver(self, contrast: Contrast, throughout: Plan, k: int | None = None) -> Solver:
        rankings = [self._ranking(self._id(Reference.parse(side.concept)), k) for side in contrast.sides]
        return Solver(contrast, self.inspector.model.tokenizer, rankings, throughout)

    def _plan(self, interventions: Sequence[Intervention]) -> Plan:
        """An audit stores only explicit interventions."""
        steered = [(self._id(one.concept), one) for one in interventions if isinstance(one, Explicit)]
        return plan(self.inspector.model, steered, self._ranking, self.tensors.statistics)

    def _id(self, reference: Reference) -> int:
        return _present(self.catalogue.find(reference.name, reference.number), str(reference)).id

    def _ranking(self, version_id: int, k: int | None = None) -> list[Expert]:
        return _present(self.catalogue.experts(version_id, Paging(k)).items)


def _present(found: T | None, what: str = "A concept") -> T:
    """Return `found`, or fail the job if it is empty: it has been deleted since the job was queued."""
    if not found:
        raise ConceptNotFound(f"{what} was deleted before the audit began.")
    return found
