"""A run is a scan or an audit: one row with an id, which one job completes with a summary."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, TypeVar

import sqlalchemy as sa
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from trimtab.store.database import Database
from trimtab.store.jobs import Priority, check_room, delete_with_jobs, enqueue
from trimtab.store.models import Models
from trimtab.store.needs import check_present
from trimtab.store.paging import Page, Paging, read_page
from trimtab.store.records import FromJob
from trimtab.store.tables import jobs


@dataclass(frozen=True)
class Run(FromJob):
    id: str
    policy: str | None


R = TypeVar("R", bound=Run)


@dataclass(frozen=True)
class RunStore(Generic[R]):
    """Adds, reads and deletes the runs of one table."""

    kind: ClassVar[str]
    """What a run is called, and the kind of its job."""
    table: ClassVar[sa.Table]
    record: ClassVar[TypeAdapter[Any]]

    database: Database
    models: Models

    def find(self, run_id: str) -> R | None:
        return next(iter(self.newest(Paging(), id=run_id).items), None)

    def of_job(self, job_id: int) -> R | None:
        return next(iter(self.newest(Paging(), job_id=job_id).items), None)

    def newest(self, paging: Paging, **having: object) -> Page[R]:
        """List the runs whose columns have these values. An audit's prompts are read apart."""
        table = self.table
        columns = [column for column in table.c if column.name != "prompts"]
        query = sa.select(*columns, *jobs.c["status", "progress", "error"]).join_from(table, jobs)
        query = query.where(*(table.c[name] == value for name, value in having.items()))
        query = query.order_by(table.c.created_at.desc(), table.c.id)
        return read_page(self.database, query, paging, lambda **row: self.record.validate_python(row))

    def delete(self, run_id: str) -> None:
        """Delete a run and its job. A worker that is running the job loses its claim."""
        with self.database.write() as connection:
            delete_with_jobs(connection, self.table, self.table.c.id == run_id)

    def write_summary(self, connection: sa.Connection, run_id: str, summary: object) -> None:
        connection.execute(
            sa.update(self.table).filter_by(id=run_id).values(summary=to_jsonable_python(summary))
        )

    def _insert(
        self,
        connection: sa.Connection,
        row: Mapping[str, Any],
        needs: str,
        max_queued: int,
        kind: str | None = None,
    ) -> str:
        """Queue a run for a worker that has the model with the fingerprint `needs`, and return its id."""
        run_id, models = secrets.token_hex(8), self.models
        check_present(connection, self.table, row)
        check_room(connection, models.fingerprints, max_queued)
        job_id = enqueue(connection, kind or self.kind, f"{self.kind} {run_id}", needs, Priority.REQUESTED)
        own = {"model": models.model, "fingerprint": models.fingerprint, "created_at": datetime.now(UTC)}
        connection.execute(sa.insert(self.table).values(id=run_id, job_id=job_id, **own, **row))
        return run_id
