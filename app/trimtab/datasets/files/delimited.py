"""Read CSV and TSV into rows. The commas of prose mislead both `csv.Sniffer` and CleverCSV."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import dropwhile, islice

from trimtab.datasets.files.header import names_columns
from trimtab.datasets.files.table import SAMPLE, TRUTHS, Rows, are_times, is_sentence, label_key
from trimtab.datasets.files.text import lines
from trimtab.errors import UnreadableFile

_DELIMITERS = "\t;|,"  # the rarer in prose goes first, and wins a tie
_ONE_COLUMN = "\x1f"

csv.field_size_limit(2**31 - 1)  # the upload has a limit of its own


def read_delimited(text: str) -> Rows:
    """Yield each row's first line number and its cells. The delimiter and the quoting are detected."""
    if declared := re.match(r'"?sep=(.)"?[,;]*(?=\n)', text, re.IGNORECASE):  # as Excel reads it
        text = text[declared.end() :]
    delimiter = declared[1] if declared and declared[1] in _DELIMITERS else _delimiter(text)
    quoting = not (delimiter == "\t" and _quotes_are_text(text))
    reader = csv.reader(
        lines(text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise UnreadableFile(
            f"In the row that begins on line {line}, a quoted cell is never closed, or goes on after its "
            'closing quote. Write a quote within a cell as "". For a sentence a line, set format to text.'
        ) from None


def is_table(text: str) -> bool:
    """Return whether a .txt file is really a table.

    It is if most rows have tabs, as spreadsheets save them, or if it has a header or a column of labels.
    """
    rows = _sample(text, "\t")
    if 2 * sum(sum(map(bool, row)) > 1 for row in rows) > len(rows):
        return True
    for delimiter in _DELIMITERS:
        rows = _sample(text, delimiter)
        body = list(dropwhile(lambda row: len(row) == 1, rows))
        if len(body) > max(len(rows) / 2, 1) and sum(len(row) > 1 for row in body) >= 0.8 * len(body):
            is_dated = len(set(map(len, body))) == 1 and any(map(are_times, zip(*body[1:], strict=True)))
            if (names_columns(body[0]) or is_dated) and not any(is_sentence(one.strip()) for one in body[0]):
                return True
            if any(_are_labels([row[end] for row in body[1:]]) for end in (0, -1)):
                return True
    return False


def _are_labels(cells: list[str]) -> bool:
    kinds = set(map(label_key, cells))
    few = len(kinds) <= len(cells) / 4 and not any(map(is_sentence, kinds))
    return len(kinds) > 1 and (few or kinds <= TRUTHS.keys())


def _sample(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(islice(lines(text), 50 * SAMPLE), delimiter=delimiter, skipinitialspace=True)
    return list(islice((row for row in reader if "".join(row).strip()), SAMPLE))


def _delimiter(text: str) -> str:
    """Choose the delimiter that splits a header, or else nearly every row, into most rows of one width."""
    scores = {}
    for delimiter in _DELIMITERS:
        rows = _sample(text, delimiter)
        body = list(dropwhile(lambda row: len(row) == 1, rows))
        widths = Counter(len(row) for row in body if len(row) > 1)
        evenness = max(widths.values(), default=0) / max(len(body), 1)
        split = widths.total() >= 0.8 * len(body) and len(body) > len(rows) / 2
        one_name = bool(rows) and len(rows[0]) == 1 and names_columns(rows[0]) and evenness < 1
        named = any(len(row) > 1 and names_columns(row) for row in body[:10])
        if named or (split and not one_name):
            scores[delimiter] = named, max(widths.values(), default=0)
    return max(scores, key=scores.__getitem__, default=_ONE_COLUMN)


def _quotes_are_text(text: str) -> bool:
    """Return whether a TSV's quotes are ordinary characters, as they are in many such files.

    The signs are that its lines have equal numbers of cells, and that reading it with quoting fails or
    swallows rows.
    """
    body = dropwhile(lambda line: "\t" not in line, (line for line in lines(text) if not line.isspace()))
    header = next(body, "")
    short = Counter(header.count("\t") - line.count("\t") for line in body)
    uneven = short.total() - short[0]
    if re.match(r'"[^"]*"\t', header) or min(short, default=0) < 0 or uneven > max(short.total() / 10, 1):
        return False
    reader = csv.reader(lines(text), delimiter="\t", skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        return any("\t" in cell and "\n" in cell for row in reader for cell in row)
    return True
