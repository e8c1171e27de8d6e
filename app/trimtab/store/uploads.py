"""Add versions: one for an upload, several for a batch, or one that has been learned elsewhere."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from trimtab.decisions.decision import Mark
from trimtab.detection.kinds.protocol import Recipe
from trimtab.piles.teacher import Teacher
from trimtab.sentences.labelled import Sentence
from trimtab.store.catalogue import latest_id
from trimtab.store.database import Database
from trimtab.store.jobs import Priority, check_room, enqueue
from trimtab.store.marks import overrule
from trimtab.store.models import Models
from trimtab.store.piles import Pile, add_pile, pile_of
from trimtab.store.policies import add_guards, check_not_steering, is_policy
from trimtab.store.rounds import delete_stale_rounds
from trimtab.store.stages import DETECTOR_JOB, HAS_DETECTOR, queue_next_stage
from trimtab.store.summaries import SUMMARY, Summary, amend
from trimtab.store.tables import concepts, jobs, sentences, versions
from trimtab.store.versions import add_sentences, ask_for_steering, make_active, next_ticket

Activate: TypeAlias = bool | Literal["if_better"]


@dataclass(frozen=True)
class NewVersion:
    """What an upload asks to be stored."""

    name: str
    content: Iterable[Sentence]
    digest: str
    warnings: Sequence[str]
    activate: Activate
    steering: bool
    base: str | None = None
    """The exact version whose false-positive rate it keeps, and which it is compared with."""
    false_positive_rate: float | None = None
    threshold: float | None = None
    follows: int | None = None
    """The id of the version that must still be its concept's latest, so that no correction is lost."""
    overruled: Sequence[Mark] = ()
    """The marks whose texts it gives the other label."""
    ticket: int | None = None
    """Left out, it draws the next one."""
    anew: bool = False
    """Whether it is learned even if a version has these sentences."""
    recipe: Recipe = field(default_factory=Recipe)
    prevalence: float | None = None
    tune: bool = False
    judged: bool = False
    """Whether a version that already has these sentences is known to be fit to become active."""
    threshold_is_own: bool = False
    pile: Pile = field(default_factory=lambda: Pile({}))
    teacher: Teacher | None = None
    answers_to: int | None = None
    lost_pile: bool = False

    @property
    def wishes(self) -> dict[str, Any]:
        """The fields of a version's summary that it sets."""
        asked = {
            "base": self.base,
            "false_positive_rate": self.false_positive_rate,
            "threshold": self.threshold,
            "prevalence": self.prevalence,
            "tuning": "asked" if self.tune else None,
        }
        given = {name: value for name, value in asked.items() if value is not None}
        return {
            **given,
            "if_better": self.activate == "if_better",
            "threshold_is_own": self.threshold_is_own,
            "threshold_is_open": bool(self.base),
        }


class Overtaken(Exception):
    """Another version has become the concept's latest since an upload read its base."""


@dataclass(frozen=True)
class UploadStore:
    """Adds versions for a process with these models."""

    database: Database
    models: Models

    def add(
        self, uploads: Sequence[NewVersion], max_queued: int | None, policy: str | None = None
    ) -> list[tuple[int, bool]]:
        """Find or add the versions with these sentences. Give each number, and whether it has a detector.

        The new ones share one job, and a failed one is queued again. `max_queued` is None for a starter,
        which is never refused and lets uploads go first. `policy` gets a guard for each. If it exists, it
        keeps working, since each guard is added only when its detector is stored.
        """
        priority = Priority.STARTER if max_queued is None else Priority.REQUESTED
        with self.database.write() as connection:
            found = [None if upload.anew else self._same(connection, upload) for upload in uploads]
            for upload, same in zip(uploads, found, strict=True):
                latest = upload.follows and connection.scalar(latest_id(self.models, upload.name))
                if latest not in (None, upload.follows, same and same.id):
                    raise Overtaken
                overrule(connection, upload.overruled)
            if max_queued is not None and any(same is None or same.status == "failed" for same in found):
                check_room(connection, self.models.fingerprints, max_queued)
            rows, job_id = [], None
            for upload, same in zip(uploads, found, strict=True):
                if upload.activate and not (upload.steering or (same and same.steering)):
                    check_not_steering(connection, upload.name)
                if same:
                    _ask_again(connection, upload, same, priority)
                    rows.append(same)
                else:
                    rows.append(insert_version(connection, self.models, upload, priority, job_id))
                    job_id = rows[-1].job_id
                    if upload.answers_to:
                        delete_stale_rounds(connection, self.models, upload.name)
            if job_id:
                queue_next_stage(connection, job_id)
            if job_id and (others := found.count(None) - 1):
                name = jobs.c.name + f" and {others} more"
                connection.execute(sa.update(jobs).filter_by(id=job_id).values(name=name))
                connection.execute(sa.update(versions).filter_by(job_id=job_id).values(batch=job_id))
            if policy:
                _guard(connection, policy, [row.id for row in rows])
            return [
                (row.number, bool(same and same.has_detector)) for row, same in zip(rows, found, strict=True)
            ]

    def _same(self, connection: sa.Connection, upload: NewVersion) -> sa.Row[*tuple[Any, ...]] | None:
        alike = connection.execute(
            sa.select(
                *versions.c["id", "number", "activation", "job_id", "steering", "kind", "config", "summary"]
            )
            .add_columns(jobs.c.status, HAS_DETECTOR.label("has_detector"))
            .join_from(versions, jobs)
            .where(versions.c.name == upload.name, versions.c.digest == upload.digest)
            .where(self.models.own_versions, self.models.readable_versions)
            .order_by(versions.c.number)
        ).all()
        # A new correction needs a new version even if no label changes: it weighs more in the detector.
        corrections = {one.text for one in upload.content if one.source == "correction"}
        alike = [
            one
            for one in alike
            if Recipe(one.kind, one.config) == upload.recipe
            and bool(one.summary.get("tuning")) == upload.tune
            and pile_of(connection, one.id).sizes == upload.pile.sizes
            and _asked(SUMMARY.validate_python(one.summary).teacher) == _asked(upload.teacher)
        ]
        return next((one for one in alike if corrections <= _corrections(connection, one.id)), None)


