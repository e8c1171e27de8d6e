"""Run the application under uvicorn, and close the connections of clients that have stalled."""

import asyncio
import gc
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from trimtab.api.address import is_loopback
from trimtab.api.app import create_app
from trimtab.service.assembly import open_service
from trimtab.service.service import Service
from trimtab.settings import Settings

_THREADS = 32  # asyncio's default is six on two cores, and a few slow uploads would take them all
# Longer than clients and load balancers keep an idle connection, or they would send on one as it closes.
_KEEP_ALIVE_SECONDS = 75

_READERS_PATIENCE = 3  # time-outs to wait for a client to read; the kernel's buffer hides slow progress


class TimedConnection(H11Protocol):
    """An HTTP connection that closes itself when its client stalls, in sending or in reading.

    A request's headers must arrive within `timeout`, and so must the rest of a body that was refused.
    """

    def __init__(self, *args: Any, timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.access_log = False  # even if its logger gets a handler, since a query may hold a key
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
        """Close the connection if its client has stalled or is idle, and schedule the next check."""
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


class Server(uvicorn.Server):
    """A uvicorn server for a `Service`. At shutdown it first answers the requests that wait for a job."""

    def __init__(self, service: Service, host: str, port: int) -> None:
        protocol: Any = partial(TimedConnection, timeout=service.settings.client_timeout_seconds)
        config = uvicorn.Config(
            create_app(service),
            host,
            port,
            http=protocol,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=service.settings.shutdown_seconds,
        )
        super().__init__(config)
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.waiting.end()
        await super().shutdown(sockets)
        if self._service.relaying:
            await self._service.relaying.upstream.aclose()


def serve(settings: Settings, host: str, port: int) -> None:
    """Start the service, and serve it until the process is stopped. Off loopback, a key is always needed."""
    with open_service(settings) as service:
        service.keyring.locked |= not is_loopback(host)
        gc.freeze()  # or each full collection walks all of torch and transformers, and stalls every stream
        Server(service, host, port).run()
