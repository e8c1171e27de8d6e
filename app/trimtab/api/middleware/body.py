"""Limits on a request's body while it arrives: its size, its pace, and the bytes of all bodies together."""

import asyncio
from collections import Counter

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trimtab.api.forms import is_form
from trimtab.errors import BodyTooLarge, Overloaded, RequestTimeout
from trimtab.settings import Settings

_PROGRESS = 2**14  # bytes that must arrive within each time-out, so that a trickle counts as silence
_NEVER_REFUSED = 2**16  # bytes. A body this small is let in however many others are under way.
_TAKE_FILES = ("/concepts", "/concepts/batch", "/concepts/import", "/scans")


def limit_body(app: ASGIApp, settings: Settings) -> ASGIApp:
    """Wrap `app` to refuse a body that is too large, stalls, or comes while too many others are held.

    Starlette's own limit answers in plain text, and does not say what the limit is.
    """
    in_flight = Counter[str | None]()  # by key

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        has_files = scope["path"] in _TAKE_FILES and is_form(scope)
        max_bytes = settings.max_upload_bytes if has_files else settings.max_body_bytes
        declared = int(Headers(scope=scope).get("content-length", 0))
        key, clock = scope["auth"].name if "auth" in scope else None, asyncio.get_running_loop().time
        size, complete, due, deadline = 0, False, 0, 0.0

        def check_size() -> None:
            if max(size, declared) > max_bytes:
                raise BodyTooLarge(
                    f"The body is larger than the limit of {max_bytes} bytes.", limit=max_bytes
                )
            full = in_flight.total() > settings.max_bytes_in_flight
            if size > _NEVER_REFUSED and (
                full or (key and 2 * in_flight[key] > settings.max_bytes_in_flight)
            ):
                raise Overloaded("Too many large requests are under way. Try again shortly.")

        async def checking() -> Message:
            nonlocal size, complete, due, deadline
            if complete:
                return await receive()
            check_size()
            if size >= due:
                due, deadline = size + _PROGRESS, clock() + settings.client_timeout_seconds
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise RequestTimeout(
                    f"The body stalled for {settings.client_timeout_seconds:g} s, after {size} bytes."
                ) from None
            size += (more := len(message.get("body", b"")))
            in_flight[key] += more
            complete = not message.get("more_body")
            check_size()
            return message

        try:
            await app(scope, checking, send)
        finally:
            in_flight[key] -= size

    return limited
