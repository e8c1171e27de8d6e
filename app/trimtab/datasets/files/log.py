"""Read a chat that was saved as text: each message begins with its time and its sender."""

import re
from itertools import islice

from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import SAMPLE, Table
from trimtab.datasets.files.text import lines

_TIME = (
    r"(?:\d{1,4}[./-]\d\d?[./-]\d{1,4}[,T]?\s{0,3})?\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?"
    r"(?:\s?[AaPp]\.?\s?[Mm]\.?)?(?:Z|[-+]\d\d:?\d\d|\s(?:UTC|GMT))?"
)
_SENDER = r"<(?P<nick>[^>\n]{1,64})>|(?P<name>[^:\n]{1,64}):(?=\s)"
_OPENING = re.compile(
    rf"[\s\u200e]{{0,3}}[\[(]?(?P<time>{_TIME})[\])]?\s(?:[-\u2013]\s)?(?:(?:{_SENDER})\s?)?"
)
_HEADING = re.compile(rf"(?P<nick>.{{0,48}}?)[\[(]?(?P<time>{_TIME})[\])]?(?P<name>[^:\n]{{0,48}})\n")


def opening_of(text: str) -> re.Pattern[str] | None:
    """What begins each message, if the text is a chat. One may have several lines, so a third is enough."""
    sample = list(islice(filter(str.strip, lines(text)), SAMPLE))
    found = [_OPENING.match(line) for line in sample]
    sent = sum(bool(one and (one["nick"] or one["name"])) for one in found)
    if sent > 1 and any(found[:5]) and 3 * sent >= len(found):
        return _OPENING
    # A line of a time and a sender is told from a sentence with a time in it by the few that recur.
    senders = [(one["nick"], one["name"]) for one in map(_HEADING.match, sample) if one]
    recur = 2 < len(senders) >= 2 * len(set(senders))
    return _HEADING if recur and len(sample) / 5 <= len(senders) <= len(sample) / 2 else None


def read_log(text: str, pattern: re.Pattern[str], table: Table, report: Report) -> None:
    """Fill the columns `time`, `sender` and `text`. A line without a time goes on the message before it."""
    times, senders, texts = map(table.column, ("time", "sender", "text"))
    times.origin = senders.origin = "file"
    messages = list[tuple[int, list[str]]]()
    for number, line in enumerate(lines(text), start=1):
        if opening := pattern.match(line):
            table.begin_row(number)
            times.add(number, opening["time"])
            senders.add(number, (opening["nick"] or opening["name"] or "").strip(" ,-\u2014"))
            messages.append((number, [line[opening.end() :]]))
        elif messages:
            messages[-1][1].append(line)
        else:
            report.skip(number, "title" if line.strip() else "empty")
    for number, its in messages:
        texts.add(number, "".join(its).rstrip("\n"))
