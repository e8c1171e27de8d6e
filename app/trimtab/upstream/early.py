"""A request whose connection opens while its prompt is judged. Nothing of it is sent until it is released."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeAlias

import httpx

Trace: TypeAlias = Callable[[str, object], Awaitable[None]]
"""httpx awaits it before and after each step of a request."""
_HELD_SECONDS = 1  # a server may close a connection on which nothing comes


class EarlyRequest:
    """If it is not released in time, or cannot connect, the request is made as though it had never begun."""

    def __init__(self, body: bytes, send: Callable[[Trace], Coroutine[Any, Any, httpx.Response]]) -> None:
        self._body, self._released = body, asyncio.Event()
        self._sending = asyncio.create_task(send(self._hold))
        self._timer = asyncio.get_running_loop().call_later(_HELD_SECONDS, self._sending.cancel)

    def release(self, body: bytes) -> Awaitable[httpx.Response] | None:
        """Let it go and give its response, if it is still waiting and has just this body."""
        self._timer.cancel()
        if body != self._body or self._sending.done() or self._sending.cancelling():
            self._sending.cancel()
            return None
        self._released.set()
        return self._sending

    async def aclose(self) -> None:
        self._timer.cancel()
        self._sending.cancel()
        (outcome,) = await asyncio.gather(self._sending, return_exceptions=True)
        if isinstance(outcome, httpx.Response):
            await outcome.aclose()

    async def _hold(self, event: str, _: object) -> None:
        if event.endswith("send_request_headers.started"):
            await self._released.wait()
