"""Write, list and delete moderators' marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from trimtab.decisions.decision import Decision, Mark
from trimtab.store.database import Database
from trimtab.store.paging import Page, Paging, read_page
from trimtab.store.tables import marks


@dataclass(frozen=True)
class MarkStore:
    """Reads and writes marks, which stay until they are deleted."""

    database: Database

    def put(self, decision: Decision, concept: str, positive: bool) -> None:
        mark = Mark(decision.id, concept, decision.text, positive, datetime.now(UTC), False, decision.user)
        with self.database.write() as connection:
            connection.execute(sa.delete(marks).filter_by(decision_id=decision.id, concept=concept))
            connection.execute(sa.insert(marks).values(vars(mark)))

    def delete(self, decision_id: str, concept: str) -> bool:
        """Return whether there was such a mark."""
        delete = sa.delete(marks).filter_by(decision_id=decision_id, concept=concept)
        with self.database.write() as connection:
            return bool(connection.execute(delete).rowcount)

    def newest(self, concept: str | None, paging: Paging) -> Page[Mark]:
        query = sa.select(marks).order_by(marks.c.marked_at.desc(), *marks.primary_key)
        return read_page(self.database, query.filter_by(concept=concept) if concept else query, paging, Mark)


def overrule(connection: sa.Connection, overruled: Sequence[Mark]) -> None:
    """Note that an upload has given these marks' texts the other label, unless they are marked anew."""
    for one in overruled:
        same = {"decision_id": one.decision_id, "concept": one.concept, "marked_at": one.marked_at}
        connection.execute(sa.update(marks).filter_by(**same).values(overruled=True))
