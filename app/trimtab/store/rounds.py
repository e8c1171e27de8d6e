"""Delete the versions that a run of answers leaves behind. Their sentences are all in the later ones."""

from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

import sqlalchemy as sa

from trimtab.errors import ConceptInUse
from trimtab.store.jobs import delete_with_jobs
from trimtab.store.models import Models
from trimtab.store.needs import check_not_needed
from trimtab.store.policies import check_unused
from trimtab.store.stages import HAS_DETECTOR
from trimtab.store.tables import jobs, readings, sentences, versions

_KEPT = 3
_SETTLED = timedelta(hours=1)  # a version that stood for so long may have been put to use


def delete_stale_rounds(connection: sa.Connection, models: Models, name: str) -> None:
    """Keep the newest few, any that is active, in use or being learned, and any with answers of its own."""
    columns = versions.c["id", "number", "created_at", "activation", "adjusted", "summary"]
    query = sa.select(*columns, jobs.c.status, HAS_DETECTOR.label("detects")).join_from(versions, jobs)
    query = query.where(versions.c.name == name, models.own_versions, models.readable_versions)
    rows = connection.execute(query.order_by(versions.c.number)).all()
    active = max(rows, key=lambda row: row.activation or -1)
    newest_detector = max((row.number for row in rows if row.detects), default=None)
    for row, later in list(pairwise(rows))[: 1 - _KEPT]:
        stale = (
            row is not rows[0]
            and row.summary.get("answers_to")
            and later.created_at - row.created_at < _SETTLED
        )
        learning = row.status == "running" and not row.detects
        needed = row is active or row.adjusted or learning or row.number == newest_detector
        if stale and not needed and _all_within(connection, row.id, rows[-1].id):
            with suppress(ConceptInUse):
                check_unused(connection, name, row.number)
                check_not_needed(connection, versions.c.id == row.id)
                _move_readings(connection, row.id, rows[0].id)
                delete_with_jobs(connection, versions, versions.c.id == row.id)


def _all_within(connection: sa.Connection, earlier: int, later: int) -> bool:
    """After a rollback, a round's answers may be nowhere else."""
    texts = sa.select(sentences.c.text).where(sentences.c.source != "model")
    lost = texts.filter_by(version_id=earlier).except_(texts.filter_by(version_id=later))
    return not connection.execute(lost.limit(1)).first()


def _move_readings(connection: sa.Connection, source: int, target: int) -> None:
    taken = connection.scalar(sa.select(sa.func.count()).where(readings.c.version_id == target))
    moved = sa.update(readings).filter_by(version_id=source)
    connection.execute(moved.values(version_id=target, position=readings.c.position + taken))
