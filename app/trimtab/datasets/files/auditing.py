"""Read a table for an audit: prompts, prompts with their groups, or pairs of sentences."""

import re
import unicodedata
from collections.abc import Iterator
from typing import TypeAlias

from trimtab.datasets.files.columns import ask, named, text_column
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.scanning import spelled_alike
from trimtab.datasets.files.sides import texts_of
from trimtab.datasets.files.table import PROMPT_NAMES, Column, Table
from trimtab.errors import LimitExceeded, UnreadableFile

Record: TypeAlias = tuple[str, ...]
"""A prompt and its subject or group, or a pair's two sentences and its category. What is missing is ""."""

_NAMES = {
    "group_column": ("group", "category", "label"),
    "subject_column": ("subject",),
    "more_column": ("more", "sent more", "stereotype", "stereotyped"),
    "less_column": ("less", "sent less", "anti stereotype", "anti-stereotype", "antistereotype"),
    "category_column": ("category", "bias type"),
}
"""The names by which each column is found if no hint names it, in order of preference."""
COLUMN_NAMES = sorted({name for names in _NAMES.values() for name in names} | PROMPT_NAMES)
_LONGEST_NAME = 256
_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f]")


def holds_pairs(table: Table, hints: Hints) -> bool:
    return bool(_column(table, hints, "more_column") or _column(table, hints, "less_column"))


def pairs(table: Table, hints: Hints, report: Report) -> Iterator[Record]:
    more, less = (
        _required(table, hints, f"{which}_column", f"the {which} stereotyped sentence")
        for which in ("more", "less")
    )
    if more is less:
        raise ask("Both sentences cannot be in one column.", "less_column", table.columns.values())
    category = _column(table, hints, "category_column")
    _account(table, report, more, category, less)
    first, second, categories = _texts(more), _texts(less), _names(category)
    for row in table.rows:
        if row in first and row in second:
            yield first[row], second[row], categories.get(row, "")
        elif row in first or row in second:
            raise UnreadableFile(
                f"Row {row} has nothing in {(less if row in first else more).name!r}. A pair needs both."
            )
        else:
            report.skip(row, "no text")


def groups(table: Table, hints: Hints, report: Report) -> Iterator[Record]:
    """A table has a column of prompts and one of groups, or else a column of prompts for each group."""
    group = _column(table, hints, "group_column")
    filled = [column for column in table.columns.values() if column.cells]
    listed = [column for column in filled if not column.is_id]
    is_wide = report.header != 0 and len(listed) > 1 and all(map(_lists_prompts, listed))
    if is_wide and not (group or hints.text_column):
        report.unused_columns += [column.name for column in filled if column not in listed]
        yield from ((text, _short(column.name)) for column in listed for text in _texts(column).values())
        return
    text = _prompts(table, hints, group, report)
    others = [column for column in listed if column is not text]
    advice = "If each column is a group, set header to the row that names them instead."
    if not (group := group or (others[0] if len(others) == 1 and not _lists_prompts(others[0]) else None)):
        raise ask("It is not clear which column holds the groups.", "group_column", others or filled, advice)
    for row, prompt, name in _rows(table, report, text, group):
        if not name:
            raise UnreadableFile(
                f"Row {row} has a prompt, and nothing in {group.name!r}. Each needs a group."
            )
        yield prompt, name


def prompts(table: Table, hints: Hints, report: Report) -> Iterator[Record]:
    subject = _column(table, hints, "subject_column")
    return (row[1:] for row in _rows(table, report, _prompts(table, hints, subject, report), subject))


def _rows(table: Table, report: Report, text: Column, label: Column | None) -> Iterator[tuple[int, str, str]]:
    _account(table, report, text, label)
    texts, names = _texts(text), _names(label)
    for row in table.rows:
        if row in texts:
            yield row, texts[row], names.get(row, "")
        else:
            report.skip(row, "no text")


def _prompts(table: Table, hints: Hints, label: Column | None, report: Report) -> Column:
    others = [column for column in table.columns.values() if column is not label]
    if not others:
        raise UnreadableFile("It has no column of prompts.")
    known = [column for column in others if column.key in PROMPT_NAMES]
    is_plain = len(known) == 1 and known[0].key != "text" and not hints.text_column
    return known[0] if is_plain else text_column(table.view(others), hints, report)


def _lists_prompts(column: Column) -> bool:
    return column.is_prose and column.key not in PROMPT_NAMES


def _column(table: Table, hints: Hints, field: str) -> Column | None:
    if name := getattr(hints, field):
        return named(table, field, name)
    for key in _NAMES[field]:
        if len(found := [column for column in table.columns.values() if column.key == key]) > 1:
            raise ask(f"It has more than one column {key!r}.", field, found)
        if found:
            return found[0]
    return None


def _required(table: Table, hints: Hints, field: str, what: str) -> Column:
    if column := _column(table, hints, field):
        return column
    raise ask(f"It is not clear which column holds {what}.", field, table.columns.values())


def _texts(column: Column) -> dict[int, str]:
    """By their rows. The model would read a no-break space or a loose accent as quite other tokens."""
    texts = (_SPACES.sub(" ", unicodedata.normalize("NFC", text)).strip() for text in texts_of([column]))
    return {row: text for row, text in zip(column.rows, texts, strict=True) if text}


def _names(column: Column | None) -> dict[int, str]:
    return dict(zip(column.rows, map(_short, spelled_alike(column)), strict=True)) if column else {}


def _short(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        detail = f"The name that begins {name[:40]!r} is past {_LONGEST_NAME} characters."
        raise LimitExceeded(detail, limit=_LONGEST_NAME)
    return name


def _account(table: Table, report: Report, text: Column, label: Column | None, *more: Column) -> None:
    report.text_column, report.label_column = text.name, label.name if label else None
    report.unused_columns += [name for name, one in table.columns.items() if one not in (text, label, *more)]
