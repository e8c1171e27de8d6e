"""Close the connections of clients that have stalled. uvicorn times only the wait after an answer."""

import asyncio
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

_READERS_PATIENCE = 3  # in time-outs. The kernel's buffer hides a slow reader's progress for a while.


class TimedConnection(H11Protocol):
    """A request's headers must arrive within `timeout`, and so must the rest of a body that was refused."""

    def __init__(self, *args: Any, timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._timeout = timeout
        self._unsent = 0
        self._sent_at = self._answered_at = self.loop.time()
        self._asking_since: float | None = self.loop.time()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        midway = self.conn.their_state is h11.SEND_BODY or self.conn.trailing_data[0]
        if self._answering or not midway:
            self._asking_since = None
        elif self._asking_since is None:
            self._asking_since = self.loop.time()

    def on_response_complete(self) -> None:
        self._answered_at = self.loop.time()
        super().on_response_complete()

    @property
    def _answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _look(self) -> None:
        self._timer = self.loop.call_later(self._timeout / 4, self._look)
        now, unsent = self.loop.time(), self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._sent_at = unsent, now
        if now - self._sent_at > _READERS_PATIENCE * self._timeout:
            self.transport.abort()
        elif self._asking_since is not None:
            if now - self._asking_since > self._timeout:
                self.transport.close()
        elif not self._answering and now - self._answered_at > self.timeout_keep_alive:
            self.transport.close()  # the end of a refused body has cancelled uvicorn's own timer
