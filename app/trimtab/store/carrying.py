"""Queue the versions that a change of model, or an earlier release, has left without results."""

from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from trimtab.store.database import Database
from trimtab.store.jobs import Priority
from trimtab.store.models import Models
from trimtab.store.stages import queue_next_stage
from trimtab.store.tables import PRECEDENCE, arrays, carried, jobs, versions
from trimtab.store.uploads import NewVersion, insert_version


@dataclass(frozen=True)
class Carrier:
    """Brings concepts to a process's models."""

    database: Database
    models: Models

    def left_behind(self) -> list[tuple[int, str]]:
        """List the concepts that these models have no version of, as (id of the version to carry, name)."""
        with self.database.read() as connection:
            return [(version.id, version.name) for version in connection.execute(self._left_behind())]

    def carry(self, source_id: int, copy: NewVersion) -> None:
        """Queue a copy for this model of a version from `left_behind`, unless another server just has."""
        with self.database.write() as connection:
            sources = self._left_behind()
            if source := connection.execute(sources.where(sources.selected_columns.id == source_id)).first():
                connection.execute(sa.insert(carried).values(version_id=source_id, fingerprint=self._target))
                kept = replace(
                    copy,
                    steering=source.steering,
                    threshold=source.threshold,
                    false_positive_rate=source.false_positive_rate,
                )
                insert_version(connection, self.models, kept, Priority.STARTER)

    def catch_up(self) -> None:
        """Queue, on this reader, the versions that an earlier release left without any detector.

        Some were waiting for their job, and some have only a ranking. Which version is active does not
        change.
        """
        never_fitted = versions.c.reader.is_(None), versions.c.id.not_in(sa.select(arrays.c.version_id))
        query = sa.select(*versions.c["id", "job_id"], jobs.c.status).join_from(versions, jobs)
        query = query.where(self.models.own_versions, *never_fitted, versions.c.held_out_auroc.is_(None))
        query = query.where(jobs.c.status != "failed")
        reader = {"reader": self.models.reader, "reader_fingerprint": self.models.reader_fingerprint}
        with self.database.write() as connection:
            for row in connection.execute(query).all():
                update = sa.update(versions).filter_by(id=row.id)
                connection.execute(update.values(reader))
                if was_ready := row.status == "ready":
                    connection.execute(update.values(activate_when_ready=False))
                queue_next_stage(connection, row.job_id, Priority.BACKGROUND if was_ready else None)

    @property
    def _target(self) -> str:
        return "/".join(self.models.fingerprints)

    def _left_behind(self) -> sa.Select[*tuple[Any, ...]]:
        ours = self.models.own_versions & self.models.readable_versions
        # Before schema 0008, a row named the served model alone.
        targets = carried.c.fingerprint.in_([self._target, self.models.fingerprint])
        done = versions.c.id.in_(sa.select(carried.c.version_id).where(targets))
        settled = sa.select(versions.c.name).where(ours | done).correlate(None)
        about_to_be = versions.c.activate_when_ready & jobs.c.status.in_(("queued", "running"))
        place = sa.func.row_number().over(partition_by=versions.c.name, order_by=PRECEDENCE)
        meant = (
            sa.select(*versions.c["id", "name", "threshold", "false_positive_rate", "steering"])
            .add_columns(place.label("place"))
            .join_from(versions, jobs)
            .where(versions.c.name.not_in(settled), versions.c.activation.is_not(None) | about_to_be)
            .subquery()
        )
        return sa.select(meant).where(meant.c.place == 1).order_by(meant.c.id)
