"""Connections, transactions and migrations."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError

from trimtab.errors import DatabaseUnavailable, StartupError


class Database:
    def __init__(self, url: sa.URL) -> None:
        self._engine = sa.create_engine(url, hide_parameters=True)
        if self._engine.name == "sqlite":
            sa.event.listen(self._engine, "connect", _configure_sqlite)

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN")

    def write(self) -> AbstractContextManager[sa.Connection]:
        # A SQLite transaction that reads first cannot wait for the write lock later; it fails at once.
        return self._transaction("BEGIN IMMEDIATE")

    def check(self) -> None:
        with self.read() as connection:
            connection.execute(sa.text("SELECT version_num FROM alembic_version"))

    def migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "trimtab_migrations:")
        with self.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                if self._engine.name == "sqlite":
                    connection.exec_driver_sql(sqlite_begin)
                yield connection
        except OperationalError as error:
            raise DatabaseUnavailable(f"The database failed: {error.orig}.") from error


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # the driver would begin no transaction for reads or schema changes
    for pragma in ("busy_timeout = 30000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def open_database(url: str | None, data_dir: Path) -> Database:
    """The database at `url`, or else SQLite in `data_dir`, with its schema brought up to date."""
    file = data_dir.expanduser() / "trimtab.db"
    place = "TRIMTAB_DATABASE_URL" if url else file  # the URL itself may hold a password
    try:
        if not url:
            file.parent.mkdir(parents=True, exist_ok=True)
        address = sa.make_url(url) if url else sa.URL.create("sqlite", database=str(file))
        if address.get_backend_name() == "sqlite" and address.database in (None, "", ":memory:"):
            raise ValueError("threads cannot share SQLite in memory; name a file")
        database = Database(address)
        database.migrate()
    except CommandError as error:
        raise StartupError(f"The database at {place} was written by a newer Trimtab: {error}") from error
    except (OSError, ImportError, ValueError, SQLAlchemyError, DatabaseUnavailable) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise StartupError(f"Cannot open the database at {place}: {cause}") from error
    return database
