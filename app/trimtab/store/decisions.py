"""Write, list and delete decisions. One that has expired is never read, even before it is purged."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime

import sqlalchemy as sa

from trimtab.decisions.decision import Count, Decision, GuardScore, Outcome
from trimtab.detection.findings import Span
from trimtab.guards.specs import Role
from trimtab.store.database import Database
from trimtab.store.paging import Page, Paging
from trimtab.store.tables import decisions, guard_scores, marks

_AT_ONCE = 2000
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
    action: Outcome | None = None
    request: str | None = None
    user: str | None = None
    role: Role | None = None
    position: int | None = None
    shadow: bool | None = None

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        own = guard_scores.alias()
        its = sa.exists().where(own.c.decision_id == decisions.c.id)
        equal = {
            name: getattr(self, name) for name in ("policy", "request", "user", "role", "position", "shadow")
        }
        found = [
            _unexpired(),
            *(decisions.c[name] == value for name, value in equal.items() if value is not None),
        ]
        if self.concept is not None:
            found.append(its := its.where(own.c.concept == self.concept))
        flagged = (
            decisions.c.action != "passed" if self.concept is None else its.where(own.c.action != "passed")
        )
        if self.flagged is not None:
            found.append(flagged if self.flagged else ~flagged)
        if self.action is not None:
            found.append(~flagged if self.action == "passed" else its.where(own.c.action == self.action))
        if self.near_threshold is not None:
            found.append(its.where(sa.func.abs(own.c.score - own.c.threshold) <= self.near_threshold))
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
        with self.database.write(stamped=False) as connection:
            connection.execute(sa.insert(decisions), rows)
            if parts:
                connection.execute(sa.insert(guard_scores), parts)

    def find(self, decision_id: str) -> Decision | None:
        return next(iter(self._read([decisions.c.id == decision_id, _unexpired()], Paging())), None)

    def newest(self, which: DecisionFilter, paging: Paging) -> Page[Decision]:
        with self.database.read() as connection:
            total = connection.execute(
                sa.select(sa.func.count(decisions.c.id)).where(*which.conditions())
            ).scalar_one()
        return Page(self._read(which.conditions(), paging), total)

    def in_parts(self, which: DecisionFilter, paging: Paging) -> Iterator[list[Decision]]:
        """The same, some at a time. Decisions that are made meanwhile move none of them."""
        after, offset, left = list[sa.ColumnElement[bool]](), paging.offset, paging.limit or sys.maxsize
        while left and (
            part := self._read([*which.conditions(), *after], Paging(min(left, _AT_ONCE), offset))
        ):
            yield part
            made, last = decisions.c.created_at, part[-1]
            after = [made <= last.created_at, (made < last.created_at) | (decisions.c.id > last.id)]
            offset, left = 0, left - len(part)

    def counts(self, which: DecisionFilter, by_concept: bool) -> list[Count]:
        """By day in UTC, and by action."""
        with self.database.read() as connection:
            made: sa.ColumnElement[datetime] = decisions.c.created_at
            if connection.dialect.name == "postgresql":
                made = sa.func.timezone(sa.literal_column("'UTC'"), made)
            day, source = (
                sa.func.date(made, type_=sa.Date).label("day"),
                guard_scores if by_concept else decisions,
            )
            keys = [day, *[guard_scores.c.concept] * by_concept, source.c.action, decisions.c.shadow]
            query = sa.select(*keys, sa.func.count(decisions.c.id.distinct()).label("count"))
            if by_concept:
                query = query.select_from(decisions.join(guard_scores))
                query = query.where(guard_scores.c.concept == which.concept) if which.concept else query
            rows = connection.execute(query.where(*which.conditions()).group_by(*keys).order_by(*keys))
            return [Count(**row) for row in rows.mappings()]

    def erase(self, user: str) -> int:
        """Delete a user's decisions and all marks on them, and return how many decisions there were."""
        with self.database.write(stamped=False) as connection:
            connection.execute(sa.delete(marks).filter_by(user=user))
            return connection.execute(sa.delete(decisions).filter_by(user=user)).rowcount

    def delete(self, decision_id: str) -> bool:
        """Delete a decision and its marks, and return whether there was either."""
        with self.database.write(stamped=False) as connection:
            found = connection.execute(sa.delete(marks).filter_by(decision_id=decision_id)).rowcount
            unexpired = sa.delete(decisions).filter_by(id=decision_id).where(_unexpired())
            return bool(found + connection.execute(unexpired).rowcount)

    def purge(self) -> bool:
        """Delete some decisions that have expired, and return whether there were any."""
        with self.database.read() as connection:
            ids = connection.scalars(sa.select(decisions.c.id).where(~_unexpired()).limit(_AT_ONCE)).all()
        if ids:
            with self.database.write(stamped=False) as connection:
                connection.execute(sa.delete(decisions).where(decisions.c.id.in_(ids)))
        return bool(ids)

    def _read(self, conditions: Sequence[sa.ColumnElement[bool]], paging: Paging) -> list[Decision]:
        window = (
            sa.select(decisions).where(*conditions).order_by(decisions.c.created_at.desc(), decisions.c.id)
        )
        own = defaultdict(list)
        with self.database.read() as connection:
            rows = connection.execute(window.limit(paging.limit).offset(paging.offset)).mappings().all()
            theirs = sa.select(guard_scores, marks.c.positive.label("mark")).outerjoin(marks, _ITS_MARK)
            theirs = theirs.where(guard_scores.c.decision_id.in_([row["id"] for row in rows]))
            for row in connection.execute(theirs.order_by(guard_scores.c.position)).mappings():
                values = {field.name: row[field.name] for field in fields(GuardScore)}
                values["spans"] = [Span(**span) for span in row["spans"]]
                own[row["decision_id"]].append(GuardScore(**values))
        return [Decision(**row, guard_scores=own[row["id"]]) for row in rows]


def _unexpired() -> sa.ColumnElement[bool]:
    return decisions.c.expires_at > datetime.now(UTC)
