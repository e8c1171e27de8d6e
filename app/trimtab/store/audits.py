"""Add, read and delete audits."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from trimtab.parity.audit import AuditOptions, Result
from trimtab.parity.contrast import Contrast
from trimtab.parity.prompts import AuditPrompt
from trimtab.parity.summary import AuditSummary
from trimtab.steering.interventions import Explicit
from trimtab.store.database import Database
from trimtab.store.jobs import Priority, check_room, delete_with_jobs, enqueue
from trimtab.store.models import Models
from trimtab.store.records import (
    AUDIT_OPTIONS,
    CONTRAST,
    INTERVENTIONS,
    PROMPTS,
    RESULT,
    SUMMARY,
    Audit,
    Page,
    Paging,
    read_page,
    select_record,
)
from trimtab.store.tables import audit_results, audits, jobs

AUDIT_JOB = "audit"
"""The kind of job that runs an audit."""

_ALL = sa.select(audits, *jobs.c["status", "progress", "error"]).join_from(audits, jobs).subquery()

_ENCODED: dict[str, TypeAdapter[Any]] = {
    "contrast": CONTRAST,
    "options": AUDIT_OPTIONS,
    "summary": SUMMARY,
    "interventions": INTERVENTIONS,
}


class AuditStore:
    """Reads and writes audits. A new one is queued for the served model."""

    def __init__(self, database: Database, models: Models) -> None:
        self._database = database
        self._models = models

    def add(
        self,
        contrast: Contrast,
        options: AuditOptions,
        prompts: Sequence[AuditPrompt],
        max_queued: int,
        policy: str | None = None,
        interventions: Sequence[Explicit] = (),
    ) -> str:
        """Queue an audit, and return its id. The contrast and the interventions must name exact versions."""
        audit_id = secrets.token_hex(8)
        insert = sa.insert(audits).values(
            id=audit_id,
            model=self._models.model,
            fingerprint=self._models.fingerprint,
            contrast=CONTRAST.dump_python(contrast),
            options=AUDIT_OPTIONS.dump_python(options),
            prompts=PROMPTS.dump_python(list(prompts)),
            policy=policy,
            interventions=INTERVENTIONS.dump_python(list(interventions)),
            created_at=datetime.now(UTC),
        )
        with self._database.write() as connection:
            check_room(connection, self._models.fingerprints, max_queued)
            job_id = enqueue(
                connection, AUDIT_JOB, f"audit {audit_id}", self._models.fingerprint, Priority.REQUESTED
            )
            connection.execute(insert.values(job_id=job_id))
        return audit_id

    def find(self, audit_id: str) -> Audit | None:
        return self._first(_ALL.c.id == audit_id)

    def of_job(self, job_id: int) -> Audit | None:
        return self._first(_ALL.c.job_id == job_id)

    def newest(self, paging: Paging) -> Page[Audit]:
        query = select_record(_ALL, Audit).order_by(_ALL.c.created_at.desc(), _ALL.c.id)
        return read_page(self._database, query, paging, _audit)

    def prompts(self, audit_id: str) -> list[AuditPrompt]:
        with self._database.read() as connection:
            stored = connection.scalar(sa.select(audits.c.prompts).filter_by(id=audit_id))
        return PROMPTS.validate_python(stored or [])

    def results(self, audit_id: str, paging: Paging) -> Page[Result]:
        query = sa.select(audit_results.c.result).filter_by(audit_id=audit_id)
        query = query.order_by(audit_results.c.position)
        return read_page(self._database, query, paging, lambda result: RESULT.validate_python(result))

    def delete(self, audit_id: str) -> None:
        """Delete an audit and its job. A worker that is running the job loses its claim."""
        with self._database.write() as connection:
            delete_with_jobs(connection, audits, audits.c.id == audit_id)

    def _first(self, which: sa.ColumnElement[bool]) -> Audit | None:
        with self._database.read() as connection:
            row = connection.execute(select_record(_ALL, Audit).where(which)).first()
        return None if row is None else _audit(**row._asdict())


def encode_results(results: Sequence[Result]) -> list[object]:
    """Turn results into JSON for `write_audit`.

    It is slow, so do it before the transaction, for which other writers must wait.
    """
    return [RESULT.dump_python(one) for one in results]


def write_audit(
    connection: sa.Connection, audit_id: str, encoded: Sequence[object], summary: AuditSummary
) -> None:
    """Store an audit's encoded results and its summary, in a transaction that has checked the job's claim."""
    rows = [{"audit_id": audit_id, "position": at, "result": one} for at, one in enumerate(encoded)]
    connection.execute(sa.insert(audit_results), rows)
    connection.execute(sa.update(audits).filter_by(id=audit_id).values(summary=SUMMARY.dump_python(summary)))


def _audit(**row: Any) -> Audit:
    for name, kind in _ENCODED.items():
        row[name] = kind.validate_python(row[name])
    return Audit(**row)
