"""Which column holds the text, which the labels, and which a whole side."""

import re
from collections.abc import Iterable

from trimtab.datasets.files.hints import Hints, question
from trimtab.datasets.files.table import (
    LABEL_NAMES,
    LOOSE_TEXT_NAMES,
    SAMPLE,
    SIDE_NAMES,
    TEXT_NAMES,
    TRUTHS,
    Column,
    Table,
    name_key,
)
from trimtab.errors import UnclearFile

_MOST_LABELS = 20


def named(table: Table, field: str, name: str) -> Column:
    if name in table.columns:
        return table.columns[name]
    found = [column for column in table.columns.values() if name_key(column.name) == name_key(name)]
    found = found or [column for column in table.columns.values() if column.key == name_key(name)]
    if len(found) != 1:
        raise ask(
            f"It has {'more than one' if found else 'no'} column {name!r}.", field, table.columns.values()
        )
    return found[0]


def side_columns(table: Table, hints: Hints) -> tuple[list[Column], list[Column]]:
    """Both are empty unless the file has a column for a side."""
    if hints.positive_column or hints.negative_column:
        if not hints.positive_column:
            raise ask("It is not said which column is positive.", "positive_column", table.columns.values())
        positive = [named(table, "positive_column", name) for name in hints.positive_column]
        return positive, [named(table, "negative_column", name) for name in hints.negative_column]
    if hints.text_column or hints.label_column or hints.positive_label or hints.negative_label:
        return [], []

    def sides(column: Column) -> set[bool]:
        parts = map(name_key, column.name.split("."))
        return {SIDE_NAMES[part] for part in parts if part in SIDE_NAMES}

    columns = [column for column in table.columns.values() if not column.is_id]
    if any(column.key in TEXT_NAMES and not sides(column) and column.is_prose for column in columns):
        return [], []
    positive, negative = ([one for one in columns if sides(one) == {side}] for side in (True, False))
    others = [column for column in columns if not sides(column)]
    if not (positive or negative) or any(one.cells and one.is_yes_or_no for one in positive + negative):
        return [], []
    if len(positive) != 1 or len(negative) > 1:
        raise ask("It is not clear which column is positive.", "positive_column", columns)
    if others and not negative:
        advice = "If none is, set positive_column alone."
        raise ask(
            "It is not clear which column is negative.",
            "negative_column",
            others,
            advice,
            positive_column=positive[0].name,
        )
    return positive, negative


def text_column(table: Table, hints: Hints) -> Column:
    if hints.text_column:
        return named(table, "text_column", hints.text_column)
    label = named(table, "label_column", hints.label_column) if hints.label_column else None
    columns = [column for column in table.columns.values() if column is not label]
    found = (
        [column for column in columns if column.key in TEXT_NAMES]
        or [column for column in columns if column.is_prose or column.key in LOOSE_TEXT_NAMES]
        or [one for one in columns if one.cells and _could_be_words(one)]
    )
    if len(found) == 1:
        return found[0]
    advice = "If each side has a column of its own, set positive_column and negative_column instead."
    raise ask("It is not clear which column holds the text.", "text_column", [*found, *columns], advice)


def label_column(table: Table, text: Column, hints: Hints) -> Column | None:
    """None if every row is positive."""
    if hints.label_column:
        return named(table, "label_column", hints.label_column)
    others = [column for column in table.columns.values() if column is not text]
    found = [column for column in others if column.key in LABEL_NAMES]
    others = [column for column in others if column.cells and not column.is_id]
    labelled = hints.positive_label or hints.negative_label
    if not found:
        found = [column for column in others if _could_be_labels(column)]
        if len(others) > 1:  # a flag that is always set may be about anything
            found = [column for column in found if not all(map(TRUTHS.get, column.labels))]
        if not labelled and any(
            len(column.labels) > 1 for column in found
        ):  # a flag beside scores is no label
            found += [column for column in others if column not in found and _holds_scores(column)]
    if len(found) == 1:
        return found[0]
    if labelled and not others:
        raise UnclearFile("It has no column of labels. Leave positive_label out.", field="positive_label")
    if found or labelled or (others and not hints.text_column):
        advice = f"If every row is positive, set positive_column to {text.name!r} instead."
        raise ask(
            "It is not clear which column holds the labels.",
            "label_column",
            found or others,
            advice,
            text_column=text.name,
        )
    return None


def _could_be_words(column: Column) -> bool:
    has_letters = any(character.isalpha() for cell in column.cells[:SAMPLE] for character in cell)
    return has_letters and not (column.is_yes_or_no or column.is_id or column.key in LABEL_NAMES)


def _could_be_labels(column: Column) -> bool:
    if column.is_prose and len(column.cells) > SAMPLE:  # without a look at all its cells
        return False
    few = min(max(_MOST_LABELS, len(column.cells) // 50), len(column.cells) - 1)
    return column.is_yes_or_no or len(column.labels) == 2 or 2 < len(column.labels) <= few


def _holds_scores(column: Column) -> bool:
    return all(re.fullmatch(r"[01]([.,]\d+)?|\d[.,]?\d*e-\d+", cell) for cell in column.cells[:SAMPLE])


def ask(problem: str, field: str, columns: Iterable[Column], advice: str = "", **facts: str) -> UnclearFile:
    notes = {one.name: f"such as {one.cells[0][:40]!r}" if one.cells else "empty" for one in columns}
    return question(problem, field, notes, advice, **facts)
