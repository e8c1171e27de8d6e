"""A request is cancelled when its client leaves, or when the server will wait for it no longer."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trimtab.api.problems import answer
from trimtab.errors import EngineStopped


def cancel_on_disconnect(app: ASGIApp) -> ASGIApp:
    """Cancel a route when its client leaves, so that whatever it holds in the engine is freed."""

    async def watched(scope: Scope, receive: Receive, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue(maxsize=1)
        begun = answered = False

        async def noting(message: Message) -> None:
            nonlocal begun, answered
            begun = True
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
        except asyncio.CancelledError:  # by uvicorn, which would answer 500 in plain text
            if begun:
                raise
            await answer(EngineStopped("The server is shutting down."), scope)(scope, receive, send)

    return watched
