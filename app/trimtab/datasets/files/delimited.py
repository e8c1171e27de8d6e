"""CSV and TSV to rows. `csv.Sniffer` is not used: the commas and quotes of prose mislead it."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import dropwhile, islice

from trimtab.datasets.files.header import names_columns
from trimtab.datasets.files.table import SAMPLE, Rows
from trimtab.datasets.files.text import lines
from trimtab.errors import UnreadableFile

_DELIMITERS = "\t;|,"  # the rarer in prose goes first, and wins a tie
_ONE_COLUMN = "\x1f"
_LONGEST_CELL = 2**31 - 1


def read_delimited(text: str) -> Rows:
    csv.field_size_limit(_LONGEST_CELL)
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
    """For a .txt file, which is how spreadsheets save tabs: most rows have some, or a row names columns."""
    rows = _sample(text, "\t")
    if 2 * sum(sum(map(bool, row)) > 1 for row in rows) > len(rows):
        return True
    return any(_has_header(_sample(text, delimiter)[:5]) for delimiter in _DELIMITERS)


def _sample(text: str, delimiter: str) -> list[list[str]]:
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(islice(lines(text), 50 * SAMPLE), delimiter=delimiter, skipinitialspace=True)
    return list(islice((row for row in reader if "".join(row).strip()), SAMPLE))


def _has_header(rows: list[list[str]]) -> bool:
    return any(len(row) > 1 and names_columns(row) for row in rows)


def _delimiter(text: str) -> str:
    """The one that splits a header, or else nearly every row below the title, and most evenly."""
    scores = {}
    for delimiter in _DELIMITERS:
        rows = _sample(text, delimiter)
        body = list(dropwhile(lambda row: len(row) == 1, rows))
        widths = Counter(len(row) for row in body if len(row) > 1)
        evenness = max(widths.values(), default=0) / max(len(body), 1)
        split = widths.total() >= 0.8 * len(body) and len(body) > len(rows) / 2
        one_name = bool(rows) and len(rows[0]) == 1 and names_columns(rows[0]) and evenness < 1
        if (named := _has_header(body[:10])) or (split and not one_name):
            scores[delimiter] = named, evenness
    return max(scores, key=scores.__getitem__, default=_ONE_COLUMN)


def _quotes_are_text(text: str) -> bool:
    """Much TSV has no quoting. Then each line is a whole row, and a reading with quoting would deny that."""
    counts = (line.count("\t") for line in lines(text) if not line.isspace())
    if len(set(dropwhile(lambda count: not count, counts))) > 1:
        return False
    reader = csv.reader(lines(text), delimiter="\t", skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        return sum(1 for _ in reader) < reader.line_num
    return True
