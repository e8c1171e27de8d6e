"""Threads for the requests that write. However many wait for the database, the others still find a thread."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Self, TypeVar

from trimtab.errors import DatabaseUnavailable
from trimtab.store.dialects import WRITER_WAIT_SECONDS
from trimtab.store.faults import BUSY

T = TypeVar("T")


class Writers:
    """Runs inside `with`. A request whose client has left is dropped, unless it has begun."""

    def __init__(self) -> None:
        self._uploads = ThreadPoolExecutor(4, "upload")
        self._changes = ThreadPoolExecutor(4, "change")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for threads in (self._uploads, self._changes):
            threads.shutdown(wait=False, cancel_futures=True)

    async def upload(self, work: Callable[[], T]) -> T:
        """For work that may take long by itself: an upload, or the start of an audit."""
        return await asyncio.wrap_future(self._uploads.submit(copy_context().run, work))

    async def change(self, work: Callable[[], T]) -> T:
        """For a short write. One that has been in line for as long as a writer waits is refused."""
        deadline = time.monotonic() + WRITER_WAIT_SECONDS

        def in_time() -> T:
            if time.monotonic() > deadline:
                raise DatabaseUnavailable(BUSY)
            return work()

        return await asyncio.wrap_future(self._changes.submit(copy_context().run, in_time))
