"""Run the application under uvicorn."""

import asyncio
import gc
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import uvicorn

from trimtab.api.address import is_loopback
from trimtab.api.app import create_app
from trimtab.api.connections import TimedConnection
from trimtab.service.service import Service, open_service
from trimtab.settings import Settings

_THREADS = 32  # asyncio's default is six on two cores, and a few slow uploads would take them all
# Longer than clients and load balancers keep an idle connection, or they would send on one as it closes.
_KEEP_ALIVE_SECONDS = 75


class Server(uvicorn.Server):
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
        self._waiting = service.waiting

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._waiting.end()
        await super().shutdown(sockets)


def serve(settings: Settings, host: str, port: int) -> None:
    with open_service(settings) as service:
        service.keyring.locked |= not is_loopback(host)
        gc.freeze()  # or each full collection walks all of torch and transformers, and stalls every stream
        Server(service, host, port).run()
