"""Answer with server-sent events, and let go of the engine however the answer ends."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Annotated, Any

from fastapi import Depends
from fastapi.sse import EventSourceResponse, format_sse_event

STREAMED: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


async def _until_answered() -> AsyncIterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


Cleanup = Annotated[ExitStack, Depends(_until_answered)]
"""Closed after the answer, even if the client leaves before a stream's first event."""


def event_stream(events: AsyncIterator[str]) -> EventSourceResponse:
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return EventSourceResponse((format_sse_event(data_str=event) async for event in events), 200, headers)
