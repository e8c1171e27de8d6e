"""Add, read and delete audits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, TypeAlias, TypeVar

import sqlalchemy as sa
from pydantic import Field, TypeAdapter
from pydantic_core import to_jsonable_python

from trimtab.audits.groups import GroupPrompt, GroupResult, GroupsOptions
from trimtab.audits.groups_summary import ConceptGaps, Totals
from trimtab.audits.pairs import Pair, PairResult, PairsOptions, PairsSummary
from trimtab.audits.parity import ParityOptions, ParityResult
from trimtab.audits.parity_summary import AuditSummary
from trimtab.audits.prompts import AuditPrompt
from trimtab.audits.proposal import Proposal
from trimtab.audits.words import DrawnWord
from trimtab.parity.contrast import Contrast
from trimtab.steering.interventions import Explicit
from trimtab.store.jobs import check_room, enqueue_again
from trimtab.store.needs import check_present
from trimtab.store.paging import Page, Paging, read_page
from trimtab.store.runs import Run, RunStore
from trimtab.store.tables import audit_results, audits, jobs

Item = TypeVar("Item")
Result = TypeVar("Result")
UPSTREAM_AUDIT = "upstream_audit"
"""The kind of job that needs no served model, and that no other audit should wait for."""
Kind: TypeAlias = Literal["parity", "groups", "pairs"]


@dataclass(frozen=True)
class AuditRecord(Run, Generic[Item, Result]):
    """An audit and the state of its job. Its prompts or pairs, and its results, are read apart."""

    kind: Kind
    interventions: list[Explicit]
    """The policy's interventions when the audit was accepted, with exact versions and strengths."""
    report: dict[str, Any] | None
    """How its file was read, if it came from one."""


@dataclass(frozen=True)
class ParityAudit(AuditRecord[AuditPrompt, ParityResult]):
    kind: Literal["parity"]
    contrast: Contrast
    options: ParityOptions
    summary: AuditSummary | None


@dataclass(frozen=True)
class GroupsSummary:
    concepts: dict[str, ConceptGaps]
    totals: Totals
    proposal: Proposal | None
    words: dict[str, list[DrawnWord]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class GroupsAudit(AuditRecord[GroupPrompt, GroupResult]):
    kind: Literal["groups"]
    options: GroupsOptions
    summary: GroupsSummary | None


@dataclass(frozen=True)
class PairsAudit(AuditRecord[Pair, PairResult]):
    kind: Literal["pairs"]
    options: PairsOptions
    summary: PairsSummary | None


Audit: TypeAlias = ParityAudit | GroupsAudit | PairsAudit


@dataclass(frozen=True)
class Draft:
    """A checked audit that is not yet stored. Every concept in it has its exact version."""

    kind: Kind
    options: ParityOptions | GroupsOptions | PairsOptions
    prompts: Sequence[AuditPrompt] | Sequence[GroupPrompt] | Sequence[Pair]
    policy: str | None
    interventions: Sequence[Explicit]
    contrast: Contrast | None = None


_PROMPTS_AND_RESULTS = {
    kind: (TypeAdapter[Any](prompts), TypeAdapter[Any](result))
    for kind, prompts, result in (
        ("parity", list[AuditPrompt], ParityResult),
        ("groups", list[GroupPrompt], GroupResult),
        ("pairs", list[Pair], PairResult),
    )
}


class AuditStore(RunStore[Audit]):
    kind, table, record = "audit", audits, TypeAdapter(Annotated[Audit, Field(discriminator="kind")])

    def add(self, draft: Draft, max_queued: int, report: object = None) -> str:
        """Queue an audit, and return its id. `report` says how its file was read."""
        row = to_jsonable_python(vars(draft) | {"report": report})
        with self.database.write() as connection:
            if isinstance(draft.options, GroupsOptions) and draft.options.upstream_model:
                return self._insert(
                    connection, row, self.models.reader_fingerprint, max_queued, UPSTREAM_AUDIT
                )
            return self._insert(connection, row, self.models.fingerprint, max_queued)

    def resume(self, audit_id: str, max_queued: int) -> None:
        """Queue a failed audit again."""
        with self.database.write() as connection:
            if row := connection.execute(sa.select(audits).filter_by(id=audit_id)).mappings().first():
                check_present(connection, audits, dict(row))
                check_room(connection, self.models.fingerprints, max_queued)
                enqueue_again(connection, (jobs.c.id == row["job_id"]) & (jobs.c.status == "failed"), None)

    def items(self, audit: AuditRecord[Item, Any]) -> list[Item]:
        with self.database.read() as connection:
            stored = connection.scalar(sa.select(audits.c.prompts).filter_by(id=audit.id))
        items: list[Item] = _PROMPTS_AND_RESULTS[audit.kind][0].validate_python(stored or [])
        return items

    def results(self, audit: AuditRecord[Any, Result], paging: Paging) -> Page[Result]:
        query = (
            sa.select(audit_results.c.result).filter_by(audit_id=audit.id).order_by(audit_results.c.position)
        )
        _, kind = _PROMPTS_AND_RESULTS[audit.kind]
        return read_page(self.database, query, paging, lambda result: kind.validate_python(result))


def write_results(connection: sa.Connection, audit_id: str, results: Sequence[object]) -> None:
    """Store an audit's results, as JSON, in a transaction that has checked the job's claim."""
    rows = [{"audit_id": audit_id, "position": at, "result": one} for at, one in enumerate(results)]
    connection.execute(sa.insert(audit_results), rows)
