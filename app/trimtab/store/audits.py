"""Add, read and delete audits."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from trimtab.experts.interventions import Explicit
from trimtab.parity.audit import Prompt, Result, Terms
from trimtab.parity.contrast import Contrast
from trimtab.store.database import Database
from trimtab.store.encoding import CONTRAST, INTERVENTIONS, PROMPTS, RESULT, SUMMARY, TERMS
from trimtab.store.paging import read_page, select_record
from trimtab.store.queue import check_room, enqueue
from trimtab.store.records import Audit, Page, Urgency, Window
from trimtab.store.tables import audit_results, audits, jobs

_ALL = sa.select(audits, *jobs.c["status", "progress", "error"]).join_from(audits, jobs).subquery()

_ENCODED: dict[str, TypeAdapter[Any]] = {
    "contrast": CONTRAST,
    "terms": TERMS,
    "summary": SUMMARY,
    "interventions": INTERVENTIONS,
}


class AuditStore:
    def __init__(self, database: Database, model: str, fingerprint: str) -> None:
        self._database = database
        self._model = model
        self._fingerprint = fingerprint

    def add(
        self,
        contrast: Contrast,
        terms: Terms,
        prompts: Sequence[Prompt],
        max_queued: int,
        policy: str | None = None,
        interventions: Sequence[Explicit] = (),
    ) -> str:
        """Queue one, and give its id. The concepts of the contrast and the interventions are pinned."""
        audit_id = secrets.token_hex(8)
        insert = sa.insert(audits).values(
            id=audit_id,
            model=self._model,
            fingerprint=self._fingerprint,
            contrast=CONTRAST.dump_python(contrast),
            terms=TERMS.dump_python(terms),
            prompts=PROMPTS.dump_python(list(prompts)),
            policy=policy,
            interventions=INTERVENTIONS.dump_python(list(interventions)),
            created_at=datetime.now(UTC),
        )
        with self._database.write() as connection:
            check_room(connection, self._fingerprint, max_queued)
            connection.execute(insert)
            enqueue(connection, Urgency.UPLOAD, audit_id=audit_id)
        return audit_id

    def find(self, audit_id: str) -> Audit | None:
        with self._database.read() as connection:
            row = connection.execute(select_record(_ALL, Audit).where(_ALL.c.id == audit_id)).first()
        return None if row is None else _audit(**row._asdict())

    def newest(self, window: Window) -> Page[Audit]:
        query = select_record(_ALL, Audit).order_by(_ALL.c.created_at.desc(), _ALL.c.id)
        return read_page(self._database, query, window, _audit)

    def prompts(self, audit_id: str) -> list[Prompt]:
        with self._database.read() as connection:
            stored = connection.scalar(sa.select(audits.c.prompts).filter_by(id=audit_id))
        return PROMPTS.validate_python(stored or [])

    def results(self, audit_id: str, window: Window) -> Page[Result]:
        query = sa.select(audit_results.c.result).filter_by(audit_id=audit_id)
        query = query.order_by(audit_results.c.position)
        return read_page(self._database, query, window, lambda result: RESULT.validate_python(result))

    def delete(self, audit_id: str) -> None:
        """Its job goes too, which lapses any claim on it."""
        with self._database.write() as connection:
            connection.execute(sa.delete(audits).filter_by(id=audit_id))


def _audit(**row: Any) -> Audit:
    for name, kind in _ENCODED.items():
        row[name] = kind.validate_python(row[name])
    return Audit(**row)
