"""Move a version's job from stage to stage. Each function works inside a transaction that writes.

One job row serves all stages. It is first a `DETECTOR_JOB` for any worker with the version's reader, perhaps
then a `TUNING_JOB` for the same, and then a `CONCEPT_JOB` for a worker with its served model.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from trimtab.sentences.labelled import MODEL_WRITTEN
from trimtab.store.jobs import Priority, enqueue_again
from trimtab.store.models import NO_MODEL
from trimtab.store.piles import is_read, pile_of
from trimtab.store.tables import detectors, jobs, sentences, versions

DETECTOR_JOB = "detector"
"""The kind of job that learns versions' detectors."""
LARGE_JOB = "large"
"""The same for many sentences, so that a small upload never waits for a large one."""
PILE_JOB = "pile"
"""The same, where a pile must first be read or a teacher asked, which no other detector should wait for."""
TUNING_JOB = "tuning"
"""The kind of job that learns a detector again, with a tuned copy of the reader."""
CONCEPT_JOB = "concept"
"""The kind of job that learns versions' experts and levels."""
DETECTOR_SHARE = 0.1
"""How much of a job's progress the detector is, if more stages follow."""

_LARGE = 40_000  # characters, which are read in a few seconds

HAS_DETECTOR = sa.exists().where(detectors.c.version_id == versions.c.id)


def queue_next_stage(connection: sa.Connection, job_id: int, priority: Priority | None = None) -> bool:
    """Queue a job for the first stage that its versions lack, and return False if they lack none."""
    columns = versions.c["id", "steering", "fingerprint", "reader_fingerprint", "summary"]
    own = connection.execute(
        sa.select(*columns, HAS_DETECTOR.label("detects")).filter_by(job_id=job_id)
    ).all()
    waiting = [one for one in own if not one.detects]
    stages = [(_first_kind(connection, waiting), one.reader_fingerprint, 0.0) for one in waiting[:1]]
    stages += [
        (TUNING_JOB, one.reader_fingerprint, 0.0) for one in own if one.summary.get("tuning") == "asked"
    ]
    stages += [
        (CONCEPT_JOB, one.fingerprint, DETECTOR_SHARE)
        for one in own
        if one.steering and one.fingerprint != NO_MODEL and one.summary.get("calibration") is None
    ]
    for kind, fingerprint, progress in stages[:1]:
        enqueue_again(connection, jobs.c.id == job_id, priority)
        job = sa.update(jobs).filter_by(id=job_id)
        connection.execute(job.values(kind=kind, fingerprint=fingerprint, progress=progress))
    return bool(stages)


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


def _first_kind(connection: sa.Connection, waiting: Sequence[sa.Row[*tuple[Any, ...]]]) -> str:
    for one in (one for one in waiting if one.summary.get("unlabelled")):
        is_taught = (teacher := one.summary.get("teacher")) and not teacher["finished"]
        if is_taught or not is_read(connection, pile_of(connection, one.id), one.reader_fingerprint):
            return PILE_JOB
    some = (
        sa.select(sentences)
        .where(sentences.c.version_id.in_([one.id for one in waiting]))
        .limit(_LARGE)
        .subquery()
    )
    own = sa.func.count().filter(some.c.source.not_in(MODEL_WRITTEN))  # a starter without any ships fitted
    size, taught = connection.execute(sa.select(sa.func.sum(sa.func.length(some.c.text)), own)).one()
    return LARGE_JOB if taught and size >= _LARGE else DETECTOR_JOB
