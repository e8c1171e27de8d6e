"""A table to its positives and negatives."""

from collections.abc import Sequence

from trimtab.datasets.files.columns import label_column, named, side_columns, text_column
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.labels import sides_of_labels
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import LABEL_NAMES, Column, Table
from trimtab.errors import UnclearFile, UnreadableFile

_LISTED = 100


def both_sides(table: Table, hints: Hints, report: Report) -> tuple[list[str], list[str] | None]:
    """The negatives are None if the file has no place for any."""
    positive, negative = side_columns(table, hints)
    if positive:
        report.positive_column, report.negative_column = _names(positive), _names(negative)
        _account(table, positive + negative, report)
        return _cells(positive), _cells(negative) if negative else None
    text = text_column(table, hints)
    report.text_column = text.name
    if not (label := label_column(table, text, hints)):
        _account(table, [text], report)
        return text.cells, None
    if label is text or not label.cells:
        raise UnclearFile(
            f"Its column {label.name!r} holds no labels. If every row is positive, set positive_column to "
            f"{text.name!r}.",
            field="label_column",
        )
    _account(table, [text], report, label)
    return _by_label(text, label, sides_of_labels(label, hints), report)


def one_side(table: Table, hints: Hints, positive: bool, report: Report) -> list[str]:
    """For a file that was sent as the positives, or as the negatives."""
    field = "positive_column" if positive else "negative_column"
    if columns := [named(table, field, name) for name in getattr(hints, field)]:
        setattr(report, field, _names(columns))
    else:
        columns = [text_column(table, hints)]
        report.text_column = columns[0].name
        for other in table.columns.values():
            if other not in columns and other.key in LABEL_NAMES and len(other.labels) > 1:
                raise UnclearFile(
                    f"Its column {other.name!r} has several labels. Send it as file, or to take every row, "
                    f"set {field} to {columns[0].name!r}.",
                    field=field,
                )
    _account(table, columns, report)
    return _cells(columns)


def _by_label(
    text: Column, label: Column, sides: dict[str, bool], report: Report
) -> tuple[list[str], list[str] | None]:
    report.label_column = label.name
    report.positive_label, report.negative_label = (
        sorted(name for name, side in sides.items() if side == wanted)[:_LISTED] for wanted in (True, False)
    )
    labels = dict(zip(label.rows, label.cells, strict=True))
    positives: list[str] = []
    negatives: list[str] = []
    for row, cell in zip(text.rows, text.cells, strict=True):
        if (its := labels.get(row)) in sides:
            (positives if sides[its] else negatives).append(cell)
        else:
            report.skip(row, "another label" if its else "no label")
    return positives, negatives if report.negative_label else None


def _account(table: Table, texts: Sequence[Column], report: Report, label: Column | None = None) -> None:
    report.unused_columns += _names([one for one in table.columns.values() if one not in (*texts, label)])
    if not any(column.cells for column in texts):
        raise UnreadableFile(f"Its column {texts[0].name!r} holds no sentence.")
    if all(len(column.rows) < len(table.rows) for column in texts):
        filled = {row for column in texts for row in column.rows}
        for row in table.rows:
            if row not in filled:
                report.skip(row, "no text")


def _names(columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns]


def _cells(columns: Sequence[Column]) -> list[str]:
    return [cell for column in columns for cell in column.cells]
