"""Move a version's job from stage to stage. Each function works inside a transaction that writes.

One job row serves all stages. It is first a `DETECTOR_JOB` for any worker with the version's reader, and then
a `CONCEPT_JOB` for a worker with its served model.
"""

import sqlalchemy as sa

from trimtab.store.jobs import Priority, enqueue_again
from trimtab.store.models import NO_MODEL
from trimtab.store.tables import detectors, jobs, versions

DETECTOR_JOB = "detector"
"""The kind of job that learns versions' detectors."""
CONCEPT_JOB = "concept"
"""The kind of job that learns versions' experts and levels."""
DETECTOR_SHARE = 0.1
"""How much of a job's progress the detector is, if more stages follow."""

HAS_DETECTOR = sa.exists().where(detectors.c.version_id == versions.c.id)
_LACKS_DETECTOR = versions.c.reader_fingerprint.is_not(None) & ~HAS_DETECTOR
_LACKS_LEVELS = (
    versions.c.steering
    & (versions.c.fingerprint != NO_MODEL)
    & (sa.func.coalesce(sa.cast(versions.c.calibration, sa.Text), "null") == "null")
)


def queue_next_stage(connection: sa.Connection, job_id: int, priority: Priority | None = None) -> bool:
    """Queue a job for the first stage that its versions lack, and return False if they lack none."""
    its = jobs.c.id == job_id
    for kind, lacking, fingerprint in (
        (DETECTOR_JOB, _LACKS_DETECTOR, versions.c.reader_fingerprint),
        (CONCEPT_JOB, _LACKS_LEVELS, versions.c.fingerprint),
    ):
        if needed := connection.scalar(sa.select(fingerprint).where(versions.c.job_id == job_id, lacking)):
            connection.execute(sa.update(jobs).where(its).values(kind=kind, fingerprint=needed))
            enqueue_again(connection, its, priority)
            if kind == CONCEPT_JOB:
                connection.execute(sa.update(jobs).where(its).values(progress=DETECTOR_SHARE))
            return True
    return False


def split_job(connection: sa.Connection, job_id: int) -> list[int]:
    """Give each of a batch's versions a copy of their job, so that their later stages go their own ways."""
    its = sa.select(*versions.c["id", "name", "number"]).filter_by(job_id=job_id).order_by(versions.c.id)
    job = connection.execute(sa.select(jobs).filter_by(id=job_id)).one()
    copy = {key: value for key, value in zip(jobs.c.keys(), job, strict=True) if key != "id"}
    ids = list[int]()
    for version in connection.execute(its).all():
        write = sa.insert(jobs).values(copy) if ids else sa.update(jobs).filter_by(id=job_id)
        named = write.values(name=f"{version.name}@{version.number}")
        ids.append(connection.execute(named.returning(jobs.c.id)).scalar_one())
        connection.execute(sa.update(versions).filter_by(id=version.id).values(job_id=ids[-1]))
    return ids
