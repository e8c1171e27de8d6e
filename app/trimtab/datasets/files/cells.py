"""Read cells that hold more than plain text: a conversation, a list of tokens, or several labels."""

import ast
import json
import re
import reprlib
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from trimtab.datasets.files.table import FASTTEXT_LABEL, TRUTHS, Column, label_key

NO_LABELS = "[]"
"""The label of a row whose list of labels is empty."""

_SPEAKERS = {"human": "user", "gpt": "assistant", "developer": "system"}
_RUN_NAMES = {"text", "content", "message", "body", "parts", "runs"}
_MEDIA = re.compile(r"image|audio|video|file|emoji|sticker")
_ROLES = {*_SPEAKERS, *_SPEAKERS.values()}


def structure(cell: str) -> list[object] | dict[object, object] | None:
    """Parse the list or object that a cell spells, in JSON or as pandas writes it, or return None."""
    if cell[0] + cell[-1] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval):
            with (
                suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
                warnings.catch_warnings(action="ignore"),
            ):
                # NumPy puts no commas between strings, and Python would join them into one.
                value = parse(re.sub(r"'\s+'", "', '", cell) if re.match(r"\['[^']*'\s+'", cell) else cell)
                if isinstance(value, tuple):
                    return [*value]
                return value if isinstance(value, list | dict) else None
    return None


def plain_items(value: object) -> list[str] | None:
    """Return the items of a list that holds no lists or objects, or None for any other value.

    Label Studio's wrapper `{"choices": ...}` is taken off first.
    """
    if isinstance(value, dict) and value.keys() == {"choices"}:
        value = value["choices"]
    if isinstance(value, list) and not any(isinstance(item, list | tuple | dict) for item in value):
        return [str(item) for item in value if item is not None]
    return None


def turns(value: object) -> list[tuple[str, str]] | None:
    """Return a conversation's roles and texts, or None if the value is no conversation.

    It may be in OpenAI's or ShareGPT's shape. System messages are left out.
    """
    if not isinstance(value, list) or not any(
        isinstance(one, dict) and ("content" in one or "value" in one) for one in value
    ):
        return None
    found = []
    for message in value:
        if not isinstance(message, dict):
            return None
        role, said = message.get("role") or message.get("from"), message.get("content", message.get("value"))
        if not ("role" in message or "value" in message or str(role).lower() in _ROLES):
            return None  # people's messages, each a text of its own
        if isinstance(said, list):
            texts = (part.get("text") if isinstance(part, dict) else part for part in said)
            said = "\n".join(text for text in texts if isinstance(text, str))
        if not (isinstance(role, str) and isinstance(said, str | None)):
            return None
        if (role := _SPEAKERS.get(role.lower(), role.lower())) != "system" and said:
            found.append((role, said))
    return found


def rich_text(path: str, value: object) -> str | None:
    """Join a text that comes in runs, some of them objects with a `type` such as a link, or return None."""
    key = path.rpartition(".")[2]
    if not (isinstance(value, list) and key in _RUN_NAMES and any(isinstance(one, dict) for one in value)):
        return None
    runs = [_run(one, key) if isinstance(one, dict) else one for one in value]
    return "".join(map(str, runs)) if all(type(run) is str for run in runs) else None


def _run(run: dict[str, object], key: str) -> object:
    """A run's text, which a picture lacks. An object with an `id` is a record, and no run."""
    kind = run.get("type") or run.get("content_type") or (key in ("parts", "runs") and next(iter(run), ""))
    return run.get("text", "" if _MEDIA.search(str(kind)) else None) if kind and "id" not in run else None


def add_value(column: Column, row: int, value: object) -> None:
    """Add a record's value as a cell."""
    if not isinstance(value, list | dict):
        column.add(row, str(value), value)
    elif (said := turns(value)) is not None:
        column.add(row, "\n".join(text for _, text in said), value)
    elif (text := rich_text(column.name, value)) is not None:
        column.add(row, text)
    elif (items := plain_items(value)) is not None:
        column.has_lists = True
        column.add(row, items[0] if len(items) == 1 else json.dumps(items, ensure_ascii=False), value)
    else:
        column.has_objects = True
        column.add(row, reprlib.repr(value), value)


def as_text(value: object) -> str | None:
    """Return the text of a conversation, of runs or of tokens, or None for any other list or object."""
    runs: list[Any] = value if isinstance(value, list) else [value]
    if all(isinstance(one, dict) and [k for k in one if type(one[k]) is str] == ["text"] for one in runs):
        return "".join(one["text"] for one in runs)
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    if (said := turns(value)) is not None:
        return "\n".join(text for _, text in said)
    items = plain_items(value)
    return None if items is None or (len(items) > 1 and all(map(str.isdigit, items))) else " ".join(items)


def labels_by_cell(cells: Collection[str], asked: Iterable[str]) -> dict[str, list[str]]:
    """Split each of a column's distinct cells into its labels.

    No cell is split if `asked` names one with several labels as a whole, or if the lists are votes or one-hot
    vectors, whose items do not name labels.
    """
    whole, named = {cell: [cell] for cell in cells}, set(map(label_key, asked))
    separator = _separator(cells, named)
    held = {cell: _labels(cell, separator) for cell in cells}
    several = {label_key(cell): set(map(label_key, its)) for cell, its in held.items() if len(its) > 1}
    repeats = any(len(set(its)) < len(its) for its in held.values())
    if repeats or several.keys() & named or (several and set().union(*several.values()) <= TRUTHS.keys()):
        return whole
    return held


def _labels(cell: str, separator: str | None) -> list[str]:
    if (items := plain_items(structure(cell))) is None:
        items = FASTTEXT_LABEL.findall(cell) or (cell.split(separator) if separator else [cell])
    return [item.strip() for item in items if item.strip()] or [NO_LABELS]


def _separator(cells: Collection[str], named: set[str]) -> str | None:
    """Find the character that separates the labels within these cells, if any does.

    A comma, a hash or a line break may be part of a label, so it counts only beside a label that is known by
    itself.
    """
    bare = [cell for cell in cells if cell[0] not in "[{"]
    known = named | set(map(label_key, bare))
    for separator in ";|\n,#":
        # With one comma between two numbers, a cell may be a decimal.
        for cell in (cell for cell in bare if separator in cell and not re.fullmatch(r"-?\d+,\d+", cell)):
            if separator in ";|" or known.intersection(map(label_key, cell.split(separator))):
                return separator
    return None
