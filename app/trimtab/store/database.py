"""Connections, transactions and migrations."""

import logging
import math
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import exc

from trimtab.errors import DatabaseUnavailable, StartupError
from trimtab.store.breaker import Breaker
from trimtab.store.dialects import DIALECTS, WRITER_WAIT_SECONDS
from trimtab.store.tables import stamps

log = logging.getLogger(__name__)
_QUIET_SECONDS = 10
_REMEMBERED = 512

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

BUSY = "The database is busy. Try again shortly."
SILENT = "The database does not answer. Try again shortly."
READ_ONLY = "The database is read-only, so nothing can be stored. What is stored can still be used."
FULL = "The database's disk is full, so nothing can be stored. Free some space."
_DISK = "The database's disk cannot be written or read. It may be full, or past a quota."
_DAMAGED = "The database is damaged. Restore a backup."
_CANNOT_OPEN = "The database's file cannot be opened. Check that its folder exists and can be written."

_BY_SQLSTATE = {"25006": READ_ONLY, "53100": FULL, "55P03": BUSY, "58030": _DISK, "XX001": _DAMAGED}
_BY_SQLITE_CODE = {
    sqlite3.SQLITE_BUSY: BUSY,
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_FULL: FULL,
    sqlite3.SQLITE_IOERR: _DISK,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CANTOPEN: _CANNOT_OPEN,
}


def explain(error: exc.DBAPIError) -> str | None:
    """Say what is wrong with the database, in words for a user. Return None if the fault is Trimtab's own."""
    primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    known = _BY_SQLSTATE.get(getattr(error.orig, "sqlstate", None) or "") or _BY_SQLITE_CODE.get(primary_code)
    return known or (
        SILENT if isinstance(error, exc.OperationalError) or error.connection_invalidated else None
    )


