"""Queue the versions that a change of model has left without results."""

from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from trimtab.store.database import Database
from trimtab.store.jobs import Priority
from trimtab.store.models import Models
from trimtab.store.piles import pile_of
from trimtab.store.stages import queue_next_stage
from trimtab.store.summaries import summary_of
from trimtab.store.tables import STANDING, carried, jobs, versions
from trimtab.store.uploads import NewVersion, insert_version


@dataclass(frozen=True)
class Carrier:
    """Brings concepts to a process's models."""

    database: Database
    models: Models

    def left_behind(self) -> list[tuple[int, str, bool]]:
        """List the versions to carry to these models, each as its id, its name and whether it steers."""
        with self.database.read() as connection:
            return [(one.id, one.name, one.steering) for one in connection.execute(self._left_behind())]

    def carry(self, source_id: int, copy: NewVersion) -> None:
        """Queue a copy for this model of a version from `left_behind`, unless another server just has."""
        with self.database.write() as connection:
            sources = self._left_behind()
            if source := connection.execute(sources.where(sources.selected_columns.id == source_id)).first():
                connection.execute(sa.insert(carried).values(version_id=source_id, fingerprint=self._target))
                had = summary_of(connection, source_id)
                kept = replace(
                    copy,
                    threshold=had.threshold,
                    false_positive_rate=had.false_positive_rate,
                    threshold_is_own=had.threshold_is_own,
                    prevalence=had.prevalence,
                    tune=bool(had.tuning),
                    pile=pile_of(connection, source_id),
                )
                # It is no newer than its source, so it is never carried back, and a later upload outranks it.
                row = insert_version(
                    connection, self.models, replace(kept, ticket=source.changed), Priority.STARTER
                )
                queue_next_stage(connection, row.job_id)

    @property
    def _target(self) -> str:
        return "/".join(self.models.fingerprints)

    def _left_behind(self) -> sa.Select[*tuple[Any, ...]]:
        """Select each concept's active version that was changed last, unless these models have it."""
        adjusted = sa.func.coalesce(versions.c.adjusted, -1)
        models = versions.c["fingerprint", "reader_fingerprint"]
        order = STANDING.desc(), versions.c.id.desc()
        place = sa.func.row_number().over(partition_by=[versions.c.name, *models], order_by=order)
        each = (
            sa.select(*versions.c["id", "name", "steering"])
            .add_columns(
                (self.models.own_versions & self.models.readable_versions).label("ours"),
                sa.case((adjusted > STANDING, adjusted), else_=STANDING).label("changed"),
                place.label("place"),
            )
            .join_from(versions, jobs)
            .where(STANDING >= 0)
            .subquery()
        )
        newest = each.c.changed.desc(), each.c.ours.desc(), each.c.id.desc()
        rank = sa.func.row_number().over(partition_by=each.c.name, order_by=newest)
        active = sa.select(each, rank.label("rank")).where(each.c.place == 1).subquery()
        done = active.c.id.in_(sa.select(carried.c.version_id).filter_by(fingerprint=self._target))
        return sa.select(active).where(active.c.rank == 1, ~active.c.ours, ~done).order_by(active.c.id)


def adopt(database: Database, models: Models) -> None:
    """Give this reader to the versions that a migration has left without one, and queue their detectors.

    A migration cannot know the reader. Which version is active does not change.
    """
    waiting = sa.select(*versions.c["id", "job_id"], jobs.c.status).join_from(versions, jobs)
    waiting = waiting.where(versions.c.reader_fingerprint == "")
    with database.read() as connection:
        if not connection.execute(waiting).first():
            return
    with database.write() as connection:
        rows = connection.execute(waiting).all()
        for row in rows:
            update = sa.update(versions).filter_by(id=row.id)
            connection.execute(
                update.values(reader=models.reader, reader_fingerprint=models.reader_fingerprint)
            )
            if row.status == "ready":
                connection.execute(update.values(activate_when_ready=False))
            if row.status != "failed":
                queue_next_stage(
                    connection, row.job_id, Priority.BACKGROUND if row.status == "ready" else None
                )
