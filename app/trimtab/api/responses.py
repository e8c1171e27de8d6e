"""Answers other than plain JSON: a job that is still pending, server-sent events, and CSV."""

import csv
import io
import re
import unicodedata
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

from fastapi import Response
from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic import BaseModel

from trimtab.store.records import Audit, Version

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


_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_CONVERTED = re.compile(
    rf"[=+\-@'#\d].*|true|false|(?=.*\d)(?:[\W\d]|e|[ap]m|(?:{_MONTHS})[a-z]*+)++", re.IGNORECASE | re.DOTALL
)


def pending(model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    """Describe, for a route's `responses`, the 202 that it gives while its job is unfinished."""
    return {202: {"model": model, "description": "Queued or running; `Location` says where to ask again"}}


def mark_pending(job: Version | Audit, location: str, response: Response) -> None:
    """If the job has not finished, make the response a 202 whose `Location` says where to ask again."""
    if not job.finished:
        response.status_code = 202
        response.headers["Location"] = location


def wants_csv(accept: str) -> bool:
    """Return whether an `Accept` header prefers CSV to JSON. Of equal weights, the first listed wins."""

    def weight(entry: Sequence[str]) -> str:
        return next(
            (part[2:].ljust(2, ".").ljust(5, "0") for part in entry if part.startswith("q=")), "1.000"
        )

    entries = [entry.split(";") for entry in accept.lower().replace(" ", "").split(",")]
    known = [entry for entry in entries if entry[0] in ("text/csv", "application/json")]
    best = max(known, key=weight, default=[""])
    return best[0] == "text/csv" and weight(best) > "0.000"


def csv_response(name: str, rows: Iterable[Sequence[object]]) -> Response:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"', "Vary": "Accept"}
    # Without the byte order mark, Excel reads UTF-8 as the system's code page.
    return Response(text.getvalue().encode("utf-8-sig"), headers=headers, media_type="text/csv")


def _cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet could read as a formula, number, date or boolean."""
    if not isinstance(value, str):
        return value
    risky = _CONVERTED.fullmatch(unicodedata.normalize("NFKC", value).strip())
    return f"'{value}" if risky or value.startswith(("\t", "\r", "\n")) else value
