"""Answers as CSV, in which a user's text stays text when a spreadsheet opens it."""

import codecs
import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import chain

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from trimtab.store.paging import Paging

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_CONVERTED = re.compile(
    rf"[=+\-@#\d].*|true|false|(?=.*\d)(?:[\W\d]|e|[ap]m|(?:{_MONTHS})[a-z]*+)++", re.IGNORECASE | re.DOTALL
)
_PLAIN_NUMBER = re.compile(r"(?!0\.000000|.{16})(0|[1-9][0-9]{0,10})(\.[0-9]*[1-9])?")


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


def negotiate(request: Request, paging: Paging) -> tuple[bool, Paging]:
    """Return whether to answer as CSV, and with which rows: a table is whole unless `limit` is given."""
    as_csv = wants_csv(",".join(request.headers.getlist("accept")))
    return as_csv, replace(paging, limit=None) if as_csv and "limit" not in request.query_params else paging


def csv_response(name: str, rows: Iterable[Sequence[object]]) -> Response:
    # Without the byte order mark, Excel reads UTF-8 as the system's code page.
    return Response(codecs.BOM_UTF8 + _encoded(rows), headers=_headers(name), media_type="text/csv")


def csv_stream(name: str, parts: Iterable[Iterable[Sequence[object]]]) -> Response:
    """The same for a table that is too large to hold, and comes some rows at a time."""
    content = chain([codecs.BOM_UTF8], map(_encoded, parts))
    return StreamingResponse(content, headers=_headers(name), media_type="text/csv")


def as_in_the_file(cell: object) -> object:
    """Prepare a cell of a user's own table. A number that a spreadsheet would show as it is stays one."""
    if isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell):
        return Decimal(cell)
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    return str(cell) if isinstance(cell, int) and abs(cell) >= 10**15 else cell


def _headers(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}.csv"', "Vary": "Accept"}


def _encoded(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet could read as a formula, number, date or boolean.

    Text that begins with one is safe already, as in a table that comes back for another scan.
    """
    if not isinstance(value, str) or value.startswith("'"):
        return value
    risky = _CONVERTED.fullmatch(unicodedata.normalize("NFKC", value).strip())
    return f"'{value}" if risky or value.startswith(("\t", "\r", "\n")) else value
