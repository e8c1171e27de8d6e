"""What differs between SQLite and PostgreSQL. On both, writers take turns and a reader sees one snapshot."""

import selectors
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, DisconnectionError

WRITER_WAIT_SECONDS = 30
_SILENCE_SECONDS = 2
_ROWS_AT_ONCE = 20_000
_LOCK = int.from_bytes(b"trim")

# Waits for the advisory lock that writers share. A waiter terminates a holder that has been silent for 15 s,
# because it is paused or its host has vanished. PostgreSQL's own time-out for idle transactions would miss
# one that stopped in the middle of a batch of rows.
_TAKE_TURN = f"""
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '1s';
DO $$ BEGIN
  FOR waited IN 1..{WRITER_WAIT_SECONDS} LOOP
    BEGIN
      PERFORM pg_advisory_xact_lock({_LOCK});
      RETURN;
    EXCEPTION WHEN lock_not_available THEN
      IF waited = {WRITER_WAIT_SECONDS} THEN RAISE; END IF;
      PERFORM pg_stat_clear_snapshot();
      PERFORM pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
      WHERE locktype = 'advisory' AND objid = {_LOCK} AND granted AND datname = current_database()
        AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '15s';
    END;
  END LOOP;
END $$;
SET LOCAL lock_timeout = '{WRITER_WAIT_SECONDS}s'
"""


@dataclass(frozen=True)
class Dialect:
    """How to connect to one kind of database, and its SQL for beginning a transaction and for the time."""

    create_engine: Callable[[sa.URL], sa.Engine]
    begin_read: str
    begin_write: str
    now: str
    """Seconds since 1970 by the database's clock, so that the hosts' clocks need not agree."""


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    if url.database in (None, "", ":memory:"):
        raise ValueError("threads cannot share SQLite in memory; name a file")
    engine = sa.create_engine(url, hide_parameters=True)
    sa.event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # the driver would begin no transaction for reads or schema changes
    waiting = f"busy_timeout = {1000 * WRITER_WAIT_SECONDS}"
    for pragma in (waiting, "journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    defaults = {
        "application_name": "trimtab",
        "connect_timeout": _SILENCE_SECONDS,
        "keepalives_idle": 2,  # with the next two, a host that vanishes ends a query under way
        "keepalives_interval": 1,
        "tcp_user_timeout": 10_000,
    }
    hosts = [url.host or "", *url.normalized_query.get("host", ())]
    if sum(map(bool, hosts)) > 1 or "," in "".join(hosts):
        defaults["target_session_attrs"] = "read-write"  # or it takes the first that answers, a standby too
    options = {name: value for name, value in defaults.items() if name not in url.query}
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg"),
        # Under PgBouncer's transaction mode, a prepared statement would be left on another connection.
        connect_args=options | {"prepare_threshold": None},
        hide_parameters=True,
        pool_timeout=5,
    )
    sa.event.listen(engine, "checkout", _ping)
    return engine


def _ping(connection: psycopg.Connection[Any], *_: object) -> None:
    """Check a pooled connection before it is used, with a time-out.

    SQLAlchemy's own `pool_pre_ping` would wait for ever for a server that is frozen.
    """
    with selectors.DefaultSelector() as selector:
        try:
            connection.pgconn.send_query(b"")
            selector.register(connection.fileno(), selectors.EVENT_READ)
            if selector.select(_SILENCE_SECONDS):
                results = list(iter(connection.pgconn.get_result, None))
                if [result.status for result in results] == [psycopg.pq.ExecStatus.EMPTY_QUERY]:
                    return
        except psycopg.OperationalError as error:
            raise DisconnectionError from error
    raise DisconnectionError


def insert_many(connection: sa.Connection, table: sa.Table, rows: Iterator[tuple[object, ...]]) -> None:
    """Insert rows in bulk, each a tuple of plain values in the order of the table's columns.

    It goes straight to the driver, because millions of rows may have to go in while other writers wait.
    """
    target = f"{table.name} ({', '.join(table.c.keys())})"
    driver = connection.connection.driver_connection
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        if isinstance(driver, psycopg.Connection):
            with (
                _as_sqlalchemy_would(),
                driver.cursor() as cursor,
                cursor.copy(f"COPY {target} FROM STDIN") as copy,
            ):
                for row in some:
                    copy.write_row(row)
        else:
            connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({', '.join('?' * len(table.c))})", some)


@contextmanager
def _as_sqlalchemy_would() -> Iterator[None]:
    """Wrap psycopg's errors in SQLAlchemy's, so that `Database` handles them like any query's."""
    try:
        yield
    except psycopg.Error as error:
        raise DBAPIError.instance(None, None, error, psycopg.Error) from error


_SQLITE = Dialect(
    _sqlite_engine,
    begin_read="BEGIN",
    begin_write="BEGIN IMMEDIATE",  # after a read, SQLite would fail at once rather than wait for the lock
    now="((julianday('now') - 2440587.5) * 86400)",
)
_POSTGRESQL = Dialect(
    _postgresql_engine,
    begin_read="SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    begin_write=_TAKE_TURN,
    now="date_part('epoch', clock_timestamp())",
)
DIALECTS = {"sqlite": _SQLITE, "postgresql": _POSTGRESQL, "postgres": _POSTGRESQL}
