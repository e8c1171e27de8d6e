"""Servers and workers as processes, on one PostgreSQL and one Redis."""

from itertools import count

import psycopg

from tests.driving import eventually
from tests.processes import ServerProcess, WorkerProcess
from tests.tiny import BOATS

LONG = [f"{number} " + "zq" * 120 for number in range(500)]
"""Enough to keep even a tiny model busy for a while."""


class Cluster:
    def __init__(self, stack, model, database_url, redis_url):
        self.settings = {
            "model": model,
            "database_url": database_url,
            "redis_url": redis_url,
            "device": "cpu",
        }
        self.settings |= {"dtype": "float32", "starters": False, "calibration_samples": 1, "lease_seconds": 5}
        self.everyone = []
        self._stack = stack
        self._names = (f"long-{number}" for number in count())

    def running(self, servers, workers):
        """Exactly so many servers and workers. Those that are lacking start at the same moment."""
        for kind, wanted in ((ServerProcess, servers), (WorkerProcess, workers)):
            for surplus in self._alive(kind)[wanted:]:
                surplus.kill()
            for _ in range(wanted - len(self._alive(kind))):
                self.everyone.append(self._stack.enter_context(kind(**self.settings)))
        return [[one.ready() for one in self._alive(kind)] for kind in (ServerProcess, WorkerProcess)]

    def upload(self, server):
        name = next(self._names)
        response = server.client.post("/concepts", json={"name": name, "positives": LONG, "negatives": BOATS})
        assert response.status_code == 202, response.text
        return name

    def worker_on(self, name, but=(), stage="Ranking"):
        """Waits until one has begun a stage of the job."""

        def busy():
            workers = (one for one in self._alive(WorkerProcess) if one not in but)
            return next((one for one in workers if f"{stage} {name}@1: " in one.log), None)

        return eventually(busy)

    def job(self, name):
        """Its status, its attempts, of which the detector takes one, and its last stage's crashes."""
        query = "SELECT status, attempt, crashes FROM jobs WHERE name = %s"
        with psycopg.connect(self.settings["database_url"]) as connection:
            return connection.execute(query, [f"{name}@1"]).fetchone()

    def times_finished(self, name):
        return sum(one.log.count(f"{name}@1 is ready") for one in self.everyone)

    def _alive(self, kind):
        return [one for one in self.everyone if isinstance(one, kind) and one.process.poll() is None]
