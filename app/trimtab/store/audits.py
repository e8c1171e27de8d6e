"""Add, read and delete audits."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import sqlalchemy as sa
from pydantic import TypeAdapter

from trimtab.audits.groups import GroupPrompt, GroupResult, GroupsOptions
from trimtab.audits.groups_summary import ConceptGaps, Totals
from trimtab.audits.pairs import Pair, PairResult, PairsOptions, PairsSummary
from trimtab.audits.parity import ParityOptions, ParityResult
from trimtab.audits.parity_summary import AuditSummary
from trimtab.audits.prompts import AuditPrompt
from trimtab.audits.proposal import Proposal
from trimtab.parity.contrast import Contrast
from trimtab.steering.interventions import Explicit
from trimtab.store.database import Database
from trimtab.store.jobs import Priority, check_room, delete_with_jobs, enqueue
from trimtab.store.models import Models
from trimtab.store.needs import check_present
from trimtab.store.records import FromJob, Page, Paging, read_page
from trimtab.store.tables import audit_results, audits, jobs

Item = TypeVar("Item")
Result = TypeVar("Result")
Kind: TypeAlias = Literal["parity", "groups", "pairs"]

AUDIT_JOB = "audit"
"""The kind of job that runs an audit."""


@dataclass(frozen=True)
class AuditRecord(FromJob, Generic[Item, Result]):
    """An audit and the state of its job. Its prompts or pairs, and its results, are read apart."""

    id: str
    kind: Kind
    policy: str | None
    interventions: list[Explicit]
    """The policy's interventions when the audit was accepted, with exact versions and strengths."""
    report: dict[str, Any] | None
    """How its file was read, if it came from one."""


@dataclass(frozen=True)
class ParityAudit(AuditRecord[AuditPrompt, ParityResult]):
    contrast: Contrast
    options: ParityOptions
    summary: AuditSummary | None


@dataclass(frozen=True)
class GroupsSummary:
    concepts: dict[str, ConceptGaps]
    totals: Totals
    proposal: Proposal | None


@dataclass(frozen=True)
class GroupsAudit(AuditRecord[GroupPrompt, GroupResult]):
    options: GroupsOptions
    summary: GroupsSummary | None


@dataclass(frozen=True)
class PairsAudit(AuditRecord[Pair, PairResult]):
    options: PairsOptions
    summary: PairsSummary | None


Audit: TypeAlias = ParityAudit | GroupsAudit | PairsAudit


@dataclass(frozen=True)
class Draft:
    """A checked audit that is not yet stored. Every concept in it has its exact version."""

    kind: Kind
    options: ParityOptions | GroupsOptions | PairsOptions
    items: Sequence[AuditPrompt] | Sequence[GroupPrompt] | Sequence[Pair]
    policy: str | None
    interventions: Sequence[Explicit]
    contrast: Contrast | None = None


_RECORDS: dict[Kind, TypeAdapter[Any]] = {
    "parity": TypeAdapter(ParityAudit),
    "groups": TypeAdapter(GroupsAudit),
    "pairs": TypeAdapter(PairsAudit),
}
_ITEMS: dict[Kind, TypeAdapter[Any]] = {
    "parity": TypeAdapter(list[AuditPrompt]),
    "groups": TypeAdapter(list[GroupPrompt]),
    "pairs": TypeAdapter(list[Pair]),
}
_RESULTS: dict[Kind, TypeAdapter[Any]] = {
    "parity": TypeAdapter(ParityResult),
    "groups": TypeAdapter(GroupResult),
    "pairs": TypeAdapter(PairResult),
}
_ANY = TypeAdapter[Any](Any)

_ALL = sa.select(
    *(column.label(column.key) for column in audits.c if column is not audits.c.prompts),
    *jobs.c["status", "progress", "error"],
).join_from(audits, jobs)


class AuditStore:
    """Reads and writes audits. A new one is queued for the served model."""

    def __init__(self, database: Database, models: Models) -> None:
        self._database = database
        self._models = models

    def add(self, draft: Draft, max_queued: int, report: dict[str, Any] | None = None) -> str:
        """Queue an audit, and return its id."""
        audit_id, fields = secrets.token_hex(8), as_json(draft)
        insert = sa.insert(audits).values(
            id=audit_id,
            model=self._models.model,
            fingerprint=self._models.fingerprint,
            prompts=fields.pop("items"),
            report=report,
            created_at=datetime.now(UTC),
            **fields,
        )
        with self._database.write() as connection:
            check_present(connection, fields)
            check_room(connection, self._models.fingerprints, max_queued)
            job_id = enqueue(
                connection, AUDIT_JOB, f"audit {audit_id}", self._models.fingerprint, Priority.REQUESTED
            )
            connection.execute(insert.values(job_id=job_id))
        return audit_id

    def find(self, audit_id: str) -> Audit | None:
        return self._first(audits.c.id == audit_id)

    def of_job(self, job_id: int) -> Audit | None:
        return self._first(audits.c.job_id == job_id)

    def newest(self, paging: Paging, kind: Kind | None = None) -> Page[Audit]:
        query = _ALL.where(audits.c.kind == kind) if kind else _ALL
        return read_page(
            self._database, query.order_by(audits.c.created_at.desc(), audits.c.id), paging, _audit
        )

    def items(self, audit: AuditRecord[Item, Any]) -> list[Item]:
        with self._database.read() as connection:
            stored = connection.scalar(sa.select(audits.c.prompts).filter_by(id=audit.id))
        items: list[Item] = _ITEMS[audit.kind].validate_python(stored or [])
        return items

    def results(self, audit: AuditRecord[Any, Result], paging: Paging) -> Page[Result]:
        query = sa.select(audit_results.c.result).filter_by(audit_id=audit.id)
        query = query.order_by(audit_results.c.position)
        return read_page(
            self._database, query, paging, lambda result: _RESULTS[audit.kind].validate_python(result)
        )

    def delete(self, audit_id: str) -> None:
        """Delete an audit and its job. A worker that is running the job loses its claim."""
        with self._database.write() as connection:
            delete_with_jobs(connection, audits, audits.c.id == audit_id)

    def _first(self, which: sa.ColumnElement[bool]) -> Audit | None:
        with self._database.read() as connection:
            row = connection.execute(_ALL.where(which)).first()
        return None if row is None else _audit(**row._asdict())


def as_json(value: object) -> Any:
    """Turn results or a summary into JSON for `write_audit`.

    It is slow, so do it before the transaction, for which other writers must wait.
    """
    return _ANY.dump_python(value, mode="json")


def write_audit(connection: sa.Connection, audit_id: str, results: Sequence[object], summary: object) -> None:
    """Store an audit's results and summary, as JSON, in a transaction that has checked the job's claim."""
    rows = [{"audit_id": audit_id, "position": at, "result": one} for at, one in enumerate(results)]
    connection.execute(sa.insert(audit_results), rows)
    connection.execute(sa.update(audits).filter_by(id=audit_id).values(summary=summary))


def _audit(**row: Any) -> Audit:
    audit: Audit = _RECORDS[row["kind"]].validate_python(row)
    return audit
