"""`trimtab scan` scores every row of a file, and with labels tests the detectors."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import files
from trimtab.cli.calling import AsJson, Key, Url, Wait, calling, watch
from trimtab.cli.output import excerpt, note, print_json, print_table, say
from trimtab.client import Scan
from trimtab.client.client import DEFAULT_URL
from trimtab.client.moderation import ConceptSummary, Slice
from trimtab.client.options import ScanOptions

_MISTAKES_SHOWN = 3
_RATES = {"precision": "Precision", "recall": "Recall", "false_positive_rate": "False alarms"}
_RANKING = {"auroc": "AUROC", "average_precision": "Average precision"}


def scan(
    file: Annotated[Path | None, typer.Argument(exists=True, dir_okay=False, help=files.FORMATS)] = None,
    concepts: Annotated[
        list[str] | None, typer.Option("--concept", "-c", help="NAME or NAME@VERSION. Repeatable.")
    ] = None,
    policy: Annotated[str | None, typer.Option(help="Use its guards, in place of concepts.")] = None,
    slice_column: Annotated[str | None, typer.Option(help="Measure each of its values by itself.")] = None,
    no_labels: Annotated[bool, typer.Option("--no-labels", help="Read no labels from the file.")] = False,
    csv: Annotated[
        Path | None,
        typer.Option("--csv", "--output", "-o", dir_okay=False, help="Save the scored rows here."),
    ] = None,
    scan_id: Annotated[
        str | None, typer.Option("--id", help="Show an earlier scan, in place of FILE.")
    ] = None,
    wait: Wait = True,
    text_column: files.TextColumn = None,
    label_column: files.LabelColumns = None,
    positive_label: files.PositiveLabel = None,
    negative_label: files.NegativeLabel = None,
    positive_from: files.PositiveFrom = None,
    positive_column: files.SideColumn = None,
    negative_column: files.SideColumn = None,
    sheet: files.Sheet = None,
    header: files.Header = None,
    sense: files.Sense = None,
    encoding: files.Encoding = None,
    format: files.Format = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Score every row of a file. If it has labels, measure how well the concepts do."""
    arguments = locals()
    with calling(url, key, as_json) as client, files.sending(arguments, ScanOptions) as options:
        if csv and (not wait or not csv.parent.is_dir() or (file and csv.exists() and csv.samefile(file))):
            raise ValueError("--csv needs --wait, a folder that exists, and another file than FILE.")
        if scan_id and not file:
            found = client.scan(scan_id)
        elif file and not scan_id and bool(concepts) != bool(policy):
            found = client.run_scan(file, concepts or (), wait=False, **options)
        else:
            raise ValueError("Give FILE with either --concept or --policy. Or give --id alone.")
        if wait:
            found = watch(client, found, f"Scan {found.id}")
        if csv:
            client.scan_csv(found.id, csv)
        if as_json:
            return print_json(found)
        _describe(found)
        return note(f"To save the rows: trimtab scan --id {found.id} --csv FILE") if not csv else None


def _describe(found: Scan) -> None:
    say(f"Scan {found.id} of {found.rows} rows is {found.status}.")
    summary = found.summary or {}
    labelled = any(found.label_columns.values())
    names = _RANKING | _RATES if labelled else {}
    if summary:
        print_table(
            ["Concept", "Threshold", "Flagged", *(["Labels from"] * labelled), *names.values()],
            [
                [
                    found.concepts[key],
                    its.threshold,
                    its.flagged,
                    *([found.label_columns[key] or "-"] * labelled),
                ]
                + [_estimate(its, name) for name in names]
                for key, its in summary.items()
            ],
        )
    for key, its in summary.items():
        _details(key, its, found.slice_column or "")
    for one in found.comparisons:
        gain = ""
        if one.auroc_gain is not None and one.auroc_gain_interval:
            gain = " Its AUROC differs by {:+.3f} ({:+.3f} to {:+.3f}).".format(
                one.auroc_gain, *one.auroc_gain_interval
            )
        say(
            f"\n{one.after} flags {one.newly_flagged} rows that {one.before} does not, and passes "
            f"{one.no_longer_flagged} that it flags.{gain}"
        )
    for warning in found.warnings:
        say(f"Warning: {warning}")


def _details(key: str, summary: ConceptSummary, slice_column: str) -> None:
    if summary.slices:
        rates = _RATES if summary.positives or summary.negatives else {}
        say(f"\n{key}, by slice:")
        print_table(
            [slice_column, "Rows", "Flagged", *rates.values()],
            [
                [value or "(empty)", its.rows, its.flagged, *(_estimate(its, name) for name in rates)]
                for value, its in summary.slices.items()
            ],
        )
    for what, mistakes in (("false alarms", summary.worst_false_alarms), ("misses", summary.worst_misses)):
        if mistakes:
            say(f"\nThe worst {what} of {key}:")
        for one in mistakes[:_MISTAKES_SHOWN]:
            say(f"  {one.score:.2f}  row {one.row}: {excerpt(one.text)}")


def _estimate(measured: Slice, name: str) -> str:
    """A measure with its 95% interval."""
    value = getattr(measured, name)
    return "-" if value is None else "{:.3f} ({:.2f}-{:.2f})".format(value, *measured.intervals[name])
