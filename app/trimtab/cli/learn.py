"""`trimtab learn` uploads a file of sentences as a concept."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli.calling import AsJson, Key, Url, Wait, calling, given, watch
from trimtab.cli.concepts import describe
from trimtab.cli.output import note, print_json, say
from trimtab.client import DryRun, Refused
from trimtab.client.answers import Report
from trimtab.client.client import DEFAULT_URL
from trimtab.client.options import FileOptions

_PANEL = "Where the file is not clear"


def _hint(text: str) -> object:
    return typer.Option(help=text, rich_help_panel=_PANEL)


def learn(
    name: Annotated[str, typer.Argument(help="The concept. An old name gets a new version.")],
    file: Annotated[
        Path,
        typer.Argument(
            exists=True, dir_okay=False, help="CSV, xlsx, JSON, Parquet, text and more; or gzipped."
        ),
    ],
    negatives: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A file of them; all of FILE is then positive."),
    ] = None,
    base: Annotated[str | None, typer.Option(help="A version to add these to, as corrections.")] = None,
    activate: Annotated[bool, typer.Option(help="Make the version the active one when it is ready.")] = True,
    steering: Annotated[
        bool | None, typer.Option(help="--no-steering learns the detector alone, which is far quicker.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be read, and store nothing.")
    ] = False,
    wait: Wait = True,
    text_column: Annotated[str | None, _hint("In JSON, a path such as prompt.text.")] = None,
    label_column: Annotated[str | None, _hint("The column of labels.")] = None,
    positive_label: Annotated[list[str] | None, _hint("Not needed for TRUE, yes or 1. Repeatable.")] = None,
    negative_label: Annotated[
        list[str] | None, _hint("Needed with more than two labels; '*' is all the others. Repeatable.")
    ] = None,
    positive_from: Annotated[
        float | None, _hint("In a column of scores, the least that is positive.")
    ] = None,
    positive_column: Annotated[list[str] | None, _hint("Where each side has its own. Repeatable.")] = None,
    negative_column: Annotated[list[str] | None, _hint("The same.")] = None,
    sheet: Annotated[str | None, _hint("Of a workbook.")] = None,
    header: Annotated[int | None, _hint("The row that names the columns; 0 if none does.")] = None,
    sense: Annotated[str | None, _hint("In OneSec's XML, such as bird%1:05:00.")] = None,
    encoding: Annotated[str | None, _hint("If it is not UTF-8, such as cp1252.")] = None,
    format: Annotated[
        str | None, _hint("csv, tsv, xlsx, json, jsonl, parquet, fasttext, text, words or onesec.")
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Teach the server a concept from a file."""
    arguments = locals()
    options = given(**{field: arguments[field] for field in FileOptions.__annotations__})
    with calling(url, key, as_json) as client:
        try:
            if dry_run:
                found = client.dry_run(name, file, negatives, **options)
                return print_json(found) if as_json else _preview(found)
            concept = client.learn_file(name, file, negatives, wait=False, **options)
        except Refused as error:
            if (field := error.problem.get("field")) in FileOptions.__annotations__:
                error.detail += f"\nThe option is --{field.replace('_', '-')}."
            raise
        for report in concept.read:
            note(_account(report))
        if wait:
            concept = watch(client, concept, concept.reference)
        return print_json(concept) if as_json else describe(concept)


def _preview(found: DryRun) -> None:
    for report in found.read:
        say(_account(report))
    for side, examples in found.examples.items():
        say(f"{getattr(found, side)} {side} would be used" + (", such as:" if examples else "."))
        for example in examples:
            say(f"  {' '.join(example.split())[:100]}")
    for warning in found.warnings:
        say(f"Warning: {warning}")
    say("Nothing was stored.")


def _account(report: Report) -> str:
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
    lines = [
        f"{report.file}: {report.positives} positives, {report.negatives} negatives ({report.format}{parts})"
    ]
    for one in report.skipped:
        rows = ", ".join(map(str, one.rows)) + (", ..." if one.count > len(one.rows) else "")
        lines.append(f"  skipped {one.count} ({one.reason}): row{'s' * (one.count > 1)} {rows}")
    return "\n".join(lines)
