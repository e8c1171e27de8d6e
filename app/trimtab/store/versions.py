"""Add, change and delete versions."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from trimtab.concepts.sentences import MODEL_WRITTEN, Sentence
from trimtab.detection.quality import OperatingPoint
from trimtab.store.database import Database
from trimtab.store.dialects import insert_many
from trimtab.store.jobs import Priority, check_room, delete_with_jobs, enqueue
from trimtab.store.models import Models
from trimtab.store.policies import check_not_steering, check_unused
from trimtab.store.records import THRESHOLDS
from trimtab.store.stages import DETECTOR_JOB, queue_next_stage
from trimtab.store.tables import PRECEDENCE, arrays, carried, concepts, jobs, sentences, versions


class VersionStore:
    """Writes concepts' versions for a process with these models. `Catalogue` reads them."""

    def __init__(self, database: Database, models: Models) -> None:
        self._database = database
        self._models = models
        self._carried_to = "/".join(models.fingerprints)

    def has_ever_had(self, name: str) -> bool:
        """Return whether a concept has ever had this name, even one that has been deleted."""
        with self._database.read() as connection:
            return connection.execute(sa.select(concepts).filter_by(name=name)).first() is not None

    def add(
        self,
        name: str,
        content: Iterable[Sentence],
        digest: str,
        warnings: Sequence[str],
        *,
        activate: bool,
        steering: bool,
        max_queued: int | None,
    ) -> int:
        """Return the number of the version with these sentences and models, adding one if there is none.

        A new or failed version is queued. `max_queued` is None for a starter, which is never refused and lets
        uploads go first.
        """
        priority = Priority.STARTER if max_queued is None else Priority.REQUESTED
        with self._database.write() as connection:
            alike = connection.execute(
                sa.select(*versions.c["id", "number", "activation", "job_id", "steering"], jobs.c.status)
                .join_from(versions, jobs)
                .where(versions.c.name == name, versions.c.digest == digest)
                .where(self._models.own_versions)
                .where(versions.c.reader_fingerprint == self._models.reader_fingerprint)
                .order_by(versions.c.number)
            ).all()
            # A new correction needs a new version even if no label changes: it weighs more in the detector.
            corrections = {sentence.text for sentence in content if sentence.source == "correction"}
            same = next((one for one in alike if corrections <= _corrections(connection, one.id)), None)
            if max_queued is not None and (same is None or same.status == "failed"):
                check_room(connection, self._models.fingerprints, max_queued)
            if activate and not (steering or (same and same.steering)):
                check_not_steering(connection, name)
            if same is None:
                return self._insert(connection, name, content, digest, warnings, activate, steering, priority)

            update = sa.update(versions).filter_by(id=same.id)
            update = update.values(activate_when_ready=activate, ticket=_next_ticket(connection))
            connection.execute(sa.update(jobs).filter_by(id=same.job_id).values(priority=priority))
            more = steering and _ask_for_steering(connection, same.id)
            if more or same.status == "failed":
                connection.execute(update)
                queue_next_stage(connection, same.job_id, priority)
            elif activate and (same.status == "ready" or same.activation is not None):
                make_active(connection, same.id)
            elif activate:
                connection.execute(update)
            return int(same.number)

    def left_behind(self) -> list[tuple[int, str]]:
        """List the concepts that these models have no version of, as (id of the version to carry, name)."""
        with self._database.read() as connection:
            return [(version.id, version.name) for version in connection.execute(self._left_behind())]

    def carry(
        self, source_id: int, content: Iterable[Sentence], digest: str, warnings: Sequence[str]
    ) -> None:
        """Queue a copy for this model of a version from `left_behind`, unless another server just has."""
        with self._database.write() as connection:
            sources = self._left_behind()
            if source := connection.execute(sources.where(sources.selected_columns.id == source_id)).first():
                connection.execute(
                    sa.insert(carried).values(version_id=source_id, fingerprint=self._carried_to)
                )
                number = self._insert(
                    connection,
                    source.name,
                    content,
                    digest,
                    warnings,
                    True,
                    source.steering,
                    Priority.STARTER,
                )
                new = sa.update(versions).filter_by(name=source.name, number=number)
                connection.execute(new.values(threshold=source.threshold))

    def catch_up(self) -> None:
        """Queue, on this reader, the versions that an earlier release left without any detector.

        Some were waiting for their job, and some have only a ranking. Which version is active does not
        change.
        """
        never_fitted = versions.c.reader.is_(None), versions.c.id.not_in(sa.select(arrays.c.version_id))
        query = sa.select(*versions.c["id", "job_id"], jobs.c.status).join_from(versions, jobs)
        query = query.where(self._models.own_versions, *never_fitted, versions.c.held_out_auroc.is_(None))
        query = query.where(jobs.c.status != "failed")
        reader = {"reader": self._models.reader, "reader_fingerprint": self._models.reader_fingerprint}
        with self._database.write() as connection:
            for row in connection.execute(query).all():
                update = sa.update(versions).filter_by(id=row.id)
                connection.execute(update.values(reader))
                if was_ready := row.status == "ready":
                    connection.execute(update.values(activate_when_ready=False))
                queue_next_stage(connection, row.job_id, Priority.BACKGROUND if was_ready else None)

    def add_steering(self, version_id: int, max_queued: int) -> None:
        """Queue the experts and the levels of a version that skipped them."""
        with self._database.write() as connection:
            if job_id := _ask_for_steering(connection, version_id):
                check_room(connection, self._models.fingerprints, max_queued)
                queue_next_stage(connection, job_id, Priority.REQUESTED)

    def activate(self, version_id: int) -> None:
        with self._database.write() as connection:
            if name := connection.scalar(sa.select(versions.c.name).filter_by(id=version_id, steering=False)):
                check_not_steering(connection, name)
            make_active(connection, version_id)

    def set_threshold(self, version_id: int, threshold: float, points: list[OperatingPoint]) -> None:
        values = {"threshold": threshold, "thresholds": THRESHOLDS.dump_python(points)}
        with self._database.write() as connection:
            connection.execute(sa.update(versions).filter_by(id=version_id).values(values))

    def delete(self, name: str, number: int | None) -> None:
        """Delete one version, or with no `number` all of them, unless a policy needs one.

        Their jobs go too, so a worker that is running one loses its claim.
        """
        numbered = [] if number is None else [versions.c.number == number]
        with self._database.write() as connection:
            check_unused(connection, name, number)
            delete_with_jobs(connection, versions, versions.c.name == name, *numbered)

    def _left_behind(self) -> sa.Select[*tuple[Any, ...]]:
        ours = self._models.own_versions & self._models.readable_versions
        # Before schema 0008, a row named the served model alone.
        targets = carried.c.fingerprint.in_([self._carried_to, self._models.fingerprint])
        done = versions.c.id.in_(sa.select(carried.c.version_id).where(targets))
        settled = sa.select(versions.c.name).where(ours | done).correlate(None)
        about_to_be = versions.c.activate_when_ready & jobs.c.status.in_(("queued", "running"))
        place = sa.func.row_number().over(
            partition_by=versions.c.name,
            order_by=PRECEDENCE,
        )
        meant = (
            sa.select(*versions.c["id", "name", "threshold", "steering"], place.label("place"))
            .join_from(versions, jobs)
            .where(versions.c.name.not_in(settled), versions.c.activation.is_not(None) | about_to_be)
            .subquery()
        )
        return sa.select(meant).where(meant.c.place == 1).order_by(meant.c.id)

    def _insert(
        self,
        connection: sa.Connection,
        name: str,
        content: Iterable[Sentence],
        digest: str,
        warnings: Sequence[str],
        activate: bool,
        steering: bool,
        priority: Priority,
    ) -> int:
        advance = sa.update(concepts).filter_by(name=name).values(last_version=concepts.c.last_version + 1)
        number: int | None = connection.scalar(advance.returning(concepts.c.last_version))
        if number is None:
            number = 1
            connection.execute(sa.insert(concepts).values(name=name, last_version=number))
        insert = sa.insert(versions).values(
            name=name,
            number=number,
            **vars(self._models),
            steering=steering,
            digest=digest,
            activate_when_ready=activate,
            ticket=_next_ticket(connection),
            positives=0,
            negatives=0,
            model_written=0,
            warnings=warnings,
            created_at=datetime.now(UTC),
            job_id=enqueue(
                connection, DETECTOR_JOB, f"{name}@{number}", self._models.reader_fingerprint, priority
            ),
        )
        version_id = connection.execute(insert.returning(versions.c.id)).scalar_one()
        add_sentences(connection, version_id, content)
        return number


