"""Change and delete versions, and decide which of a concept's is active."""

from collections.abc import Iterable

import sqlalchemy as sa

from trimtab.detection.kinds.protocol import Recipe
from trimtab.detection.measures.lineage import Setting
from trimtab.sentences.labelled import MODEL_WRITTEN, Sentence
from trimtab.store.database import Database
from trimtab.store.dialects import insert_many
from trimtab.store.jobs import Priority, check_room, delete_with_jobs
from trimtab.store.models import Models
from trimtab.store.needs import check_not_needed
from trimtab.store.piles import delete_unused_lots
from trimtab.store.policies import check_not_steering, check_unused
from trimtab.store.stages import HAS_DETECTOR, queue_next_stage
from trimtab.store.summaries import amend, threshold_fields
from trimtab.store.tables import carried, concepts, jobs, sentences, versions


class VersionStore:
    """Changes concepts' versions for a process with these models. `Catalogue` reads them."""

    def __init__(self, database: Database, models: Models) -> None:
        self._database = database
        self._models = models

    def names_ever(self) -> list[str]:
        """Those of all concepts, even deleted ones."""
        with self._database.read() as connection:
            return list(connection.scalars(sa.select(concepts.c.name)))

    def wants_starter(self, name: str, digest: str, recipe: Recipe) -> bool:
        """Whether a name is unused, or has only earlier starters that its owner has left as they came."""
        with self._database.read() as connection:
            last = connection.scalar(sa.select(concepts.c.last_version).filter_by(name=name))
            every = connection.execute(
                sa.select(versions).filter_by(name=name).order_by(versions.c.number)
            ).all()
            taught = sa.exists().where(
                sentences.c.source.not_in(MODEL_WRITTEN), sentences.c.version_id == versions.c.id
            )
            has_own = connection.scalar(sa.select(versions.c.id).filter_by(name=name).where(taught).limit(1))
        if last is None:
            return True
        if has_own or len(every) < last or any(one.ticket or one.activation or one.adjusted for one in every):
            return False
        return not any((one.digest, Recipe(one.kind, one.config)) == (digest, recipe) for one in every)

    def add_steering(self, version_id: int, max_queued: int) -> None:
        """Queue the experts and the levels of a version that skipped them."""
        with self._database.write() as connection:
            if job_id := ask_for_steering(connection, version_id):
                check_room(connection, self._models.fingerprints, max_queued)
                queue_next_stage(connection, job_id, Priority.REQUESTED)

    def activate(self, version_id: int) -> None:
        with self._database.write() as connection:
            if name := connection.scalar(sa.select(versions.c.name).filter_by(id=version_id, steering=False)):
                check_not_steering(connection, name)
            make_active(connection, version_id)

    def set_threshold(self, version_id: int, setting: Setting, rate: float | None) -> None:
        with self._database.write() as connection:
            update = sa.update(versions).filter_by(id=version_id)
            connection.execute(update.values(adjusted=next_ticket(connection)))
            fields = threshold_fields(setting) | {"false_positive_rate": rate, "threshold_is_own": False}
            if setting.comparison:
                fields["comparison"] = setting.comparison
            amend(connection, version_id, (), **fields)
            _carry_again(connection, version_id)

    def set_prevalence(self, version_id: int, prevalence: float) -> None:
        with self._database.write() as connection:
            amend(connection, version_id, prevalence=prevalence)

    def preset_threshold(self, version_id: int, threshold: float, rate: float | None) -> bool:
        """Say what threshold a version is to have. Return False if it has a detector, and so has one."""
        with self._database.write() as connection:
            update = sa.update(versions).filter_by(id=version_id).where(~HAS_DETECTOR)
            if waits := bool(connection.execute(update.values(adjusted=next_ticket(connection))).rowcount):
                amend(
                    connection,
                    version_id,
                    threshold=threshold,
                    false_positive_rate=rate,
                    threshold_is_own=False,
                )
            return waits

    def delete(self, name: str, number: int | None) -> None:
        """Delete one version, or with no `number` all of them, unless a policy or a job needs one.

        Their jobs go too, so a worker that is running one loses its claim.
        """
        numbered = [] if number is None else [versions.c.number == number]
        with self._database.write() as connection:
            check_unused(connection, name, number)
            check_not_needed(connection, versions.c.name == name, *numbered)
            delete_with_jobs(connection, versions, versions.c.name == name, *numbered)
            delete_unused_lots(connection)


def add_sentences(connection: sa.Connection, version_id: int, content: Iterable[Sentence]) -> None:
    """Append to a version's sentences, and update its counts."""
    count, its = sa.func.count(), sentences.c
    start = connection.execute(sa.select(count).where(its.version_id == version_id)).scalar_one()
    rows = (
        (version_id, at, s.text, s.positive, s.source, s.used, s.held_out_score)
        for at, s in enumerate(content, start)
    )
    insert_many(connection, sentences, rows)
    counted = {
        "positives": its.used & its.positive,
        "negatives": its.used & ~its.positive,
        "model_written": its.used & its.source.in_(MODEL_WRITTEN),
        "model_labelled": its.source == "teacher",
    }
    if not start:  # later ones only stand in for the ranking's negatives
        given = its.source != "model"
        counted |= {"detector_positives": given & its.positive, "detector_negatives": given & ~its.positive}
    counts = sa.select(*(count.filter(which).label(name) for name, which in counted.items()))
    counts = counts.add_columns(
        sa.func.max(its.text).filter(its.source == "description").label("description")
    )
    amend(
        connection,
        version_id,
        **connection.execute(counts.where(its.version_id == version_id)).one()._asdict(),
    )


def drop_last_sentences(connection: sa.Connection, version_id: int, count: int) -> None:
    """Take back what a teacher has added to a version that is not learned yet."""
    held = sa.select(sa.func.count()).select_from(sentences).filter_by(version_id=version_id)
    late = sentences.c.position >= connection.execute(held).scalar_one() - count
    connection.execute(sa.delete(sentences).filter_by(version_id=version_id).where(late))
    add_sentences(connection, version_id, ())


def make_active(connection: sa.Connection, version_id: int, ticket: int | None = None) -> None:
    """Make a version active as of the request that drew `ticket`, or as of now if there is none.

    A version that a later request made active stays the active one.
    """
    if ticket is None:
        ticket = next_ticket(connection)
        _carry_again(connection, version_id)
    earlier = sa.func.coalesce(versions.c.activation, -1) < ticket
    update = sa.update(versions).filter_by(id=version_id).where(earlier).values(activation=ticket)
    if job_id := connection.scalar(update.returning(versions.c.job_id)):
        # If its job is not done, that goes before the jobs of versions that are not in use.
        connection.execute(sa.update(jobs).filter_by(id=job_id).values(precedence=ticket))


def _carry_again(connection: sa.Connection, version_id: int) -> None:
    """Let other models take a version over again, since their copies lack what has just been changed."""
    connection.execute(sa.delete(carried).filter_by(version_id=version_id))


def next_ticket(connection: sa.Connection) -> int:
    highest = sa.select(*map(sa.func.max, versions.c["activation", "ticket", "adjusted"]))
    return 1 + max(int(number or 0) for number in connection.execute(highest).one())


def ask_for_steering(connection: sa.Connection, version_id: int) -> int | None:
    """Note that a version is to steer. Return its job's id, or None if that was known already."""
    update = sa.update(versions).filter_by(id=version_id, steering=False).values(steering=True)
    job_id: int | None = connection.scalar(update.returning(versions.c.job_id))
    return job_id
