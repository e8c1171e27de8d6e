"""Add, read and delete scans, and store their scores part by part."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeAlias

import sqlalchemy as sa
from pydantic import TypeAdapter

from trimtab.detection.detector import AppliedDetector
from trimtab.errors import ScanNotFound
from trimtab.scans.rows import Layout, Part, Row
from trimtab.scans.summary import ScanSummary
from trimtab.store.database import Database
from trimtab.store.dialects import insert_many
from trimtab.store.jobs import Priority, check_room, delete_with_jobs, enqueue
from trimtab.store.models import Models
from trimtab.store.needs import check_present
from trimtab.store.records import FromJob, Page, Paging, read_page, select_record
from trimtab.store.tables import jobs, scan_parts, scans

SCAN_JOB = "scan"
"""The kind of job that runs a scan."""

ScoredRow: TypeAlias = tuple[Row, Sequence[float]]

_ALL = sa.select(scans, *jobs.c["status", "progress", "error"]).join_from(scans, jobs).subquery()
_ENCODED: dict[str, TypeAdapter[Any]] = {
    "concepts": TypeAdapter(dict[str, AppliedDetector]),
    "layout": TypeAdapter(Layout),
    "summary": TypeAdapter(ScanSummary | None),
}


@dataclass(frozen=True)
class Scan(FromJob):
    """A scan and the state of its job. Its rows are read separately."""

    id: str
    policy: str | None
    concepts: dict[str, AppliedDetector]
    """By the names that they were asked for under."""
    layout: Layout
    summary: ScanSummary | None


@dataclass(frozen=True)
class ScanStore:
    """Reads and writes scans."""

    database: Database
    models: Models

    def add(
        self,
        concepts: Mapping[str, AppliedDetector],
        policy: str | None,
        layout: Layout,
        parts: Iterable[Part],
        needs: str,
        max_queued: int,
    ) -> str:
        """Queue a scan for a worker that has the model with the fingerprint `needs`, and return its id."""
        scan_id = secrets.token_hex(8)
        insert = sa.insert(scans).values(
            id=scan_id,
            model=self.models.model,
            fingerprint=self.models.fingerprint,
            created_at=datetime.now(UTC),
            policy=policy,
            concepts=_ENCODED["concepts"].dump_python(concepts),
            layout=_ENCODED["layout"].dump_python(layout),
        )
        with self.database.write() as connection:
            check_present(connection, _ENCODED["concepts"].dump_python(concepts))
            check_room(connection, self.models.fingerprints, max_queued)
            job_id = enqueue(connection, SCAN_JOB, f"scan {scan_id}", needs, Priority.REQUESTED)
            connection.execute(insert.values(job_id=job_id))
            insert_many(connection, scan_parts, ((scan_id, p.start, p.stop, None, p.content) for p in parts))
        return scan_id

    def find(self, scan_id: str) -> Scan | None:
        return self._first(_ALL.c.id == scan_id)

    def of_job(self, job_id: int) -> Scan | None:
        return self._first(_ALL.c.job_id == job_id)

    def newest(self, paging: Paging) -> Page[Scan]:
        query = select_record(_ALL, Scan).order_by(_ALL.c.created_at.desc(), _ALL.c.id)
        return read_page(self.database, query, paging, _scan)

    def next_unscored(self, scan_id: str, start: int) -> Part | None:
        query = select_record(scan_parts, Part).filter_by(scan_id=scan_id)
        query = query.where(scan_parts.c.start >= start, scan_parts.c.scores.is_(None))
        with self.database.read() as connection:
            row = connection.execute(query.order_by(scan_parts.c.start).limit(1)).first()
        return None if row is None else Part(*row)

    def scored(self, scan: Scan, paging: Paging) -> Iterator[list[ScoredRow]]:
        """Yield a finished scan's rows, a part at a time. No connection is held between parts."""
        at, stop = paging.offset, scan.layout.rows
        stop = stop if paging.limit is None else min(stop, at + paging.limit)
        parts = sa.select(scan_parts).filter_by(scan_id=scan.id).order_by(scan_parts.c.start.desc()).limit(1)
        while at < stop:
            with self.database.read() as connection:
                if not (found := connection.execute(parts.where(scan_parts.c.start <= at)).first()):
                    raise ScanNotFound("The scan has just been deleted.")
            rows = zip(Part(found.start, found.stop, found.content).rows, found.scores, strict=True)
            yield list(rows)[at - found.start : stop - found.start]
            at = found.stop

    def delete(self, scan_id: str) -> None:
        """Delete a scan and its job. A worker that is running the job loses its claim."""
        with self.database.write() as connection:
            delete_with_jobs(connection, scans, scans.c.id == scan_id)

    def _first(self, which: sa.ColumnElement[bool]) -> Scan | None:
        with self.database.read() as connection:
            row = connection.execute(select_record(_ALL, Scan).where(which)).first()
        return None if row is None else _scan(**row._asdict())


def write_scores(connection: sa.Connection, scan_id: str, part: Part, scores: list[list[float]]) -> None:
    connection.execute(
        sa.update(scan_parts).filter_by(scan_id=scan_id, start=part.start).values(scores=scores)
    )


def write_summary(connection: sa.Connection, scan_id: str, summary: ScanSummary) -> None:
    encoded = _ENCODED["summary"].dump_python(summary)
    connection.execute(sa.update(scans).filter_by(id=scan_id).values(summary=encoded))


def _scan(**row: Any) -> Scan:
    return Scan(**row | {name: kind.validate_python(row[name]) for name, kind in _ENCODED.items()})
