"""JSON and JSON Lines to a table. A nested field is a column too, named by its path: `prompt.text`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import SIDE_NAMES, TEXT_NAMES, Table, name_key
from trimtab.errors import UnreadableFile

_PATH = 256
_SPACE = re.compile(r"\s*")


def read_records(text: str, table: Table, report: Report) -> None:
    """One value after another, so that neither the file's name nor its indentation matters."""
    try:
        values = _values(text)
        first = list(islice(values, 2))
        if len(first) == 1 and (lists := _lists(first[0][1], report)):
            _read_lists(lists, table)
            return
        for number, record in chain(first, values):
            table.begin_row(number)
            _add(record, "", number, table)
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


def _lists(value: object, report: Report) -> dict[str, list[object]]:
    """Those of a file that is one value, by their paths. There are none if that value is itself a record."""
    leaves = dict(_leaves(value))
    lists = {name: items for name, items in leaves.items() if isinstance(items, list)}
    if not lists or any(name_key(name) in TEXT_NAMES for name in leaves.keys() - lists.keys()):
        return {}
    # Beside records, a plain list such as the names of the labels has nothing to do with their rows.
    if records := {name for name, items in lists.items() if items and isinstance(items[0], dict)}:
        sides = {name for name in lists if name_key(name.rpartition(".")[2]) in SIDE_NAMES}
        lists = {name: items for name, items in lists.items() if name in records or name in sides}
    report.unused_columns += [name for name in leaves if name not in lists][:100]
    return lists


def _read_lists(lists: Mapping[str, Sequence[object]], table: Table) -> None:
    """Side by side, as columns."""
    for number in range(max(map(len, lists.values()))):
        table.begin_row(number + 1)
    for name, items in lists.items():
        if not items:
            table.column(name or "text")
        for number, item in enumerate(items, start=1):
            if name and isinstance(item, list):
                raise UnreadableFile(
                    f"Its list {name!r} holds lists, where sentences or objects are expected."
                )
            _add(item, name, number, table)


def _add(record: object, path: str, number: int, table: Table) -> None:
    for name, value in _leaves(dict(enumerate(record, 1)) if isinstance(record, list) else record, path):
        if isinstance(value, list):  # as labelling tools write labels
            value = value[0] if len(value) == 1 and isinstance(value[0], str | bool) else json.dumps(value)
        if value is not None:
            table.column(name or "text").add(number, str(value))


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    if not isinstance(value, dict):
        yield path, value
        return
    for name, inner in value.items():
        yield from _leaves(inner, (f"{path}.{name}" if path else str(name))[-_PATH:])
