"""Write, list and delete decisions. One that has expired is never read, even before it is purged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime

import sqlalchemy as sa

from trimtab.decisions.decision import Decision, GuardScore
from trimtab.detection.findings import Span
from trimtab.store.database import Database
from trimtab.store.paging import Page, Paging
from trimtab.store.tables import decisions, guard_scores, marks

_PURGED_AT_ONCE = 2000
_ITS_MARK = (marks.c.decision_id == guard_scores.c.decision_id) & (marks.c.concept == guard_scores.c.concept)


@dataclass(frozen=True)
class DecisionFilter:
    """Which decisions to list. With a `concept`, the conditions on scores and marks are about it alone."""

    policy: str | None = None
    concept: str | None = None
    flagged: bool | None = None
    near_threshold: float | None = None
    marked: bool | None = None
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        its = sa.exists().where(guard_scores.c.decision_id == decisions.c.id)
        found: list[sa.ColumnElement[bool]] = []
        if self.policy is not None:
            found.append(decisions.c.policy == self.policy)
        if self.concept is not None:
            found.append(its := its.where(guard_scores.c.concept == self.concept))
        if self.flagged is not None:
            flagged = (
                decisions.c.action != "passed" if self.concept is None else its.where(guard_scores.c.flagged)
            )
            found.append(flagged if self.flagged else ~flagged)
        if self.near_threshold is not None:
            found.append(
                its.where(sa.func.abs(guard_scores.c.score - guard_scores.c.threshold) <= self.near_threshold)
            )
        if self.marked is not None:
            marked = sa.exists().where(marks.c.decision_id == decisions.c.id)
            marked = marked if self.concept is None else marked.where(marks.c.concept == self.concept)
            found.append(marked if self.marked else ~marked)
        if self.since:
            found.append(decisions.c.created_at >= self.since)
        if self.until:
            found.append(decisions.c.created_at < self.until)
        return found


@dataclass(frozen=True)
class DecisionStore:
    """Reads and writes the decisions that policies keep."""

    database: Database

    def add(self, made: Sequence[Decision]) -> None:
        rows = list(map(vars, made))
        parts = [
            vars(its) | {"decision_id": one.id, "position": at, "spans": list(map(vars, its.spans))}
            for one in made
            for at, its in enumerate(one.guard_scores)
        ]
        with self.database.write() as connection:
            connection.execute(sa.insert(decisions), rows)
            if parts:
                connection.execute(sa.insert(guard_scores), parts)

    def find(self, decision_id: str) -> Decision | None:
        return next(iter(self._page([decisions.c.id == decision_id], Paging()).items), None)

    def newest(self, which: DecisionFilter, paging: Paging) -> Page[Decision]:
        return self._page(which.conditions(), paging)

    def delete(self, decision_id: str) -> bool:
        """Delete a decision and its marks, and return whether there was either."""
        with self.database.write() as connection:
            found = connection.execute(sa.delete(marks).filter_by(decision_id=decision_id)).rowcount
            unexpired = sa.delete(decisions).filter_by(id=decision_id).where(_unexpired())
            return bool(found + connection.execute(unexpired).rowcount)

    def purge(self) -> bool:
        """Delete some decisions that have expired, and return whether there were any."""
        with self.database.read() as connection:
            ids = connection.scalars(
                sa.select(decisions.c.id).where(~_unexpired()).limit(_PURGED_AT_ONCE)
            ).all()
        if ids:
            with self.database.write() as connection:
                connection.execute(sa.delete(decisions).where(decisions.c.id.in_(ids)))
        return bool(ids)

    def _page(self, conditions: Sequence[sa.ColumnElement[bool]], paging: Paging) -> Page[Decision]:
        query = sa.select(decisions).where(_unexpired(), *conditions)
        window = query.order_by(decisions.c.created_at.desc(), decisions.c.id)
        own = defaultdict(list)
        with self.database.read() as connection:
            total = connection.execute(query.with_only_columns(sa.func.count(decisions.c.id))).scalar_one()
            rows = connection.execute(window.limit(paging.limit).offset(paging.offset)).mappings().all()
            theirs = sa.select(guard_scores, marks.c.positive.label("mark")).outerjoin(marks, _ITS_MARK)
            theirs = theirs.where(guard_scores.c.decision_id.in_([row["id"] for row in rows]))
            for row in connection.execute(theirs.order_by(guard_scores.c.position)).mappings():
                values = {field.name: row[field.name] for field in fields(GuardScore)}
                values["spans"] = [Span(**span) for span in row["spans"]]
                own[row["decision_id"]].append(GuardScore(**values))
        return Page([Decision(**row, guard_scores=own[row["id"]]) for row in rows], total)


def _unexpired() -> sa.ColumnElement[bool]:
    return decisions.c.expires_at > datetime.now(UTC)
