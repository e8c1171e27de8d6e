"""API keys. Only a hash is stored; a key is 256 random bits, so a slow hash would add nothing."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TypeAlias

import sqlalchemy as sa

from trimtab.errors import InvalidRequest, PolicyNotFound
from trimtab.store.database import Database
from trimtab.store.paging import Page, Paging, read_page
from trimtab.store.tables import api_keys, policies

Scope: TypeAlias = Literal["use", "manage"]


@dataclass(frozen=True)
class Key:
    """An API key as it is stored: the hash of its secret, and what it may do."""

    digest: str
    name: str
    scope: Scope
    created_at: datetime
    revoked_at: datetime | None
    policy: str | None
    """The policy that the key is pinned to."""


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


@dataclass(frozen=True)
class KeyStore:
    """Creates, lists and revokes API keys."""

    database: Database

    def create(self, name: str, scope: Scope, policy: str | None = None) -> str:
        """Create a key and return its secret, which is not stored and cannot be shown again."""
        _check_name(name)
        secret = f"trimtab_{secrets.token_hex(32)}"
        row = {"digest": digest_of(secret), "name": name, "scope": scope, "created_at": datetime.now(UTC)}
        with self.database.write() as connection:
            if connection.execute(sa.select(api_keys).filter_by(name=name, revoked_at=None)).first():
                raise InvalidRequest(f"There is a key named {name!r}. Revoke it, or choose another name.")
            if policy is not None and policy not in connection.scalars(sa.select(policies.c.name)).all():
                raise PolicyNotFound(
                    f"There is no policy {policy!r}. Make it first, with PUT /policies/NAME."
                )
            connection.execute(sa.insert(api_keys).values(row | {"policy": policy}))
        return secret

    def all(self) -> list[Key]:
        """List every key, oldest first, including the revoked ones."""
        with self.database.read() as connection:
            rows = connection.execute(sa.select(api_keys).order_by(api_keys.c.created_at)).mappings()
            return [Key(**row) for row in rows]

    def in_use(self, paging: Paging) -> Page[Key]:
        live = sa.select(api_keys).filter_by(revoked_at=None).order_by(api_keys.c.name)
        return read_page(self.database, live, paging, Key)

    def revoke(self, name: str) -> None:
        _check_name(name)
        live = sa.update(api_keys).filter_by(name=name, revoked_at=None)
        with self.database.write() as connection:
            if not connection.execute(live.values(revoked_at=datetime.now(UTC))).rowcount:
                raise InvalidRequest(f"No key in use is named {name!r}. `trimtab keys list` shows them.")


def _check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise InvalidRequest(
            "A key's name is up to 64 letters, digits, and the marks _ . @ - after the first."
        )
