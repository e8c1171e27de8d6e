"""Answers other than plain JSON: a job that is still pending, and server-sent events."""

from collections.abc import AsyncIterator, Mapping
from types import UnionType
from typing import Any

from fastapi import Response
from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic import BaseModel

from trimtab.store.records import FromJob

STREAMED: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


def event_stream(events: AsyncIterator[str]) -> EventSourceResponse:
    return sse_response(format_sse_event(data_str=event) async for event in events)


def burst_stream(bursts: AsyncIterator[list[str]], headers: Mapping[str, str]) -> EventSourceResponse:
    """Send the events of each burst in one write."""
    writes = (
        b"".join(format_sse_event(data_str=event) for event in burst) async for burst in bursts if burst
    )
    return sse_response(writes, headers)


def sse_response(writes: AsyncIterator[bytes], headers: Mapping[str, str] = {}) -> EventSourceResponse:
    return EventSourceResponse(
        writes, 200, {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", **headers}
    )


def pending(model: type[BaseModel] | UnionType) -> dict[int | str, dict[str, Any]]:
    """Describe, for a route's `responses`, the 202 that it gives while its job is unfinished."""
    return {202: {"model": model, "description": "Queued or running; `Location` says where to ask again"}}


def mark_pending(job: FromJob, location: str, response: Response) -> None:
    """If the job has not finished, make the response a 202 whose `Location` says where to ask again."""
    if not job.finished:
        response.status_code = 202
        response.headers["Location"] = location
