"""Find several concepts in one table: one for each column of labels, or for each value of a single one."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from trimtab.datasets.files.cells import NO_LABELS, labels_by_cell
from trimtab.datasets.files.columns import ask, label_column, named
from trimtab.datasets.files.hints import Hints, question
from trimtab.datasets.files.labels import ALL_OTHERS
from trimtab.datasets.files.scores import are_scores, ask_for_cut_off
from trimtab.datasets.files.table import LABEL_NAMES, SAMPLE, TRUTHS, Column, Table, label_key
from trimtab.datasets.files.votes import as_votes
from trimtab.errors import UnclearFile

_NAME_CHARACTERS = 64
_UNKNOWN = {"na", "n/a", "#n/a", "<na>", "nan", "null"}


def without_unknown_labels(table: Table, text: Column) -> Table:
    """A view in which a label that only says that it is missing, such as NA, is an empty cell."""

    def known(column: Column) -> Column:
        if column is text or column.is_prose:
            return column
        unknown = _UNKNOWN | ({"-1"} if column.labels - _UNKNOWN == {"-1", "0", "1"} else set())
        if not column.labels & unknown:
            return column
        return column.with_cells((row, cell) for row, cell in column if label_key(cell) not in unknown)

    return table.view(map(known, table.columns.values()))


def concepts_of(table: Table, text: Column, hints: Hints) -> Iterator[tuple[str, Hints]]:
    """Yield each concept's name, with the hints under which the table is that concept's upload."""
    columns = label_columns(table, hints.label_columns)
    columns = columns or [(one, None) for one in _obvious(table, text, hints)]
    hints, (first, name) = replace(hints, text_column=text.name), columns[0]
    spare = (f"{hints.unnamed}-{number}" for number in (count(1) if hints.unnamed else ()))
    if len(columns) > 1 or name or first.is_yes_or_no or hints.positive_from is not None:
        for column, name in columns:
            own = replace(hints, label_column=column.name)
            yield concept_name(name or column.name, "label_column", spare), own
        return
    if are_scores(first):
        raise ask_for_cut_off(first)
    for value, name in _values(first, hints):
        own = replace(hints, label_column=first.name, positive_label=[value], negative_label=[ALL_OTHERS])
        yield concept_name(name or value.removeprefix("__label__"), "positive_label", spare), own


def label_columns(table: Table, given: Sequence[str]) -> list[tuple[Column, str | None]]:
    """Find the columns that are given as `H` or as `H=hate`, each with the name after its equals sign."""
    pairs = ((one, None) if one in table.columns else split_name(one) for one in given)
    return [(named(table, "label_column", column), name) for column, name in pairs]


def split_name(given: str) -> tuple[str, str | None]:
    what, _, name = given.rpartition("=")
    return (what.strip(), name.strip()) if what.strip() and name.strip() else (given, None)


def values_of(column: Column) -> dict[str, str]:
    """The labels in a column, in the order of their first use, by their `label_key`."""
    found: dict[str, str] = {}
    for labels in labels_by_cell(dict.fromkeys(as_votes(column, Hints()).cells), ()).values():
        for label in labels:
            found.setdefault(label_key(label), label)
    found.pop(NO_LABELS, None)
    return found


def as_name(label: str) -> str:
    """Spell a label as a concept's name: `Hate / threat` becomes `Hate_threat`. It may come out empty."""
    bare = "".join(one for one in unicodedata.normalize("NFKD", label) if not unicodedata.combining(one))
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", bare).strip("_.-")[:_NAME_CHARACTERS]


def concept_name(label: str, field: str, spare: Iterator[str]) -> str:
    if name := as_name(label) or next(spare, ""):
        return name
    raise UnclearFile(
        f"No concept's name can be made of {label[:60]!r}, since a name has Latin letters and digits. "
        f"Give one, by setting {field} to {label[:60] + '=NAME'!r}.",
        field=field,
    )


def _obvious(table: Table, text: Column, hints: Hints) -> list[Column]:
    """All columns of yes and no, if there are several and none is named as labels. Or else an upload's."""
    others = [column for column in table.columns.values() if column is not text]
    flags = [one for one in others if one.origin == "row" and _is_mostly_flags(one)]
    flags = [one for one in flags if any(map(TRUTHS.get, one.labels))]
    flags = [one for one in flags if len(one.labels) > 1 or len(one.rows) < len(table.rows)]
    if len(flags) > 1 and not (table.known_labels or any(column.key in LABEL_NAMES for column in others)):
        return flags
    if others and (found := label_column(table, text, replace(hints, text_column=None))):
        return [found]
    if others:
        raise ask("It is not clear which columns hold the labels.", "label_column", others)
    raise UnclearFile("It has no column of labels, so it holds only one concept. Upload it to /concepts.")


def _is_mostly_flags(column: Column) -> bool:
    """A column with one wrong cell counts, so that the cell is asked about and no concept is dropped."""
    sample = column.cells[:SAMPLE]
    return column.is_yes_or_no or sum(label_key(cell) in TRUTHS for cell in sample) > 0.8 * len(sample)


def _values(column: Column, hints: Hints) -> list[tuple[str, str | None]]:
    """The values that become concepts, each with any name that it was given."""
    found = values_of(column)
    chosen = [(one, None) if label_key(one) in found else split_name(one) for one in hints.positive_label]
    left_out = {label_key(one): one for one in hints.negative_label if one != ALL_OTHERS}
    asked = {"positive_label": [one for one, _ in chosen], "negative_label": [*left_out.values()]}
    for field, labels in asked.items():
        if missing := [one for one in labels if label_key(one) not in found]:
            problem = f"Its column {column.name!r} has no label {missing[0]!r}."
            raise question(problem, field, dict.fromkeys(found.values(), ""))
    if values := chosen or [(label, None) for key, label in found.items() if key not in left_out]:
        return values
    raise UnclearFile(f"Its column {column.name!r} has no label to make a concept of.", field="label_column")
