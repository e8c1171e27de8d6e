"""The versions that an unfinished scan or audit needs, which cannot be deleted meanwhile."""

from collections.abc import Iterator, Mapping

import sqlalchemy as sa

from trimtab.errors import ConceptInUse, VersionGone
from trimtab.references import Reference
from trimtab.store.tables import audits, jobs, scans, versions

_NAMING = {scans: ("concepts",), audits: ("contrast", "options", "interventions")}
"""The columns whose JSON names versions."""


def check_present(connection: sa.Connection, table: sa.Table, row: Mapping[str, object]) -> None:
    """Raise unless all versions that a new scan's or audit's JSON names still exist."""
    for used in set(_named([row[column] for column in _NAMING[table]])):
        if not connection.scalar(sa.select(versions.c.id).filter_by(name=used.name, number=used.number)):
            raise VersionGone


def check_not_needed(connection: sa.Connection, *which: sa.ColumnElement[bool]) -> None:
    """Raise `ConceptInUse` if a job needs one of these versions. Call it in the transaction that deletes."""
    rows = connection.execute(sa.select(*versions.c["name", "number"]).where(*which))
    going = {Reference(*row) for row in rows}
    for table, columns in _NAMING.items():
        kind = table.name.removesuffix("s")
        query = sa.select(*table.c["id", *columns]).join_from(table, jobs)
        for its_id, *stored in connection.execute(query.where(jobs.c.status.in_(("queued", "running")))):
            if needed := going.intersection(_named(stored)):
                raise ConceptInUse(
                    f"{min(map(str, needed))} is used by the {kind} {its_id}, which has not finished. "
                    "Wait for it, or delete it first."
                )


def _named(stored: object) -> Iterator[Reference]:
    """Yield each exact version in stored JSON, whether it is a detector, a reference or a side's concept."""
    match stored:
        case {"name": str(name), "version": int(number)} | {"name": str(name), "number": int(number)}:
            yield Reference(name, number)
        case {"concept": str(reference)}:
            yield Reference.parse(reference)
        case dict():
            yield from _named(list(stored.values()))
        case list() | tuple():
            yield from (found for item in stored for found in _named(item))
