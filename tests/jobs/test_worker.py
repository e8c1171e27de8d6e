"""The worker's thread, the kinds of job that it runs, and the messages that wake it."""

from contextlib import closing
from threading import Event

import pytest
import sqlalchemy as sa

from tests.driving import eventually
from tests.fakes import FAKE
from tests.serving import serving
from tests.tiny import BOATS, CATS, RAIN, reader_folder
from trimtab.errors import DatabaseUnavailable
from trimtab.jobs import worker
from trimtab.jobs.notifier import WorkerNotifier
from trimtab.jobs.worker import Worker
from trimtab.service.assembly import open_worker
from trimtab.settings import Settings
from trimtab.store.database import open_database
from trimtab.store.jobs import JobStore, Priority, enqueue
from trimtab.store.redis import Redis
from trimtab.store.tables import jobs, versions


def test_a_message_reaches_the_workers_of_the_same_weights_only_and_again_after_a_restart(redis):
    ours, theirs = Event(), Event()
    with closing(Redis(redis.url)) as connection:
        with (
            WorkerNotifier(connection, "ours").listening(lambda: ours.set()),
            WorkerNotifier(connection, "theirs").listening(lambda: theirs.set()),
        ):
            for _ in range(2):
                WorkerNotifier(connection, "ours").notify()
                assert ours.wait(60)
                ours.clear()
                redis.stop()
                redis.start()
        assert not theirs.is_set()


def test_an_upload_wakes_a_worker_that_would_not_look_by_itself(redis, tiny_gpt2, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_LOOK_SECONDS", 3600)
    settings = {
        "redis_url": redis.url,
        "dtype": "float32",
        "calibration_samples": 1,
        "reader": reader_folder(),
        "base_classifier": "none",
    }
    with (
        open_worker(Settings(model=tiny_gpt2, data_dir=tmp_path, **settings)),
        serving(tiny_gpt2, tmp_path, **settings) as client,
    ):
        assert client.learn("cats", CATS)["status"] == "ready"


@pytest.mark.parametrize("failing", [("report",), ("saving",), ("finishing", "hand_back")])
def test_a_job_ends_ready_wherever_the_database_fails_it_once(failing, tmp_path, database_url, monkeypatch):
    monkeypatch.setattr(worker, "_LOOK_SECONDS", 0.05)
    failed = []

    def fail_once(name, real):
        def method(*arguments):
            if name in failed:
                return real(*arguments)
            failed.append(name)
            raise DatabaseUnavailable("Away.")

        monkeypatch.setattr(JobStore, name, method)

    for name in failing:
        fail_once(name, getattr(JobStore, name))
    with serving(FAKE, tmp_path, database_url=database_url) as client:
        client.post("/concepts", json={"name": "cats", "positives": CATS, "negatives": BOATS})
        eventually(lambda: client.get("/concepts/cats").status_code == 200)
        assert (client.get("/concepts/cats").json()["status"], tuple(failed)) == ("ready", failing)


def test_a_new_kind_of_job_needs_no_change_to_the_table_and_waits_for_a_worker_that_knows_it(
    database_url, tmp_path
):
    class Counting:
        kind = "count"

        async def run(self, job):
            with job.store.finishing(job.claim) as connection:
                connection.execute(sa.insert(counts).values(job_id=job.claim.job_id))

    counts = sa.Table("counts", sa.MetaData(), sa.Column("job_id", sa.Integer))
    with closing(open_database(database_url, tmp_path)) as database:
        with database.write() as connection:
            counts.create(connection)
            _, counted = (
                enqueue(connection, kind, "a", "ours", Priority.REQUESTED) for kind in ("other", "count")
            )
        with Worker(store := JobStore(database, ["ours"]), [Counting()]):
            eventually(lambda: store.counts() == {"queued": 1, "ready": 1})
        with database.read() as connection:
            assert connection.scalars(sa.select(counts)).all() == [counted]


def test_one_job_makes_several_concepts_and_lasts_until_the_last_is_deleted(
    database_url, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "_main", lambda _: None)
        with serving(FAKE, tmp_path, database_url=database_url) as client:
            for name, positives in (("cats", CATS), ("rain", RAIN)):
                client.post("/concepts", json={"name": name, "positives": positives, "negatives": BOATS})
            with client.keys.database.write() as connection:
                connection.execute(sa.update(versions).values(job_id=1))
                connection.execute(sa.delete(jobs).filter_by(id=2))
    with serving(FAKE, tmp_path, database_url=database_url) as client:
        client.ok("GET", "/concepts/rain?wait=60")
        body = {"texts": [CATS[0], RAIN[0]], "concepts": ["cats", "rain"]}
        results = client.ok("POST", "/detect", body)["results"]
        assert [max(one, key=lambda name: one[name]["score"]) for one in results] == ["cats", "rain"]
        store = JobStore(client.keys.database, [client.engine.model.fingerprint])
        for name, left in (("cats", {"ready": 1}), ("rain", {})):
            client.delete(f"/concepts/{name}").raise_for_status()
            assert store.counts() == left
