"""Read a table for a scan: every row as the file has it, with its text, its slice and any labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import repeat
from typing import TypeVar

from tokenizers.normalizers import NFKC

from trimtab.datasets.files.columns import named, side_columns, text_column
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.records import Number
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.scan_labels import scan_labels
from trimtab.datasets.files.scores import are_numbers
from trimtab.datasets.files.sides import texts_of
from trimtab.datasets.files.table import Column, Table
from trimtab.errors import LimitExceeded, UnreadableFile
from trimtab.scans.rows import Layout, Row
from trimtab.sentences.labelled import NOT_TEXT

T = TypeVar("T")
_MOST_SLICES = 1000


def has_sides_apart(table: Table, hints: Hints) -> bool:
    """Whether positives and negatives have columns of their own. Columns of numbers are only votes."""
    sides = [column for column in table.columns.values() if hints.positive_column or not are_numbers(column)]
    return bool(side_columns(table.view(sides), hints)[0])


def two_sided(positives: Sequence[str], negatives: Sequence[str], max_rows: int) -> Table:
    """Give the columns `text` and `label` to a file that keeps its sides apart, and so has no rows."""
    table = Table(max_rows, verbatim=True)
    labelled = (*zip(positives, repeat(1)), *zip(negatives, repeat(0)))
    for number, (text, label) in enumerate(labelled, start=1):
        table.begin_row(number)
        table.column("text").add(number, text)
        table.column("label").add(number, str(label), label)
    return table


def scan_rows(
    table: Table, hints: Hints, concepts: Sequence[str], report: Report, max_characters: int
) -> tuple[Layout, Iterator[Row]]:
    """`concepts` are bare names. A row's faults are raised when it is reached."""
    sliced = named(table, "slice_column", hints.slice_column) if hints.slice_column else None
    if sliced and len(set(sliced.cells)) > _MOST_SLICES:
        detail = f"Its column {sliced.name!r} has more than {_MOST_SLICES} values, which are too many slices."
        raise LimitExceeded(detail, field="slice_column", limit=_MOST_SLICES)
    others = table.view(column for column in table.columns.values() if column is not sliced)
    text = text_column(table if hints.text_column else others, hints, report)
    if not text.cells:
        raise UnreadableFile(f"Its column {text.name!r} holds no sentence.")
    texts = texts_of([text], hints.names_text)
    found, warnings = scan_labels(table, text, sliced, hints, concepts, report)
    sides = [found.get(name) for name in concepts]
    shown = [column for column in table.columns.values() if not (column.part_of or column.origin == "votes")]
    used = (text.name, sliced and sliced.name, *(one[0] for one in sides if one))
    report.unused_columns += [column.name for column in shown if column.name not in used]
    if first := next(filter(None, sides), None):
        marks = [first[1].get(row) for row in text.rows]
        report.positives, report.negatives = marks.count(True), marks.count(False)

    def rows() -> Iterator[Row]:
        slices = _by_row(table, sliced, spelled_alike(sliced)) if sliced else repeat(None)
        columns = [_by_row(table, column, column.originals or ()) for column in shown]
        for number, said, part, *cells in zip(table.rows, _by_row(table, text, texts), slices, *columns):  # noqa: B905
            if len(said or "") > max_characters:
                detail = f"The text in row {number} is past the limit of {max_characters} characters."
                raise LimitExceeded(detail, limit=max_characters)
            labels = [its[1].get(number) if its and said else None for its in sides]
            yield Row(
                number,
                _checked(said or "", number),
                _checked(part or "", number),
                [label if isinstance(label, bool) else None for label in labels],
                [(at, _as_json(cell, number)) for at, cell in enumerate(cells) if cell is not None],
            )

    layout = Layout(
        rows=len(table.rows),
        columns=[NOT_TEXT.sub("\ufffd", column.name) for column in shown],
        slice_column=sliced.name if sliced else None,
        label_columns=[one[0] if one else None for one in sides],
        report=asdict(report),
        warnings=[*report.warnings, *warnings],
    )
    return layout, rows()


def spelled_alike(column: Column) -> list[str]:
    """A column's cells as names. Those that differ only in case, spacing or form are spelled as the first."""
    first: dict[str, str] = {}
    spelled = {
        cell: first.setdefault(" ".join(NFKC().normalize_str(cell).casefold().split()), cell)
        for cell in dict.fromkeys(column.cells)
    }
    return [spelled[cell] for cell in column.cells]


def _by_row(table: Table, column: Column, values: Sequence[T]) -> Iterator[T | None]:
    """Yield a value for each of the table's rows, and None where the column is empty."""
    at = 0
    for number in table.rows:
        yield values[at] if at < len(values) and column.rows[at] == number else None
        while at < len(values) and column.rows[at] == number:
            at += 1


def _checked(text: str, row: int) -> str:
    if NOT_TEXT.search(text):
        raise UnreadableFile(f"Row {row} holds NUL or half of a character.")
    return text


def _as_json(value: object, row: int) -> object:
    """A number stays one if that loses nothing. Whatever JSON lacks, such as a date, becomes text."""
    match value:
        case Number() if len(value) < 30:
            numbers = float(value), int(value) if value.lstrip("-").isdigit() else None
            return next((its for its in numbers if repr(its) == value), str(value))
        case list() | tuple():
            return [_as_json(item, row) for item in value]
        case dict():
            return {_checked(str(name), row): _as_json(item, row) for name, item in value.items()}
        case float() if not math.isfinite(value):
            return None
        case None | int() | float():
            return value
    return _checked(str(value), row)
