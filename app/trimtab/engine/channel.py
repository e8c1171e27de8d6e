"""The one way from the engine's thread to a caller in asyncio, and the one way to cancel."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")


class Channel(Generic[T]):
    """Unbounded, so that a slow reader never holds up the engine; a request's length bounds it."""

    def __init__(self) -> None:
        self.closed = False
        """Set by either side. The engine drops the work behind a closed channel before its next step."""
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[T | Exception] = asyncio.Queue()

    async def receive(self) -> T:
        item = await self._queue.get()
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        self.closed = True


Message: TypeAlias = tuple[Channel[Any], object]


def send(messages: Iterable[Message]) -> None:
    """Deliver a step's messages with one wake-up for each event loop. An exception closes its channel."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Message]] = defaultdict(list)
    for channel, item in messages:
        by_loop[channel._loop].append((channel, item))
        if isinstance(item, Exception):
            channel.close()
    for loop, batch in by_loop.items():
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(_deliver, batch)


def _deliver(batch: list[Message]) -> None:
    for channel, item in batch:
        channel._queue.put_nowait(item)
