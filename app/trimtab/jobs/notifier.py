"""Wake a worker in another process, through Dramatiq. A lost message only delays a job by seconds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from trimtab.store.redis import Redis

_ACTOR = "run_jobs"
_IDLE_MS = 200


class WorkerNotifier:
    """Tells workers that there is a job. Each set of weights has its own queue, and so its own workers."""

    def __init__(self, redis: Redis, fingerprint: str) -> None:
        self._redis = redis
        self._queue = f"jobs-{fingerprint[:16]}"
        # No middleware: time limits and retries would compete with the leases in the database.
        self._broker = RedisBroker(client=redis.client, namespace="trimtab", middleware=[])

    def notify(self) -> None:
        """Wake one worker. Call it after the job's row has been committed."""
        message: dramatiq.Message[None] = dramatiq.Message(
            self._queue, _ACTOR, args=(), kwargs={}, options={}
        )
        self._redis.attempt(lambda: self._broker.enqueue(message))

    @contextmanager
    def listening(self, run_jobs: Callable[[], None]) -> Iterator[None]:
        """Call `run_jobs` on a background thread for each message that arrives, while inside `with`."""
        dramatiq.actor(actor_name=_ACTOR, queue_name=self._queue, broker=self._broker)(run_jobs)
        consumer = dramatiq.Worker(self._broker, worker_threads=1, worker_timeout=_IDLE_MS)
        consumer.queue_prefetch = 1  # so that a busy worker leaves the next message to an idle one
        consumer.start()
        try:
            yield
        finally:
            consumer.stop(timeout=5 * _IDLE_MS)
