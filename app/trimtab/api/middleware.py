"""What every request passes through: a check of where it comes from, a size limit, and cancellation."""

import asyncio
import ipaddress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trimtab.api.problems import Problem
from trimtab.errors import BodyTooLarge, ForeignRequest


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def local_only(app: ASGIApp) -> ASGIApp:
    """There are no keys, so a page in the user's browser must not be able to drive the server."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "localhost")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        origin = headers.get("origin")
        if is_loopback(name) and origin in (None, f"http://{host}"):
            await app(scope, receive, send)
        else:
            detail = "The Host header must name a loopback address, and Origin, if sent, this server."
            await Problem.of(ForeignRequest(detail)).response()(scope, receive, send)

    return guarded


def limit_body(app: ASGIApp, limit: int) -> ASGIApp:
    """Starlette's own limit answers in plain text, and does not say what the limit is."""

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

        async def counting() -> Message:
            nonlocal received
            if declared <= limit:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= limit:
                    return message
            raise BodyTooLarge(f"The body is larger than the limit of {limit} bytes.", limit=limit)

        await app(scope, counting, send)

    return limited


def cancel_on_disconnect(app: ASGIApp) -> ASGIApp:
    """Cancel a route when its client leaves, so that whatever it holds in the engine is freed."""

    async def watched(scope: Scope, receive: Receive, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue(maxsize=1)
        answered = False

        async def noting(message: Message) -> None:
            nonlocal answered
            answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def watch() -> None:
            while (message := await receive())["type"] != "http.disconnect":
                await messages.put(message)
            if not answered:  # uvicorn also reports a disconnect once the answer is complete
                leaving.reschedule(0)

        try:
            async with asyncio.timeout(None) as leaving:
                watcher = asyncio.create_task(watch())
                try:
                    await app(scope, messages.get, noting)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not leaving.expired():
                raise

    return watched
