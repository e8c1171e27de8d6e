"""Add, activate and delete versions."""

from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from trimtab.errors import TooManyJobs
from trimtab.experts.sentences import MODEL_WRITTEN, Sentence
from trimtab.store.database import Database
from trimtab.store.tables import concepts, jobs, sentences, versions


class VersionStore:
    def __init__(self, database: Database, model: str, fingerprint: str) -> None:
        self._database = database
        self._model = model
        self._fingerprint = fingerprint

    def has_ever_had(self, name: str) -> bool:
        with self._database.read() as connection:
            return connection.execute(sa.select(concepts).filter_by(name=name)).first() is not None

    def add(
        self,
        name: str,
        content: Sequence[Sentence],
        digest: str,
        warnings: Sequence[str],
        *,
        activate: bool,
        max_queued: int | None,
    ) -> int:
        """The number of the version with these sentences. A new or failed one is queued for ranking."""
        with self._database.write() as connection:
            same = connection.execute(
                sa.select(versions.c.id, versions.c.number, jobs.c.status)
                .join_from(versions, jobs)
                .where(versions.c.name == name, versions.c.digest == digest)
                .where(versions.c.fingerprint == self._fingerprint)
            ).first()
            if max_queued is not None and (same is None or same.status == "failed"):
                self._check_room(connection, max_queued)
            if same is None:
                return self._insert(connection, name, content, digest, warnings, activate)

            update = sa.update(versions).filter_by(id=same.id).values(activate_when_ready=activate)
            if same.status == "failed":
                connection.execute(update)
                retry = sa.update(jobs).filter_by(version_id=same.id)
                connection.execute(retry.values(status="queued", progress=0, crashes=0, error=None))
            elif activate and same.status == "ready":
                make_active(connection, same.id)
            elif activate:
                connection.execute(update)
            return int(same.number)

    def activate(self, version_id: int) -> None:
        with self._database.write() as connection:
            make_active(connection, version_id)

    def delete(self, name: str, number: int | None) -> None:
        """One version, or all of them. Their jobs go too, which lapses any claim on them."""
        query = sa.delete(versions).filter_by(name=name)
        with self._database.write() as connection:
            connection.execute(query if number is None else query.filter_by(number=number))

    def _check_room(self, connection: sa.Connection, max_queued: int) -> None:
        queued = connection.execute(
            sa.select(sa.func.count())
            .select_from(jobs.join(versions))
            .where(jobs.c.status == "queued", versions.c.fingerprint == self._fingerprint)
        ).scalar_one()
        if queued >= max_queued:
            raise TooManyJobs(f"{queued} uploads are waiting to be ranked. Try again when some are done.")

    def _insert(
        self,
        connection: sa.Connection,
        name: str,
        content: Sequence[Sentence],
        digest: str,
        warnings: Sequence[str],
        activate: bool,
    ) -> int:
        advance = sa.update(concepts).filter_by(name=name).values(last_version=concepts.c.last_version + 1)
        number: int | None = connection.scalar(advance.returning(concepts.c.last_version))
        if number is None:
            number = 1
            connection.execute(sa.insert(concepts).values(name=name, last_version=number))
        insert = sa.insert(versions).values(
            name=name,
            number=number,
            model=self._model,
            fingerprint=self._fingerprint,
            digest=digest,
            activate_when_ready=activate,
            positives=0,
            negatives=0,
            model_written=0,
            warnings=warnings,
            created_at=datetime.now(UTC),
        )
        version_id = connection.execute(insert.returning(versions.c.id)).scalar_one()
        add_sentences(connection, version_id, content)
        job = sa.insert(jobs).values(version_id=version_id, status="queued", progress=0, attempt=0, crashes=0)
        connection.execute(job)
        return number


def add_sentences(connection: sa.Connection, version_id: int, content: Sequence[Sentence]) -> None:
    """Append to a version's sentences, and keep its counts true."""
    if not content:
        return
    held = sa.select(sa.func.count()).where(sentences.c.version_id == version_id)
    numbered = enumerate(content, start=connection.execute(held).scalar_one())
    rows = [{"version_id": version_id, "position": at, **vars(sentence)} for at, sentence in numbered]
    connection.execute(sa.insert(sentences), rows)
    used = held.where(sentences.c.used)
    connection.execute(
        sa.update(versions)
        .filter_by(id=version_id)
        .values(
            positives=used.where(sentences.c.positive).scalar_subquery(),
            negatives=used.where(~sentences.c.positive).scalar_subquery(),
            model_written=used.where(sentences.c.source.in_(MODEL_WRITTEN)).scalar_subquery(),
        )
    )


def make_active(connection: sa.Connection, version_id: int) -> None:
    latest = connection.scalar(sa.select(sa.func.max(versions.c.activation))) or 0
    connection.execute(sa.update(versions).filter_by(id=version_id).values(activation=latest + 1))