class Database:
    """A pool of connections to SQLite or PostgreSQL. The database's failures become `DatabaseUnavailable`."""

    def __init__(self, url: sa.URL) -> None:
        if url.get_backend_name() not in DIALECTS:
            raise ValueError("it must begin with postgresql:// or sqlite:///")
        self._dialect = DIALECTS[url.get_backend_name()]
        self._engine = self._dialect.create_engine(url)
        self._breaker = Breaker("The database")
        self._writing = threading.Lock()
        self._refused_at = -math.inf
        self._why_down = SILENT
        self.is_file = self._engine.name == "sqlite"
        self.now = sa.literal_column(self._dialect.now, sa.Double)

    def read(self) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction that reads one consistent snapshot, and waits for no writer."""
        return self._transaction(self._dialect.begin_read)

    @contextmanager
    def write(self, stamped: bool = True) -> Iterator[sa.Connection]:
        """Begin a transaction that writes.

        No other such transaction runs meanwhile, in any process, so what it has read stays true until it
        ends. It must be `stamped` if it may change a version or a policy, as `remembering` relies on that.
        """
        # Writers queue here before they take a connection, so that the pool is left to readers.
        if not self._writing.acquire(timeout=WRITER_WAIT_SECONDS):
            raise DatabaseUnavailable(BUSY)
        try:
            with self._transaction(self._dialect.begin_write) as connection:
                yield connection
                if stamped:
                    connection.execute(sa.update(stamps).values(stamp=secrets.token_hex(8)))
        finally:
            self._writing.release()

    def remembering(self, read: Callable[[Key], T]) -> Callable[[Key], T]:
        """Make a function of the stored versions and policies run only once, until any process changes those.

        Each call still asks the database, but only for the stamp of its last change.
        """
        known = lru_cache(_REMEMBERED)(lambda _, key: read(key))

        def current(key: Key) -> T:
            with self._connection() as connection:
                stamp = connection.exec_driver_sql("SELECT stamp FROM stamps").scalar()
            return known(stamp, key)

        return current

    def touch(self, statement: sa.Update) -> int:
        """Run one update outside the writers' queue, and return the number of rows changed.

        It commits at once, so it holds no lock afterwards.
        """
        with self._connection() as connection:
            return connection.execution_options(isolation_level="AUTOCOMMIT").execute(statement).rowcount

    def failed_within(self, seconds: float) -> bool:
        """Return whether the database was down, read-only or full at some time in the last `seconds`.

        No worker could have renewed its lease then.
        """
        return self._breaker.failed_within(seconds) or time.monotonic() - self._refused_at < seconds

    def check(self) -> None:
        """Raise `DatabaseUnavailable` unless the database answers a query."""
        with self.read() as connection:
            connection.execute(sa.text("SELECT version_num FROM alembic_version"))

    def migrate(self, revision: str = "head") -> None:
        config = Config()
        config.set_main_option("script_location", "trimtab_migrations:")
        with self.write(stamped=False) as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, revision)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        with self._connection() as connection, connection.begin():
            connection.exec_driver_sql(begin)
            yield connection

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        if not self._breaker.allows():
            raise DatabaseUnavailable(self._why_down)
        try:
            connection = self._engine.connect()
        except exc.TimeoutError as error:
            raise DatabaseUnavailable(BUSY) from error
        except (exc.DBAPIError, exc.InvalidRequestError) as error:  # the latter if pings keep failing
            self._breaker.failed(_cause(error))
            self._why_down = (isinstance(error, exc.DBAPIError) and explain(error)) or SILENT
            raise DatabaseUnavailable(self._why_down) from error
        self._breaker.worked()
        with connection:
            try:
                yield connection
            except exc.DBAPIError as error:
                if not (why := explain(error)):
                    raise
                self._note_failure(why, error)
                # Reconnect: an open connection would stay with a standby, or keep a file's read-only mode.
                if why == READ_ONLY:
                    connection.invalidate()
                    self._engine.dispose()
                raise DatabaseUnavailable(why) from error

    def _note_failure(self, why: str, error: exc.DBAPIError) -> None:
        """Log a failed query.

        A read-only or full database fails every poll for jobs, so only the first of such a run is logged.
        """
        if why not in (READ_ONLY, FULL) or time.monotonic() - self._refused_at > _QUIET_SECONDS:
            log.warning("A query failed: %s", _cause(error))
        if why in (READ_ONLY, FULL):
            self._refused_at = time.monotonic()


def _cause(error: BaseException) -> str:
    """Return the first line of the driver's message. Later lines may quote a row."""
    while error.__cause__:
        error = error.__cause__
    return str(error).partition("\n")[0]


def open_database(url: str | None, data_dir: Path) -> Database:
    """Open the database at `url`, or else SQLite in `data_dir`, and bring its schema up to date."""
    if not url:
        return open_file(data_dir.expanduser() / "trimtab.db")
    with _opening("TRIMTAB_DATABASE_URL"):  # the URL itself may hold a password
        return _migrated(_parse(url))


def open_file(file: Path) -> Database:
    """Open or create a SQLite database, and bring its schema up to date."""
    with _opening(str(file)):
        file.parent.mkdir(parents=True, exist_ok=True)
        return _migrated(sa.URL.create("sqlite", database=str(file)))


def _migrated(url: sa.URL) -> Database:
    with closing(Database(url)) as database:  # it connects again when it is used
        database.migrate()
    return database


@contextmanager
def _opening(place: str) -> Iterator[None]:
    """Turn a failure to open the database at `place` into a `StartupError`."""
    try:
        yield
    except CommandError as error:
        raise StartupError(f"The database at {place} was written by a newer Trimtab: {error}") from error
    except (OSError, ImportError, ValueError, exc.SQLAlchemyError, DatabaseUnavailable) as error:
        raise StartupError(f"Cannot open the database at {place}: {_cause(error)}") from error


def _parse(url: str) -> sa.URL:
    """Parse a database's URL, and refuse a malformed one without quoting any of it.

    With an unescaped `@`, part of the password would be read as the host or the port, and be shown in an
    error.
    """
    with suppress(ValueError, exc.ArgumentError):
        address = sa.make_url(url)
        if address.get_backend_name() == "sqlite" or url.count("@") <= 1 + (address.username or "").count(
            "@"
        ):
            return address
    raise ValueError("it is not a URL. In a password, write @ as %40 and / as %2F")
