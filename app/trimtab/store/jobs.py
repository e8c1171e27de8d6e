"""The queue of jobs, which is the table `jobs`. Every write by a worker checks its claim on the job."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum

import sqlalchemy as sa

from trimtab.errors import TooManyJobs
from trimtab.store.database import Database
from trimtab.store.tables import jobs

_MAX_CRASHES = 3
_FRESH = {"status": "queued", "progress": 0, "crashes": 0, "error": None}


class Priority(IntEnum):
    """A job's place in the queue. The highest goes first."""

    BACKGROUND = 0
    """The second stage of a concept that nobody asked for."""
    STARTER = 1
    """The ranking of a starter concept, or of a version that was carried over from other weights."""
    REQUESTED = 2
    """A job that a user asked for, such as an upload or an audit."""


@dataclass(frozen=True)
class Claim:
    """The right to run a job. It lapses when the job is deleted or handed to a later attempt."""

    job_id: int
    attempt: int
    kind: str
    name: str
    priority: int


class ClaimLapsed(Exception):
    """The job is no longer this worker's, so its work is dropped and nothing of it is stored."""


def check_room(connection: sa.Connection, fingerprints: Collection[str], max_queued: int) -> None:
    """Refuse another job if too many that users asked for are waiting."""
    waiting = sa.select(sa.func.count()).where(jobs.c.fingerprint.in_(fingerprints))
    waiting = waiting.where(jobs.c.status == "queued", jobs.c.priority == Priority.REQUESTED)
    queued = connection.execute(waiting).scalar_one()
    if queued >= max_queued:
        raise TooManyJobs(f"{queued} uploads, audits and scans are waiting. Try again when some are done.")


def enqueue(connection: sa.Connection, kind: str, name: str, fingerprint: str, priority: Priority) -> int:
    """Add a job, and give its id for the `job_id` of the rows that it will work on."""
    job = {"kind": kind, "name": name, "fingerprint": fingerprint, "priority": priority, "attempt": 0}
    return int(connection.execute(sa.insert(jobs).values(_FRESH | job).returning(jobs.c.id)).scalar_one())


def enqueue_again(
    connection: sa.Connection, which: sa.ColumnElement[bool], priority: Priority | None
) -> None:
    """Queue some jobs again, as if they were new. Without a `priority`, each keeps its own."""
    place = jobs.c.priority if priority is None else priority
    connection.execute(sa.update(jobs).where(which).values(_FRESH | {"priority": place}))


def delete_with_jobs(connection: sa.Connection, table: sa.Table, *which: sa.ColumnElement[bool]) -> None:
    """Delete rows, and their jobs unless other rows share them. A worker on such a job loses its claim."""
    theirs = connection.scalars(sa.delete(table).where(*which).returning(table.c.job_id)).all()
    shared = sa.exists().where(table.c.job_id == jobs.c.id)
    connection.execute(sa.delete(jobs).where(jobs.c.id.in_(theirs), ~shared))


class JobStore:
    """A worker's view of the queue. It sees only the jobs for the models with these `fingerprints`."""

    def __init__(self, database: Database, fingerprints: Collection[str], lease_seconds: float = 30) -> None:
        self._database = database
        self._ours = jobs.c.fingerprint.in_(fingerprints)
        self._lease_seconds = lease_seconds
        self._lease = {"lease_until": database.now + lease_seconds}

    def recover(self) -> None:
        """Queue running jobs again without waiting for their leases. Only a lone process may do this."""
        with self._database.write() as connection:
            _take_back(connection, self._ours)

    def counts(self) -> dict[str, int]:
        """Count the jobs of each status."""
        query = sa.select(jobs.c.status, sa.func.count()).where(self._ours).group_by(jobs.c.status)
        with self._database.read() as connection:
            return dict(connection.execute(query).all())

    def claim(self, kinds: Collection[str]) -> Claim | None:
        """Take the first queued job of one of these kinds, after queueing those whose leases have lapsed."""
        queued = jobs.c.status == "queued"
        line = sa.select(jobs.c.id).where(queued, self._ours, jobs.c.kind.in_(kinds)).correlate(None)
        line = line.order_by(jobs.c.priority.desc(), jobs.c.precedence.desc().nulls_last(), jobs.c.id)
        take = sa.update(jobs).where(jobs.c.id == line.limit(1).scalar_subquery(), queued)
        take = take.values(status="running", attempt=jobs.c.attempt + 1, **self._lease)
        lapsed = jobs.c.lease_until < self._database.now
        with self._database.write(stamped=False) as connection:
            if not self._database.failed_within(self._lease_seconds):  # in an outage, live workers lapse too
                _take_back(connection, self._ours, lapsed)
            job = connection.execute(
                take.returning(*jobs.c["id", "attempt", "kind", "name", "priority"])
            ).first()
        return None if job is None else Claim(*job)

    def report(self, claim: Claim, progress: float) -> bool:
        """Store the progress and renew the lease. Return whether the claim still holds."""
        return self._database.touch(_held(claim).values(progress=progress, **self._lease)) == 1

    def saving(self, claim: Claim) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction for part of a job's results.

        If the claim no longer holds, it raises `ClaimLapsed` before anything is written.
        """
        return self._fenced(claim, error=None, **self._lease)

    def finishing(self, claim: Claim) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction like `saving`'s for the last results, which also marks the job ready."""
        return self._fenced(claim, status="ready", progress=1)

    def hand_back(self, claim: Claim) -> None:
        """Queue the job again, which does not count as a crash."""
        with self._database.write() as connection:
            connection.execute(_held(claim).values(status="queued", progress=0))

    def fail(self, claim: Claim, error: str) -> None:
        with self._database.write() as connection:
            connection.execute(_held(claim).values(status="failed", error=error))

    def postpone(self, claim: Claim) -> None:
        """Queue the rest of a starter's job at background priority.

        If a user has asked for the version meanwhile, the job keeps its higher priority.
        """
        with suppress(ClaimLapsed), self._fenced(claim, status="queued") as connection:
            starter = sa.update(jobs).filter_by(id=claim.job_id, priority=Priority.STARTER)
            connection.execute(starter.values(priority=Priority.BACKGROUND))

    @contextmanager
    def _fenced(self, claim: Claim, **values: object) -> Iterator[sa.Connection]:
        """Begin a transaction by setting `values` on the job's row, or raise `ClaimLapsed` if it is lost."""
        with self._database.write() as connection:
            if not connection.execute(_held(claim).values(values)).rowcount:
                raise ClaimLapsed
            yield connection


def _take_back(connection: sa.Connection, *which: sa.ColumnElement[bool]) -> None:
    """Queue again what a dead process left running. A job that keeps killing its process fails instead."""
    orphans = sa.update(jobs).where(jobs.c.status == "running", *which)
    error = f"The worker died {_MAX_CRASHES} times during this job, perhaps for lack of memory."
    connection.execute(orphans.where(jobs.c.crashes + 1 >= _MAX_CRASHES).values(status="failed", error=error))
    connection.execute(orphans.values(status="queued", progress=0, crashes=jobs.c.crashes + 1))


def _held(claim: Claim) -> sa.Update:
    """Build an update of the job's row that matches nothing once the claim has lapsed."""
    return sa.update(jobs).filter_by(id=claim.job_id, attempt=claim.attempt, status="running")
