"""Read a chat that was saved as text: each message begins with its time and its sender."""

import re
from itertools import islice

from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import SAMPLE, Table
from trimtab.datasets.files.text import lines

_TIME = r"(?:\d{1,4}[./-]\d\d?[./-]\d{1,4}[,T]?\s{0,3})?\d\d?:\d\d(?::\d\d)?(?:\s?[AaPp]\.?\s?[Mm]\.?)?"
_SENDER = r"<(?P<nick>[^>\n]{1,64})>|(?P<name>[^:\n]{1,64}):(?=\s)"
_OPENING = re.compile(
    rf"[\s\u200e]{{0,3}}[\[(]?(?P<time>{_TIME})[\])]?\s(?:[-\u2013]\s)?(?:(?:{_SENDER})\s?)?"
)


def is_log(text: str) -> bool:
    """A message may have several lines, so a third is enough."""
    found = [_OPENING.match(line) for line in islice(filter(str.strip, lines(text)), SAMPLE)]
    sent = sum(bool(one and (one["nick"] or one["name"])) for one in found)
    return sent > 1 and any(found[:5]) and 3 * sent >= len(found)


def read_log(text: str, table: Table, report: Report) -> None:
    """Fill the columns `time`, `sender` and `text`. A line without a time goes on the message before it."""
    times, senders, texts = map(table.column, ("time", "sender", "text"))
    times.origin = senders.origin = "file"
    messages = list[tuple[int, list[str]]]()
    for number, line in enumerate(lines(text), start=1):
        if opening := _OPENING.match(line):
            table.begin_row(number)
            times.add(number, opening["time"])
            senders.add(number, opening["nick"] or opening["name"] or "")
            messages.append((number, [line[opening.end() :]]))
        elif messages:
            messages[-1][1].append(line)
        else:
            report.skip(number, "title" if line.strip() else "empty")
    for number, its in messages:
        texts.add(number, "".join(its).rstrip("\n"))
