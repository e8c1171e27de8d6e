"""Channels carry results from the engine's thread to callers in asyncio. Closing one cancels its work."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")


class Channel(Generic[T]):
    """A queue of results from the engine's thread to one caller's event loop.

    It is unbounded, so that a slow consumer never holds up the engine; a request's length limits its size.
    """

    def __init__(self) -> None:
        self.closed = False
        """Whether either side has closed it. The engine then drops its work before the next step."""
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[T | Exception] = asyncio.Queue()

    async def receive(self) -> T:
        """Wait for the next item. If that is an exception, raise it."""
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
