"""Store piles of unlabelled texts with their readings, and the questions that versions ask of them."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import sqlalchemy as sa
from pydantic import TypeAdapter

from trimtab.detection.kinds.learned.readings import Readings, digest
from trimtab.errors import VersionGone
from trimtab.piles.questions import Questions
from trimtab.store.database import Database
from trimtab.store.dialects import insert_many
from trimtab.store.records import Version
from trimtab.store.summaries import amend
from trimtab.store.tables import lot_parts, lot_readings, lots, piles, questions, readings, versions
from trimtab.store.tensors import decode

PART_SIZE = 8  # texts. A round fetches hundreds from all over a pile, so parts are small.
_AT_ONCE = 250  # parts
_QUESTIONS = TypeAdapter(Questions)

Counted: TypeAlias = Sequence[tuple[str, int]]
"""Distinct texts, each with how often it occurs."""


class PartKey(NamedTuple):
    lot: str
    position: int


@dataclass(frozen=True)
class Lot:
    """Texts that are added to a pile together. They are in the order of their digests."""

    digest: str
    texts: Counted

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        counted, hashed = sorted(Counter(texts).items(), key=lambda one: digest(one[0])), hashlib.sha256()
        for text, copies in counted:
            hashed.update(digest(text) + copies.to_bytes(8))
        return cls(hashed.hexdigest(), counted)


@dataclass(frozen=True)
class Pile:
    """The lots that a new version is to have."""

    stored: Mapping[str, int]
    """The size of each that another version has, by its digest."""
    new: Lot | None = None

    @property
    def sizes(self) -> dict[str, int]:
        return {**self.stored, **({self.new.digest: len(self.new.texts)} if self.new else {})}

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


@dataclass(frozen=True)
class PileStore:
    """Reads piles for a process with this reader."""

    database: Database
    reader_fingerprint: str

    def pile(self, version_id: int) -> Pile:
        with self.database.read() as connection:
            return pile_of(connection, version_id)

    def is_read(self, pile: Pile) -> bool:
        with self.database.read() as connection:
            return is_read(connection, pile, self.reader_fingerprint)

    def texts(self, keys: Sequence[PartKey]) -> Iterator[tuple[PartKey, Counted]]:
        """Yield parts in the order given, or raise `VersionGone` if their pile has been deleted."""
        for some in _in_turns(keys):
            with self.database.read() as connection:
                rows = connection.execute(sa.select(lot_parts).where(_among(lot_parts, some)))
                found = {PartKey(row.lot, row.position): row.texts for row in rows}
            if len(found) < len(some):
                raise VersionGone
            yield from ((key, found[key]) for key in some)

    def readings(self, keys: Sequence[PartKey]) -> Iterator[Readings | None]:
        """Yield each part's, or None if it has not been read or is damaged."""
        ours = sa.select(lot_readings).filter_by(reader_fingerprint=self.reader_fingerprint)
        for some in _in_turns(keys):
            with self.database.read() as connection:
                rows = connection.execute(ours.where(_among(lot_readings, some)))
                found = {PartKey(row.lot, row.position): decode(row) for row in rows}
            yield from (Readings(**its) if (its := found.get(key)) else None for key in some)

    def write_readings(
        self, connection: sa.Connection, blobs: Mapping[PartKey, Mapping[str, object]]
    ) -> None:
        """They replace any that are damaged, or that another job has stored meanwhile."""
        ours, names = {"reader_fingerprint": self.reader_fingerprint}, {key.lot for key in blobs}
        if len(connection.execute(sa.select(lots).where(lots.c.digest.in_(names))).all()) < len(names):
            raise VersionGone
        connection.execute(sa.delete(lot_readings).filter_by(**ours).where(_among(lot_readings, blobs)))
        connection.execute(
            sa.insert(lot_readings), [key._asdict() | ours | dict(blobs[key]) for key in blobs]
        )

    def questions(self, version: Version) -> Questions | None:
        """Its own, or else those of the newest version in its run of answers that has some."""
        query = sa.select(questions.c.questions).join(versions).filter_by(name=version.name)
        query = query.where(versions.c.number.between(version.answers_to or version.number, version.number))
        query = query.order_by(versions.c.number.desc()).limit(1)
        with self.database.read() as connection:
            found = connection.scalar(query)
        return None if found is None else _QUESTIONS.validate_python(found)

    def delete(self, name: str) -> bool:
        """Take the pile from all of a concept's versions, and return whether any had one."""
        with self.database.write() as connection:
            its = sa.select(versions.c.id).filter_by(name=name)
            had = set(
                connection.scalars(
                    sa.delete(piles).where(piles.c.version_id.in_(its)).returning(piles.c.version_id)
                )
            )
            connection.execute(sa.delete(questions).where(questions.c.version_id.in_(its)))
            connection.execute(
                sa.delete(readings).where(readings.c.version_id.in_(had))
            )  # a classifier's of it
            for version_id in had:
                amend(connection, version_id, unlabelled=0)
            delete_unused_lots(connection)
        return bool(had)


