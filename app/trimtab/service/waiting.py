"""How a request waits without holding up others: for a job to end, or for its turn to write."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Self, TypeVar

from trimtab.errors import DatabaseUnavailable
from trimtab.store.database import BUSY
from trimtab.store.dialects import WRITER_WAIT_SECONDS
from trimtab.store.records import FromJob

T = TypeVar("T")
R = TypeVar("R", bound=FromJob)


class Waiting:
    """Holds the requests that ask to `?wait` for a job, by polling the database."""

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._ended = False

    def end(self) -> None:
        """End every wait now, because the server is stopping. The jobs go on elsewhere or later."""
        self._ended = True

    async def until_finished(
        self, read: Callable[[], R], wait: float, enough: Callable[[R], bool] = lambda _: False
    ) -> R:
        """Call `read` until its job has finished or is `enough`, or for `wait` seconds. Return the last.

        Another model's job is not waited for.
        """
        deadline, pause = time.monotonic() + wait, 0.01
        while True:
            found = await asyncio.to_thread(read)
            left = deadline - time.monotonic()
            if (
                found.finished
                or enough(found)
                or found.fingerprint != self._fingerprint
                or left <= 0
                or self._ended
            ):
                return found
            await asyncio.sleep(min(pause := min(2 * pause, 0.1), left))


class WriteThreads:
    """Thread pools for the requests that write to the database, so that readers never wait behind them.

    Use it inside `with`. Work whose client has left is dropped, unless it has begun.
    """

    def __init__(self) -> None:
        self._uploads = ThreadPoolExecutor(4, "upload")
        self._changes = ThreadPoolExecutor(4, "change")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for threads in (self._uploads, self._changes):
            threads.shutdown(wait=False, cancel_futures=True)

    async def upload(self, work: Callable[[], T]) -> T:
        """Run a write that may take long by itself: an upload, or the start of an audit or a scan."""
        return await asyncio.wrap_future(self._uploads.submit(copy_context().run, work))

    async def change(self, work: Callable[[], T]) -> T:
        """Run a short write. It is refused if it has waited `WRITER_WAIT_SECONDS` for a thread."""
        deadline = time.monotonic() + WRITER_WAIT_SECONDS

        def in_time() -> T:
            if time.monotonic() > deadline:
                raise DatabaseUnavailable(BUSY)
            return work()

        return await asyncio.wrap_future(self._changes.submit(copy_context().run, in_time))
