"""Claim jobs, and end them. Every write checks its claim, so no result is stored twice."""

from collections.abc import Sequence

import sqlalchemy as sa

from trimtab.experts.learning import Learned
from trimtab.experts.ranking import Expert
from trimtab.experts.references import Reference
from trimtab.experts.sentences import Sentence
from trimtab.parity.audit import Result
from trimtab.parity.summary import AuditSummary
from trimtab.store.arrays import Arrays
from trimtab.store.database import Database
from trimtab.store.queue import for_weights
from trimtab.store.records import AuditClaim, Claim, ConceptClaim, Urgency
from trimtab.store.results import encode_results, write_audit, write_learned, write_ranking
from trimtab.store.tables import arrays, jobs, versions

_MAX_CRASHES = 3


class JobStore:
    """The jobs for the weights `fingerprint`, and no others."""

    def __init__(self, database: Database, fingerprint: str, lease_seconds: float = 30) -> None:
        self._database = database
        self._ours = for_weights(fingerprint)
        self._lease_seconds = lease_seconds
        self._lease = {"lease_until": database.now + lease_seconds}

    def recover(self) -> None:
        """For the only process that runs these jobs, at its start: it need not wait for leases to end."""
        with self._database.write() as connection:
            _take_back(connection, self._ours)

    def counts(self) -> dict[str, int]:
        """By status."""
        query = sa.select(jobs.c.status, sa.func.count()).where(self._ours).group_by(jobs.c.status)
        with self._database.read() as connection:
            return dict(connection.execute(query).all())

    def catch_up(self) -> None:
        """Queue the versions that were stored with a ranking alone. Which is active stays as it is."""
        bare = jobs.c.audit_id.is_(None), jobs.c.version_id.not_in(sa.select(arrays.c.version_id))
        behind = sa.and_(jobs.c.status == "ready", self._ours, *bare)
        theirs = sa.update(versions).where(versions.c.id.in_(sa.select(jobs.c.version_id).where(behind)))
        with self._database.write() as connection:
            connection.execute(theirs.values(activate_when_ready=False))
            queue = sa.update(jobs).where(behind)
            connection.execute(queue.values(status="queued", progress=0, crashes=0, urgency=Urgency.CHORE))

    def claim(self) -> ConceptClaim | AuditClaim | None:
        """Take the most urgent queued job: one for a version that was active lately, or else the oldest."""
        queued = jobs.c.status == "queued"
        line = sa.select(jobs.c.id).outerjoin_from(jobs, versions).where(queued, self._ours).correlate(None)
        line = line.order_by(jobs.c.urgency.desc(), versions.c.activation.desc().nulls_last(), jobs.c.id)
        take = sa.update(jobs).where(jobs.c.id == line.limit(1).scalar_subquery(), queued)
        take = take.values(status="running", attempt=jobs.c.attempt + 1, **self._lease)
        lapsed = sa.func.coalesce(jobs.c.lease_until, 0) < self._database.now
        with self._database.write() as connection:
            if not self._database.failed_within(self._lease_seconds):  # or no lease could be renewed
                _take_back(connection, self._ours, lapsed)
            job = connection.execute(take.returning(jobs)).first()
            if job is None:
                return None
            if job.audit_id:
                return AuditClaim(job.id, job.attempt, f"audit {job.audit_id}", job.urgency, job.audit_id)
            version = connection.execute(sa.select(versions).filter_by(id=job.version_id)).one()
        reference = str(Reference(version.name, version.number))
        ranked = version.max_k is not None
        return ConceptClaim(
            job.id, job.attempt, reference, job.urgency, version.id, ranked, version.threshold
        )

    def report(self, claim: Claim, progress: float) -> bool:
        """Renew the lease, and give whether the claim still holds."""
        return self._database.touch(_held(claim).values(progress=progress, **self._lease)) == 1

    def hand_back(self, claim: Claim) -> None:
        with self._database.write() as connection:
            _update(connection, claim, status="queued", progress=0)

    def fail(self, claim: Claim, error: str) -> None:
        with self._database.write() as connection:
            _update(connection, claim, status="failed", error=error)

    def postpone(self, claim: Claim) -> None:
        """Leave the rest of an unasked job for later, unless somebody has asked for it meanwhile."""
        with self._database.write() as connection:
            if _update(connection, claim, status="queued"):
                starter = sa.update(jobs).filter_by(id=claim.job_id, urgency=Urgency.STARTER)
                connection.execute(starter.values(urgency=Urgency.CHORE))

    def store_ranking(
        self, claim: ConceptClaim, ranking: Sequence[Expert], written: Sequence[Sentence]
    ) -> bool:
        """With the negatives that the model wrote for it, at once. Gives whether the claim holds."""
        with self._database.write() as connection:
            if not _update(connection, claim, error=None, **self._lease):
                return False
            unasked = (
                connection.scalar(sa.select(jobs.c.urgency).filter_by(id=claim.job_id)) == Urgency.STARTER
            )
            write_ranking(connection, claim.version_id, ranking, written, unasked)
        return True

    def finish(self, claim: ConceptClaim, learned: Learned) -> None:
        """Store the rest, and make the version ready, in one transaction."""
        blobs = Arrays(learned.detector, learned.statistics).encode()
        with self._database.write() as connection:
            if _update(connection, claim, status="ready", progress=1):
                write_learned(connection, claim.version_id, learned, blobs)

    def finish_audit(self, claim: AuditClaim, results: Sequence[Result], summary: AuditSummary) -> None:
        encoded = encode_results(results)
        with self._database.write() as connection:
            if _update(connection, claim, status="ready", progress=1):
                write_audit(connection, claim.audit_id, encoded, summary)


def _take_back(connection: sa.Connection, *which: sa.ColumnElement[bool]) -> None:
    """Queue again what a dead process left running. A job that keeps killing its process fails instead."""
    orphans = sa.update(jobs).where(jobs.c.status == "running", *which)
    error = f"The worker died {_MAX_CRASHES} times during this job, perhaps for lack of memory."
    connection.execute(orphans.where(jobs.c.crashes + 1 >= _MAX_CRASHES).values(status="failed", error=error))
    connection.execute(orphans.values(status="queued", progress=0, crashes=jobs.c.crashes + 1))


def _held(claim: Claim) -> sa.Update:
    return sa.update(jobs).filter_by(id=claim.job_id, attempt=claim.attempt, status="running")


def _update(connection: sa.Connection, claim: Claim, **values: object) -> bool:
    return connection.execute(_held(claim).values(values)).rowcount == 1