def add_sentences(connection: sa.Connection, version_id: int, content: Iterable[Sentence]) -> None:
    """Append to a version's sentences, and update its counts."""
    held = sa.select(sa.func.count()).where(sentences.c.version_id == version_id)
    numbered = enumerate(content, start=connection.execute(held).scalar_one())
    rows = ((version_id, at, s.text, s.positive, s.source, s.used, s.held_out_score) for at, s in numbered)
    insert_many(connection, sentences, rows)
    used, given = held.where(sentences.c.used), held.where(sentences.c.source != "model")
    connection.execute(
        sa.update(versions)
        .filter_by(id=version_id)
        .values(
            positives=used.where(sentences.c.positive).scalar_subquery(),
            negatives=used.where(~sentences.c.positive).scalar_subquery(),
            detector_positives=sa.func.coalesce(
                versions.c.detector_positives, given.where(sentences.c.positive).scalar_subquery()
            ),
            detector_negatives=sa.func.coalesce(
                versions.c.detector_negatives, given.where(~sentences.c.positive).scalar_subquery()
            ),
            model_written=used.where(sentences.c.source.in_(MODEL_WRITTEN)).scalar_subquery(),
        )
    )


def make_active(connection: sa.Connection, version_id: int, ticket: int | None = None) -> None:
    """Make a version active as of the request that drew `ticket`, or as of now if there is none.

    A version that a later request made active stays the active one.
    """
    ticket = _next_ticket(connection) if ticket is None else ticket
    earlier = sa.func.coalesce(versions.c.activation, -1) < ticket
    update = sa.update(versions).filter_by(id=version_id).where(earlier).values(activation=ticket)
    if job_id := connection.scalar(update.returning(versions.c.job_id)):
        # If its job is not done, that goes before the jobs of versions that are not in use.
        connection.execute(sa.update(jobs).filter_by(id=job_id).values(precedence=ticket))


