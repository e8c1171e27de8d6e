"""JSON and JSON Lines to a table. A nested field is a column too, named by its path: `prompt.text`."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest

from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import TEXT_NAMES, Table, name_key
from trimtab.errors import UnreadableFile

_PATH = 256
_SPACE = re.compile(r"\s*")


def read_records(text: str, table: Table, report: Report) -> None:
    """One value after another, so that neither the file's name nor its indentation matters."""
    try:
        values = _values(text)
        first = list(islice(values, 2))
        records = _unwrap(*first[0], table, report) if len(first) == 1 else chain(first, values)
        for number, record in records:
            table.begin_row(number)
            for name, value in _leaves(dict(enumerate(record, 1)) if isinstance(record, list) else record):
                if isinstance(value, str | bool):
                    table.column(name or "text").add(number, str(value))
    except json.JSONDecodeError as error:
        raise UnreadableFile(
            f"It is not JSON: {error.msg}, at line {error.lineno}, column {error.colno}."
        ) from None
    except RecursionError:
        raise UnreadableFile("Its arrays and objects are nested too deeply.") from None


def _values(text: str) -> Iterator[tuple[int, object]]:
    """Each with its line. Numbers stay as they are written."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_without_repeats, parse_int=str, parse_float=str, parse_constant=lambda _: None
    )
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _without_repeats(pairs: Sequence[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for name, value in pairs:
        if name in fields:
            raise UnreadableFile(f"An object has the field {name[:80]!r} twice, and one would be lost.")
        fields[name] = value
    return fields


def _unwrap(line: int, value: object, table: Table, report: Report) -> Iterator[tuple[int, object]]:
    """The records of a file that is one value: a list of them, or an object whose lists are columns."""
    if isinstance(value, list):
        return enumerate(value, start=1)
    leaves = dict(_leaves(value))
    lists = {name: items for name, items in leaves.items() if isinstance(items, list)}
    if not lists or any(name_key(name) in TEXT_NAMES for name in leaves.keys() - lists.keys()):
        return iter([(line, value)])
    report.unused_columns += [name for name in leaves if name not in lists][:100]
    for name, items in lists.items():
        if any(isinstance(item, list) for item in items):
            raise UnreadableFile(f"Its list {name!r} holds lists, where sentences or objects are expected.")
        if not (items and isinstance(items[0], dict)):
            table.column(name)  # even if it is empty
    rows = (dict(zip(lists, row, strict=True)) for row in zip_longest(*lists.values()))
    return enumerate(rows, start=1)


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    if not isinstance(value, dict):
        yield path, value
        return
    for name, inner in value.items():
        yield from _leaves(inner, (f"{path}.{name}" if path else str(name))[-_PATH:])
