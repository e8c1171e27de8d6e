"""What the commands that send a file share: the options on how to read it, and the account of how it was."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from trimtab.cli.calling import given
from trimtab.client import Refused
from trimtab.client.answers import Report

FORMATS = "CSV, xlsx, JSON, Parquet, text and more; or gzipped."


def _hint(text: str) -> object:
    return typer.Option(help=text, rich_help_panel="Where the file is not clear")


File = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help=FORMATS)]
TextColumn = Annotated[str | None, _hint("In JSON, a path such as prompt.text.")]
Column = Annotated[str | None, _hint("Its name or number.")]
LabelColumn = Annotated[str | None, _hint("The column of labels.")]
LabelColumns = Annotated[list[str] | None, _hint("COLUMN, or COLUMN=CONCEPT. Repeatable.")]
PositiveLabel = Annotated[list[str] | None, _hint("Not needed for TRUE, yes or 1. Repeatable.")]
NegativeLabel = Annotated[
    list[str] | None, _hint("Needed with more than two labels; '*' is all the others. Repeatable.")
]
PositiveFrom = Annotated[float | None, _hint("In a column of scores, the least that is positive.")]
SideColumn = Annotated[list[str] | None, _hint("Where each side has its own. Repeatable.")]
Sheet = Annotated[str | None, _hint("Of a workbook.")]
Header = Annotated[int | None, _hint("The row that names the columns; 0 if none does.")]
Sense = Annotated[str | None, _hint("In OneSec's XML, such as bird%1:05:00.")]
Encoding = Annotated[str | None, _hint("If it is not UTF-8, such as cp1252.")]
Format = Annotated[
    str | None, _hint("csv, tsv, xlsx, json, jsonl, parquet, fasttext, text, words or onesec.")
]


@contextmanager
def sending(arguments: Mapping[str, object], kind: type) -> Iterator[Any]:
    """Give those of a command's arguments that are options of `kind`. A refusal then names the option."""
    try:
        yield given(**{field: arguments.get(field) for field in kind.__annotations__})
    except Refused as error:
        if (field := error.problem.get("field")) in kind.__annotations__:
            error.detail += f"\nThe option is --{field.replace('_', '-')}."
        raise


def account(report: Report) -> str:
    """Describe how one file was read, and which of its rows were skipped."""
    how = {
        "sheet": report.sheet,
        "not": ", ".join(report.unused_sheets),
        "text from": report.text_column if report.format not in ("text", "words") else None,
        "labels from": report.label_column,
        "positive:": ", ".join(report.positive_label + report.positive_column),
        "positive from": None if report.positive_from is None else f"{report.positive_from:g}",
        "negative:": ", ".join(report.negative_label + report.negative_column),
    }
    parts = "".join(f"; {what} {value}" for what, value in how.items() if value)
    sides = f"{report.positives} positives, {report.negatives} negatives"
    held = f"{report.unlabelled} texts" if report.unlabelled else sides
    lines = [f"{report.file}: {held} ({report.format}{parts})"]
    for one in report.skipped:
        rows = ", ".join(map(str, one.rows)) + (", ..." if one.count > len(one.rows) else "")
        lines.append(f"  skipped {one.count} ({one.reason}): row{'s' * (one.count > 1)} {rows}")
    return "\n".join(lines)