def _next_ticket(connection: sa.Connection) -> int:
    highest = sa.select(sa.func.max(versions.c.activation), sa.func.max(versions.c.ticket))
    return 1 + max(int(number or 0) for number in connection.execute(highest).one())


def make_active_if_first(connection: sa.Connection, version_id: int) -> None:
    """Make a version active unless its name already has an active version that the same models serve."""
    version = connection.execute(sa.select(versions).filter_by(id=version_id)).one()
    rivals = sa.select(versions.c.id).filter_by(name=version.name, fingerprint=version.fingerprint)
    reads_with = sa.func.coalesce(versions.c.reader_fingerprint, versions.c.fingerprint)
    rivals = rivals.where(reads_with.in_([version.fingerprint, version.reader_fingerprint]))
    if connection.execute(rivals.where(versions.c.activation.is_not(None))).first() is None:
        make_active(connection, version_id, ticket=0)  # any upload outranks it, even one that is still queued


def _ask_for_steering(connection: sa.Connection, version_id: int) -> int | None:
    """Note that a version is to steer. Return its job's id, or None if that was known already."""
    update = sa.update(versions).filter_by(id=version_id, steering=False).values(steering=True)
    job_id: int | None = connection.scalar(update.returning(versions.c.job_id))
    return job_id


def _corrections(connection: sa.Connection, version_id: int) -> set[str]:
    query = sa.select(sentences.c.text).filter_by(version_id=version_id, source="correction")
    return set(connection.scalars(query))
