import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.driving import eventually
from tests.processes import TRIMTAB, run
from trimtab.errors import DatabaseUnavailable, StartupError
from trimtab.store import tables
from trimtab.store.database import Database, open_database
from trimtab.store.dialects import DIALECTS
from trimtab.store.redis import Redis


def test_the_migrations_build_the_schema_that_the_code_expects(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_database_from_a_newer_release_is_refused(database, database_url, tmp_path):
    with database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StartupError, match="newer Trimtab"):
        open_database(database_url, tmp_path)


def test_a_migration_that_fails_leaves_nothing_behind(tmp_path):
    with closing(sqlite3.connect(tmp_path / "trimtab.db")) as connection:
        connection.execute("CREATE TABLE jobs (theirs)")
        with pytest.raises(StartupError, match="jobs already exists"):
            open_database(None, tmp_path)
        assert connection.execute("SELECT name FROM sqlite_master").fetchall() == [("jobs",)]


@pytest.mark.parametrize(
    "url",
    [
        "sqlite://",
        "nonsense",
        "unknown://me:secret@localhost/db",
        "postgresql://me:a@secret@/db",
        "postgresql://me:a@secret?x@/db",
        "postgresql://me:a@b:secret@/db",
    ],
)
def test_an_unusable_url_is_refused_without_showing_it(url, tmp_path):
    with pytest.raises(StartupError, match="TRIMTAB_DATABASE_URL") as refusal:
        open_database(url, tmp_path)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["secret", "redis://:secret/a@localhost", "redis://:secret@localhost?colour=1"]
)
def test_so_is_one_for_redis(url):
    with pytest.raises(StartupError, match="TRIMTAB_REDIS_URL") as refusal:
        Redis(url)
    assert "secret" not in str(refusal.value)


def test_a_wrong_password_is_named_as_the_cause_and_not_shown(postgres, tmp_path):
    with pytest.raises(StartupError, match="password authentication failed") as refusal:
        open_database(postgres.new_database().replace(postgres.password, "secret"), tmp_path)
    assert "secret" not in str(refusal.value)


def test_a_reader_sees_one_moment(database):
    count = sa.select(sa.func.count()).select_from(tables.concepts)
    with database.read() as reader:
        assert reader.scalar(count) == 0
        with database.write() as writer:
            writer.execute(sa.insert(tables.concepts).values(name="a", last_version=1))
        assert reader.scalar(count) == 0


def test_a_failed_write_leaves_nothing_even_on_a_connection_that_has_touched(database):
    database.touch(sa.update(tables.concepts).values(last_version=2))
    with suppress(ZeroDivisionError), database.write() as connection:
        connection.execute(sa.insert(tables.concepts).values(name="a", last_version=1))
        raise ZeroDivisionError
    with database.read() as connection:
        assert connection.execute(sa.select(tables.concepts)).all() == []


def answers(database):
    with suppress(DatabaseUnavailable):
        database.check()
        return True


@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_postgresql_is_unavailable_while_it_is_away_and_no_longer(postgres, tmp_path, fault):
    with closing(open_database(postgres.new_database(), tmp_path)) as database:
        with getattr(postgres, fault)():
            with pytest.raises(DatabaseUnavailable) as first:
                database.check()
            with pytest.raises(DatabaseUnavailable) as second:
                database.check()
        assert str(postgres.port) not in str(first.value)
        assert (bool(first.value.__cause__), bool(second.value.__cause__)) == (True, False)  # not even tried
        eventually(lambda: answers(database))


def test_a_restart_between_two_queries_goes_unnoticed(postgres, tmp_path):
    with closing(open_database(postgres.new_database(), tmp_path)) as database:
        postgres.stop()
        postgres.start()
        assert answers(database)


def test_a_writer_that_stops_in_a_batch_of_rows_loses_its_turn_and_its_changes(
    postgres, tmp_path, monkeypatch
):
    dialect, url = DIALECTS["postgresql"], postgres.new_database()
    monkeypatch.setitem(
        DIALECTS, "postgresql", replace(dialect, begin_write=dialect.begin_write.replace("15s", "1s"))
    )
    with closing(open_database(url, tmp_path)) as paused, closing(open_database(url, tmp_path)) as other:

        def rows():
            yield from ([f"paused {number}"] for number in range(5000))
            with other.write() as connection:
                connection.execute(sa.insert(tables.concepts).values(name="next", last_version=1))

        with pytest.raises((psycopg.OperationalError, DatabaseUnavailable)), paused.write() as connection:
            connection.connection.cursor().executemany("INSERT INTO concepts VALUES (%s, 1)", rows())
        with other.read() as connection:
            assert connection.execute(sa.select(tables.concepts)).all() == [("next", 1)]


def test_writers_in_line_leave_connections_for_readers(database):
    begun = threading.Barrier(21)

    def write():
        begun.wait()
        with database.write():
            pass

    with ThreadPoolExecutor(20) as pool, database.write():
        waiting = [pool.submit(write) for _ in range(20)]
        begun.wait()
        assert all(answers(database) for _ in range(200))
    assert [one.result() for one in waiting] == [None] * 20


def test_those_who_open_an_empty_database_together_migrate_it_once(database_url):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: run(TRIMTAB, "migrate", database_url=database_url), range(3)))
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 3


def store(database, name):
    with database.write() as connection:
        connection.execute(sa.insert(tables.concepts).values(name=name, last_version=1))


def test_a_read_only_postgresql_is_named_still_reads_and_is_written_once_it_can_be(postgres, tmp_path):
    """A connection keeps the mode that it began with, as one to a standby does."""
    url = postgres.new_database()

    def set_mode(read_only):
        with psycopg.connect(url, autocommit=True, options="-c default_transaction_read_only=off") as admin:
            admin.execute(f"ALTER DATABASE {admin.info.dbname} SET default_transaction_read_only={read_only}")

    open_database(url, tmp_path).close()
    set_mode("on")
    with closing(Database(sa.make_url(url))) as database:
        with pytest.raises(DatabaseUnavailable, match="read-only"):
            store(database, "a")
        assert answers(database)
        set_mode("off")
        with suppress(DatabaseUnavailable):  # the reader's connection was made before
            store(database, "a")
        store(database, "b")


@pytest.mark.parametrize(
    ("fault", "mend", "cause"),
    [
        ("query_only = 1", "query_only = 0", "read-only"),
        ("max_page_count = 1", "max_page_count = 9999", "full"),
    ],
)
def test_a_file_that_cannot_be_written_says_why_and_recovers(tmp_path, fault, mend, cause):
    def pragma(text):
        with database.read() as connection:
            connection.exec_driver_sql(f"PRAGMA {text}")

    with closing(open_database(None, tmp_path)) as database:
        pragma(fault)
        with pytest.raises(DatabaseUnavailable, match=cause):
            store(database, "a" * 100_000)
        assert answers(database)
        pragma(mend)
        store(database, "a" * 100_000)


def test_no_statement_is_prepared_since_a_pooler_may_change_the_connection(postgres, tmp_path):
    with closing(open_database(postgres.new_database(), tmp_path)) as database, database.read() as connection:
        for _ in range(20):
            assert connection.scalar(sa.text("SELECT count(*) FROM pg_prepared_statements")) == 0
