"""Find each concept's labels in a scanned table. A backlog has none, and is scanned all the same."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from trimtab.datasets.files.batch import as_name, label_columns, values_of, without_unknown_labels
from trimtab.datasets.files.columns import label_column
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.labels import ALL_OTHERS
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.sides import sides_by_row
from trimtab.datasets.files.table import LABEL_NAMES, Column, Table
from trimtab.errors import UnclearFile

Sides: TypeAlias = tuple[str, Mapping[int, bool | str]]
"""A column's name, and for each labelled row whether it is positive, or why it is neither."""


def scan_labels(
    table: Table, text: Column, sliced: Column | None, hints: Hints, concepts: Sequence[str], report: Report
) -> tuple[dict[str, Sides], list[str]]:
    """The labels of the concepts that have any, and warnings.

    A doubt is only a warning, unless the form speaks of labels.
    """
    if hints.no_labels:
        return {}, []
    table = without_unknown_labels(table, text)
    try:
        columns, warnings = _columns(table, text, sliced, hints, concepts)
        asked = _hints(columns, hints)
        sides = {
            name: (columns[name].name, sides_by_row(table, text, columns[name], its, report))
            for name, its in asked.items()
        }
    except UnclearFile as doubt:
        if hints.label_columns or hints.names_sides:
            raise
        report.label_column = None
        sides, warnings = {}, [f"No labels were read. {doubt.detail.partition(' If every row')[0]}"]
    if sides and (others := [name for name in dict.fromkeys(concepts) if name not in sides]):
        warnings.append(f"The file has no labels for {', '.join(others)}.")
    return sides, warnings


def _columns(
    table: Table, text: Column, sliced: Column | None, hints: Hints, concepts: Sequence[str]
) -> tuple[dict[str, Column], list[str]]:
    """Each concept's column, with a warning if that is a guess."""
    given, keys = label_columns(table, hints.label_columns), set(map(_key, concepts))
    if len(given) == 1 and not given[0][1]:
        return dict.fromkeys(concepts, given[0][0]), []
    filled = (one for one in table.columns.values() if one.cells and one.origin != "file")
    flags = ((one, None) for one in filled if one.is_yes_or_no)
    own = {_key(name or column.name): column for column, name in given or flags}
    if given and (stray := [column.name for key, column in own.items() if key not in keys]):
        raise UnclearFile(
            f"Its column {stray[0]!r} belongs to none of the scan's concepts. Say whose it is, as in "
            f"{stray[0] + '=' + concepts[0]!r}.",
            field="label_column",
        )
    if keys & own.keys():
        odd = [] if given else [name for name in table.columns if _key(name) in keys - own.keys()]
        warnings = [f"Its column {name!r} was not read, since it holds more than yes and no." for name in odd]
        return {name: own[_key(name)] for name in concepts if _key(name) in own}, warnings
    aside = sliced.name if sliced and sliced.key not in LABEL_NAMES else None
    others = table.view(one for name, one in table.columns.items() if name != aside)
    if not (found := label_column(others, text, replace(hints, text_column=text.name, concept=concepts[0]))):
        return {}, []
    is_plain = found.key in LABEL_NAMES or found in table.known_labels or hints.names_sides
    guess = f"Its column {found.name!r} was taken for the labels. If it holds none, ignore the measures."
    return dict.fromkeys(concepts, found), [] if is_plain else [guess]


def _hints(columns: Mapping[str, Column], hints: Hints) -> dict[str, Hints]:
    """How to read each concept's column. If it has some concepts' names as labels, the others get none."""
    plain, by_name = {}, {}
    for name, column in columns.items():
        plain[name] = its = replace(hints, corrections=len(column.labels) == 1)  # a test may have one class
        if hints.names_sides or column.is_yes_or_no or column.has_objects:
            by_name[name] = its
        elif own := [label for label in values_of(column).values() if _key(label) == _key(name)]:
            by_name[name] = replace(its, positive_label=own, negative_label=[ALL_OTHERS])
    return by_name or plain


def _key(name: str) -> str:
    return as_name(name.removeprefix("__label__")).lower().replace("-", "_")
