"""Claim jobs and store their results. Every write checks its claim, so a job stores at most one result."""

from collections.abc import Sequence

import sqlalchemy as sa

from trimtab.experts.ranking import Expert
from trimtab.experts.sentences import Sentence
from trimtab.store.database import Database
from trimtab.store.records import Claim
from trimtab.store.tables import experts, jobs, versions
from trimtab.store.versions import add_sentences, make_active

_MAX_CRASHES = 3


class JobStore:
    """The jobs for the weights `fingerprint`, and no others."""

    def __init__(self, database: Database, fingerprint: str) -> None:
        self._database = database
        self._ours = jobs.c.version_id.in_(sa.select(versions.c.id).filter_by(fingerprint=fingerprint))

    def recover(self) -> None:
        """Queue again what a dead process left running. A job that keeps killing it fails instead."""
        orphans = sa.update(jobs).where(jobs.c.status == "running", self._ours)
        error = f"The server died {_MAX_CRASHES} times while ranking this, perhaps for lack of memory."
        with self._database.write() as connection:
            hopeless = orphans.where(jobs.c.crashes + 1 >= _MAX_CRASHES)
            connection.execute(hopeless.values(status="failed", error=error))
            connection.execute(orphans.values(status="queued", progress=0, crashes=jobs.c.crashes + 1))

    def claim(self) -> Claim | None:
        """Take the oldest queued job."""
        queued = jobs.c.status == "queued"
        oldest = sa.select(sa.func.min(jobs.c.id)).where(queued, self._ours).correlate(None).scalar_subquery()
        take = sa.update(jobs).where(jobs.c.id == oldest, queued)
        take = take.values(status="running", attempt=jobs.c.attempt + 1)
        with self._database.write() as connection:
            job = connection.execute(take.returning(jobs.c.id, jobs.c.attempt, jobs.c.version_id)).first()
            if job is None:
                return None
            version = connection.execute(sa.select(versions).filter_by(id=job.version_id)).one()
        return Claim(job.id, job.attempt, job.version_id, f"{version.name}@{version.number}")

    def report(self, claim: Claim, progress: float) -> bool:
        """Whether the claim still holds."""
        with self._database.write() as connection:
            return _update(connection, claim, progress=progress)

    def hand_back(self, claim: Claim) -> None:
        with self._database.write() as connection:
            _update(connection, claim, status="queued", progress=0)

    def fail(self, claim: Claim, error: str) -> None:
        with self._database.write() as connection:
            _update(connection, claim, status="failed", error=error)

    def finish(self, claim: Claim, ranking: Sequence[Expert], written: Sequence[Sentence]) -> None:
        """Store the ranking and the negatives that the model wrote for it, in one transaction."""
        with self._database.write() as connection:
            if not _update(connection, claim, status="ready", progress=1):
                return
            add_sentences(connection, claim.version_id, written)
            rows = [{"version_id": claim.version_id, **vars(expert)} for expert in ranking]
            connection.execute(sa.insert(experts), rows)
            summary = sa.update(versions).filter_by(id=claim.version_id)
            summary = summary.values(max_k=len(ranking), best_ap=ranking[0].ap)
            if connection.scalar(summary.returning(versions.c.activate_when_ready)):
                make_active(connection, claim.version_id)


def _update(connection: sa.Connection, claim: Claim, **values: object) -> bool:
    held = sa.update(jobs).filter_by(id=claim.job_id, attempt=claim.attempt, status="running")
    return connection.execute(held.values(values)).rowcount == 1
