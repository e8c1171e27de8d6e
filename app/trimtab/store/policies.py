"""Write, read and delete policies. What a policy or a pinned key still names cannot be deleted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

import sqlalchemy as sa

from trimtab.errors import ConceptInUse, ConceptNotFound, PolicyInUse
from trimtab.guards.specs import GuardSpec
from trimtab.policy import Policy
from trimtab.references import Reference
from trimtab.store.database import Database
from trimtab.store.paging import Page, Paging, read_page
from trimtab.store.records import POLICY, NamedPolicy
from trimtab.store.tables import PRECEDENCE, api_keys, policies, versions


@dataclass(frozen=True)
class PolicyStore:
    """Reads and writes the stored policies."""

    database: Database

    def put(self, name: str, policy: Policy) -> None:
        """Create or replace a policy, after checking in the same transaction that its concepts exist."""
        with self.database.write() as connection:
            for used in set(policy.concepts):
                meant = versions.c.activation.is_not(None) | versions.c.activate_when_ready
                which = versions.c.number == used.number if used.number else meant
                if not connection.scalar(sa.select(versions.c.id).where(versions.c.name == used.name, which)):
                    raise ConceptNotFound(f"{used} has just been deleted.")
            _write(connection, name, policy)

    def add_starter_guards(self, name: str, guards: Sequence[GuardSpec], is_new: bool) -> None:
        """Add guards to a policy that came with the server, unless its owner has written or deleted it."""
        with self.database.write() as connection:
            if not (row := connection.execute(sa.select(policies).filter_by(name=name)).first()):
                if is_new:
                    new = {
                        "policy": POLICY.dump_python(Policy(guards=tuple(guards))),
                        "created_at": datetime.now(UTC),
                    }
                    connection.execute(sa.insert(policies).values(name=name, starter=True, **new))
            elif row.starter:
                had = {one.concept.name: one for one in (*guards, *POLICY.validate_python(row.policy).guards)}
                whole = POLICY.dump_python(Policy(guards=tuple(had.values())))
                connection.execute(sa.update(policies).filter_by(name=name).values(policy=whole))

    @cached_property
    def find(self) -> Callable[[str], NamedPolicy | None]:
        return self.database.remembering(self._find)

    def _find(self, name: str) -> NamedPolicy | None:
        with self.database.read() as connection:
            row = connection.execute(sa.select(policies).filter_by(name=name)).first()
        return None if row is None else _named(**row._asdict())

    def all(self, paging: Paging) -> Page[NamedPolicy]:
        return read_page(self.database, sa.select(policies).order_by(policies.c.name), paging, _named)

    def delete(self, name: str) -> None:
        """Delete a policy, unless a key that has not been revoked is pinned to it."""
        pinned = sa.select(api_keys.c.name).filter_by(policy=name, revoked_at=None).order_by(api_keys.c.name)
        with self.database.write() as connection:
            if keys := list(connection.scalars(pinned)):
                raise PolicyInUse(
                    f"Keys are pinned to the policy {name}: {', '.join(keys)}. Revoke them first.", keys=keys
                )
            connection.execute(sa.delete(policies).filter_by(name=name))


def is_policy(connection: sa.Connection, name: str) -> bool:
    return connection.scalar(sa.select(policies.c.name).filter_by(name=name)) is not None


def add_guards(connection: sa.Connection, name: str, concepts: Sequence[str]) -> None:
    """Give a policy a guard for each of these concepts that it has none for. It is made if it is missing."""
    row = connection.execute(sa.select(policies).filter_by(name=name)).first()
    if concepts:
        _write(connection, name, with_guards(_named(**row._asdict()) if row else None, concepts))


def with_guards(stored: NamedPolicy | None, concepts: Sequence[str]) -> Policy:
    """A policy with guards for more concepts."""
    policy = stored.policy if stored else Policy()
    guarded = {guard.concept.name for guard in policy.guards}
    new = (GuardSpec(Reference(one), None) for one in concepts if one not in guarded)
    return replace(policy, guards=(*policy.guards, *new))


def check_unused(connection: sa.Connection, name: str, number: int | None) -> None:
    """Raise `ConceptInUse` if a policy needs this version, or with no `number` any version of the concept.

    Call it in the transaction that deletes the version. A starter policy never stands in the way unless a key
    is pinned to it, since no user asked for it: it loses its guard when the concept's last version goes.
    """
    place = sa.func.row_number().over(
        partition_by=versions.c.fingerprint,
        order_by=PRECEDENCE,
    )
    places = dict(
        connection.execute(sa.select(versions.c.number, place).where(versions.c.name == name)).all()
    )
    stored = _all(connection)
    pinned = set(connection.scalars(sa.select(api_keys.c.policy).filter_by(revoked_at=None)))
    yielding = [one for one in stored if one.starter and one.name not in pinned]
    for one in yielding if number is None or places.keys() == {number} else ():
        _drop_guard(connection, one, name)
    users = [
        one.name
        for one in stored
        if one not in yielding
        and any(
            number is None or used.number == number or (used.number is None and places.get(number) == 1)
            for used in one.policy.concepts
            if used.name == name
        )
    ]
    if users:
        what = Reference(name, number)
        raise ConceptInUse(
            f"{what} is used by {'the policy' if len(users) == 1 else 'the policies'} {', '.join(users)}. "
            f"Take it out of {'that' if len(users) == 1 else 'those'} first.",
            policies=users,
        )


def check_not_steering(connection: sa.Connection, name: str) -> None:
    """Raise `ConceptInUse` if a policy steers by a bare name that is about to mean a detector only."""
    if users := [one.name for one in _all(connection) if Reference(name, None) in one.policy.steered]:
        raise ConceptInUse(
            f"A version of {name} without steering cannot become active, because these policies steer "
            f"with it: {', '.join(users)}. Leave steering on, or set activate to false.",
            policies=users,
        )


def _write(connection: sa.Connection, name: str, policy: Policy) -> None:
    stored = POLICY.dump_python(policy)
    replacing = sa.update(policies).filter_by(name=name).values(policy=stored, starter=False)
    if not connection.execute(replacing).rowcount:
        connection.execute(sa.insert(policies).values(name=name, policy=stored, created_at=datetime.now(UTC)))


def _drop_guard(connection: sa.Connection, stored: NamedPolicy, concept: str) -> None:
    left = Policy(guards=tuple(guard for guard in stored.policy.guards if guard.concept.name != concept))
    change = (
        sa.update(policies).values(policy=POLICY.dump_python(left)) if left.guards else sa.delete(policies)
    )
    connection.execute(change.filter_by(name=stored.name))


def _all(connection: sa.Connection) -> list[NamedPolicy]:
    rows = connection.execute(sa.select(policies).order_by(policies.c.name))
    return [_named(**row._asdict()) for row in rows]


def _named(name: str, policy: object, created_at: datetime, starter: bool) -> NamedPolicy:
    return NamedPolicy(name, POLICY.validate_python(policy), created_at, starter)