def part_keys(pile: Pile) -> list[PartKey]:
    return [
        PartKey(lot, at) for lot, size in sorted(pile.sizes.items()) for at in range(-(-size // PART_SIZE))
    ]


def pile_of(connection: sa.Connection, version_id: int) -> Pile:
    query = sa.select(lots).join(piles).where(piles.c.version_id == version_id)
    return Pile({row.digest: row.size for row in connection.execute(query)})


def add_pile(connection: sa.Connection, version_id: int, pile: Pile) -> None:
    """Raise `VersionGone` if a lot that it builds on has been deleted."""
    present = set(connection.scalars(sa.select(lots.c.digest).where(lots.c.digest.in_(pile.sizes))))
    if pile.stored.keys() - present:
        raise VersionGone
    if (new := pile.new) and new.digest not in present:
        connection.execute(sa.insert(lots).values(digest=new.digest, size=len(new.texts)))
        parts = (new.texts[start : start + PART_SIZE] for start in range(0, len(new.texts), PART_SIZE))
        insert_many(
            connection, lot_parts, ((new.digest, at, json.dumps(one)) for at, one in enumerate(parts))
        )
    connection.execute(sa.insert(piles), [{"version_id": version_id, "lot": lot} for lot in pile.sizes])


def is_read(connection: sa.Connection, pile: Pile, reader_fingerprint: str) -> bool:
    query = (
        sa.select(sa.func.count()).select_from(lot_readings).filter_by(reader_fingerprint=reader_fingerprint)
    )
    parts = sum(-(-size // PART_SIZE) for size in pile.sizes.values())
    return connection.scalar(query.where(lot_readings.c.lot.in_(pile.sizes))) == parts


def write_questions(connection: sa.Connection, version_id: int, asked: Questions) -> None:
    """Nothing is stored if the pile has been deleted meanwhile."""
    connection.execute(sa.delete(questions).filter_by(version_id=version_id))
    if pile_of(connection, version_id).size:
        listed = _QUESTIONS.dump_python(asked)
        connection.execute(sa.insert(questions).values(version_id=version_id, questions=listed))


def delete_unused_lots(connection: sa.Connection) -> None:
    connection.execute(sa.delete(lots).where(~sa.exists().where(piles.c.lot == lots.c.digest)))


def _in_turns(keys: Sequence[PartKey]) -> Iterator[Sequence[PartKey]]:
    return (keys[start : start + _AT_ONCE] for start in range(0, len(keys), _AT_ONCE))


def _among(table: sa.Table, keys: Collection[PartKey]) -> sa.ColumnElement[bool]:
    return sa.or_(
        *(
            (table.c.lot == lot) & table.c.position.in_([key.position for key in keys if key.lot == lot])
            for lot in {key.lot for key in keys}
        )
    )
