"""Write what a concept's job has learned, in a transaction that has checked the job's claim.

A version that shared its job with others may have been deleted meanwhile, and is then skipped.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

import sqlalchemy as sa

from trimtab.detection.kinds.protocol import Fitted
from trimtab.detection.measures.lineage import Setting
from trimtab.detection.measures.quality import weakness_warnings
from trimtab.detection.measures.succession import objection
from trimtab.experts.ranking import Expert
from trimtab.sentences.labelled import Sentence
from trimtab.steering.levels import Calibration
from trimtab.store.jobs import Priority
from trimtab.store.policies import add_guards
from trimtab.store.stages import queue_next_stage, split_job
from trimtab.store.summaries import amend, summary_of, threshold_fields
from trimtab.store.tables import (
    PRECEDENCE,
    detectors,
    experts,
    jobs,
    readings,
    sentences,
    statistics,
    versions,
)
from trimtab.store.versions import add_sentences, make_active


def write_readings(connection: sa.Connection, version_id: int, blob: Mapping[str, object]) -> None:
    """Add to what has been read for a version. `blob` is the result of `tensors.encode`."""
    if _priority(connection, version_id) is not None:
        position = sa.select(sa.func.count()).where(readings.c.version_id == version_id).scalar_subquery()
        connection.execute(sa.insert(readings).values(version_id=version_id, position=position, **blob))


def write_detector(
    connection: sa.Connection,
    version_id: int,
    fitted: Fitted,
    setting: Setting,
    blob: Mapping[str, object],
    is_tuning: bool = False,
) -> None:
    """Store a version's detector, with its held-out scores. `blob` is the result of `tensors.encode`."""
    if (priority := _priority(connection, version_id)) is None:
        return
    if is_tuning:
        amend(connection, version_id, tuning="used" if fitted.tuned else "unused")
        connection.execute(sa.delete(detectors).filter_by(version_id=version_id))
        connection.execute(sa.update(sentences).filter_by(version_id=version_id).values(held_out_score=None))
    elif summary_of(connection, version_id).tuning:  # it may have been tuned before it was damaged
        amend(connection, version_id, tuning="asked")
    connection.execute(sa.insert(detectors).values(version_id=version_id, **blob))
    if fitted.held_out:
        one = sa.update(sentences).filter_by(version_id=version_id, position=sa.bindparam("at"))
        connection.execute(
            one, [{"at": at, "held_out_score": score} for at, score in fitted.held_out.items()]
        )
    counts = {
        "detector_positives": fitted.positives,
        "detector_negatives": fitted.negatives,
        "about_groups": [*fitted.about_groups],
    }
    warnings = [
        *fitted.warnings,
        *([] if summary_of(connection, version_id).tuning == "asked" else weakness_warnings(setting.auroc)),
    ]
    amend(connection, version_id, warnings, **counts, **threshold_fields(setting))
    if priority == Priority.STARTER:
        _activate_starter(connection, version_id)
    elif summary_of(connection, version_id).tuning != "asked":
        _judge(connection, version_id, setting)


def end_detector_stage(connection: sa.Connection, job_id: int) -> bool:
    """Queue a finishing job's versions again if they steer, or else activate them.

    Return whether they are all done.
    """
    waiting = sa.select(*versions.c["policy", "name"]).filter_by(job_id=job_id)
    waiting = waiting.where(versions.c.policy.is_not(None)).order_by(versions.c.policy, versions.c.id)
    for policy, rows in groupby(connection.execute(waiting).all(), lambda row: row.policy):
        add_guards(connection, policy, [row.name for row in rows])
    connection.execute(sa.update(versions).filter_by(job_id=job_id).values(policy=None))
    own_jobs = split_job(connection, job_id)
    done = [one for one in own_jobs if not queue_next_stage(connection, one)]
    _activate_if_asked(connection, versions.c.job_id.in_(done))
    return done == own_jobs


def write_ranking(
    connection: sa.Connection,
    version_id: int,
    ranking: Sequence[Expert],
    written: Sequence[Sentence],
) -> None:
    """Store a version's experts, with the negatives that stood in for it."""
    if (priority := _priority(connection, version_id)) is None:
        return
    if written:
        add_sentences(connection, version_id, written)
    connection.execute(sa.insert(experts), [{"version_id": version_id, **vars(expert)} for expert in ranking])
    amend(connection, version_id, max_k=len(ranking), best_ap=ranking[0].ap)
    if priority == Priority.STARTER:
        _activate_starter(connection, version_id)


def write_early_curves(
    connection: sa.Connection, version_id: int, curves: Calibration, blob: Mapping[str, object]
) -> None:
    """Store the levels that are known so far, with their statistics, so that they can be used."""
    if _priority(connection, version_id) is not None:
        _write_statistics(connection, version_id, blob)
        amend(connection, version_id, early_curves=curves)


def write_learned(
    connection: sa.Connection,
    version_id: int,
    calibration: Calibration,
    warnings: Sequence[str],
    blob: Mapping[str, object],
) -> None:
    """Store a version's statistics and levels, and make it active if that was asked for."""
    if _priority(connection, version_id) is None:
        return
    _write_statistics(connection, version_id, blob)
    amend(connection, version_id, warnings, calibration=calibration, early_curves=None)
    _activate_if_asked(connection, versions.c.id == version_id)


def _write_statistics(connection: sa.Connection, version_id: int, blob: Mapping[str, object]) -> None:
    """The first stays, since servers may have it in their caches."""
    if not connection.scalar(sa.select(sa.exists().where(statistics.c.version_id == version_id))):
        connection.execute(sa.insert(statistics).values(version_id=version_id, **blob))


def _judge(connection: sa.Connection, version_id: int, setting: Setting) -> None:
    """Store how a version compares with its base, and hold it back if it must not replace the active one."""
    if comparison := setting.comparison:
        amend(connection, version_id, comparison.warnings, comparison=comparison)
    ours = versions.alias()
    active = connection.scalar(
        sa.select(versions.c.id)
        .join(ours, (ours.c.name == versions.c.name) & (ours.c.fingerprint == versions.c.fingerprint))
        .where(ours.c.id == version_id, versions.c.activation.is_not(None))
        .order_by(*PRECEDENCE)
        .limit(1)
    )
    summary = summary_of(connection, version_id)
    if active is None or (
        summary.answers_to and not summary.if_better
    ):  # later answers must build on a round
        return
    if why := objection(setting, summary.if_better, summary_of(connection, active).recall):
        waiting = sa.update(versions).filter_by(id=version_id, activation=None, activate_when_ready=True)
        if connection.execute(waiting.values(activate_when_ready=False)).rowcount:
            amend(connection, version_id, [why])


def _activate_if_asked(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    asked = sa.select(*versions.c["id", "ticket"]).where(which, versions.c.activate_when_ready)
    for version_id, ticket in connection.execute(asked).all():
        make_active(connection, version_id, ticket)


def _activate_starter(connection: sa.Connection, version_id: int) -> None:
    """Activate a starter or a carried version at its first result. Any later upload outranks it."""
    update = sa.update(versions).filter_by(id=version_id).values(activate_when_ready=False)
    make_active(connection, version_id, connection.scalar(update.returning(versions.c.ticket)) or 0)


def _priority(connection: sa.Connection, version_id: int) -> int | None:
    """Return the priority that a version's job has now, or None if the version is gone."""
    query = sa.select(jobs.c.priority).join_from(versions, jobs).where(versions.c.id == version_id)
    priority: int | None = connection.scalar(query)
    return priority