def insert_version(
    connection: sa.Connection,
    models: Models,
    upload: NewVersion,
    priority: Priority,
    job_id: int | None = None,
) -> sa.Row[*tuple[Any, ...]]:
    """Add a version to a job, or else queue a new one. Return its `id`, `number` and `job_id`."""
    name = upload.name
    advance = sa.update(concepts).filter_by(name=name).values(last_version=concepts.c.last_version + 1)
    number: int | None = connection.scalar(advance.returning(concepts.c.last_version))
    if number is None:
        number = 1
        connection.execute(sa.insert(concepts).values(name=name, last_version=number))
    summary = Summary(
        **upload.wishes,
        warnings=list(upload.warnings),
        unlabelled=upload.pile.size,
        teacher=upload.teacher,
        answers_to=upload.answers_to,
        lost_pile=upload.lost_pile,
    )
    insert = sa.insert(versions).values(
        name=name,
        number=number,
        **vars(models),
        steering=upload.steering,
        digest=upload.digest,
        activate_when_ready=bool(upload.activate),
        **vars(upload.recipe),
        ticket=next_ticket(connection) if upload.ticket is None else upload.ticket,
        summary=SUMMARY.dump_python(summary),
        created_at=datetime.now(UTC),
        job_id=job_id
        or enqueue(connection, DETECTOR_JOB, f"{name}@{number}", models.reader_fingerprint, priority),
    )
    row = connection.execute(insert.returning(*versions.c["id", "number", "job_id"])).one()
    add_sentences(connection, row.id, upload.content)
    if upload.pile.size:
        add_pile(connection, row.id, upload.pile)
    return row


def _asked(teacher: Teacher | None) -> tuple[str, int] | None:
    return (teacher.model, teacher.budget) if teacher else None


def _ask_again(
    connection: sa.Connection, upload: NewVersion, same: sa.Row[*tuple[Any, ...]], priority: Priority
) -> None:
    """Apply an upload's wishes to the version that already has its sentences."""
    activate, update = bool(upload.activate), sa.update(versions).filter_by(id=same.id)
    if not same.has_detector:
        amend(connection, same.id, **upload.wishes)
    elif not upload.judged:
        activate = False  # until the caller has judged it
    if upload.prevalence:
        amend(connection, same.id, prevalence=upload.prevalence)
    update = update.values(activate_when_ready=activate, ticket=next_ticket(connection))
    connection.execute(sa.update(jobs).filter_by(id=same.job_id).values(priority=priority))
    more = upload.steering and ask_for_steering(connection, same.id)
    if more or same.status == "failed":
        connection.execute(update)
        queue_next_stage(connection, same.job_id, priority)
    elif activate and (same.status == "ready" or same.activation is not None):
        make_active(connection, same.id)
    elif activate:
        connection.execute(update)


def _guard(connection: sa.Connection, policy: str, ids: Sequence[int]) -> None:
    now = HAS_DETECTOR if is_policy(connection, policy) else sa.true()
    ours = versions.c.id.in_(ids)
    connection.execute(sa.update(versions).where(ours, ~now).values(policy=policy))
    names: dict[int, str] = dict(
        connection.execute(sa.select(*versions.c["id", "name"]).where(ours, now)).all()
    )
    add_guards(connection, policy, [names[one] for one in ids if one in names])


def _corrections(connection: sa.Connection, version_id: int) -> set[str]:
    query = sa.select(sentences.c.text).filter_by(version_id=version_id, source="correction")
    return set(connection.scalars(query))
