"""Read a list a page at a time. It loads no torch, so the commands for keys start at once."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from trimtab.store.database import Database

T = TypeVar("T")


@dataclass(frozen=True)
class Paging:
    """Which part of a list to read. With no `limit`, it reaches to the end."""

    limit: int | None = None
    offset: int = 0


@dataclass(frozen=True)
class Page(Generic[T]):
    """Part of a list, with the length of the whole list."""

    items: list[T]
    total: int


def select_record(source: sa.FromClause, record: type[Any]) -> sa.Select[*tuple[Any, ...]]:
    """Select the columns whose keys are a dataclass's fields, under those keys."""
    return sa.select(*(source.c[field.name].label(field.name) for field in fields(record)))


def read_page(
    database: Database, query: sa.Select[*tuple[Any, ...]], paging: Paging, record: Callable[..., T]
) -> Page[T]:
    """Run a query for one page and for its total, and call `record` with each row's columns as keywords."""
    with database.read() as connection:
        total = connection.execute(sa.select(sa.func.count()).select_from(query.subquery())).scalar_one()
        rows = connection.execute(query.limit(paging.limit).offset(paging.offset)).mappings()
        return Page([record(**row) for row in rows], total)
