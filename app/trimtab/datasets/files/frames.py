"""Read a table that is one JSON value, as pandas' `to_json` writes it in its several orients."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trimtab.datasets.files.cells import turns
from trimtab.datasets.files.header import names_columns
from trimtab.datasets.files.nesting import objects_in
from trimtab.datasets.files.table import SIDE_NAMES, is_prose, is_sentence, name_key
from trimtab.errors import UnreadableFile


def frame_records(value: object) -> Sequence[object] | None:
    """Return the table's rows as records, or None if the value has none of the known shapes."""
    if isinstance(value, list):
        if value and all(isinstance(page, list) and not turns(page) for page in value):
            records = [one for page in value for one in page]
            if records and all(isinstance(one, dict) for one in records):  # an API's pages
                return records
        return _below_header(value) if value and turns(value) is None else None
    if not (isinstance(value, dict) and value):
        return None
    if isinstance(columns := value.get("columns"), list) and isinstance(rows := value.get("data"), list):
        return _named(columns, rows) if all(isinstance(row, list) for row in rows) else None  # "split"
    if value.keys() == {"schema", "data"} and isinstance(value["data"], list):  # "table"
        return value["data"]
    if all(isinstance(inner, dict) for inner in value.values()):
        return _by_two_keys(value)
    if _are_numbers(value):  # a series
        return list(value.values())
    if len(value) > 1 and is_prose(list(value)) and not names_columns(list(value)) and _are_labels(value):
        return [{"text": text, "label": label} for text, label in value.items()]
    return None


def _below_header(rows: list[Any]) -> Sequence[object]:
    """Name the cells of a list of rows by its first row, if that is a header."""
    first = rows[0]
    if isinstance(first, list) and all(isinstance(cell, str) and not is_sentence(cell) for cell in first):
        return _named(first, rows[1:]) if names_columns(first) else rows
    return rows


def _named(columns: Sequence[object], rows: Sequence[object]) -> list[object]:
    if len(set(map(str, columns))) < len(columns):
        raise UnreadableFile("Two of its columns have one name, and one would be lost.")
    records: list[object] = []
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, list) or len(row) != len(columns):
            raise UnreadableFile(f"Row {number} does not have the {len(columns)} cells that are named.")
        records.append(dict(zip(map(str, columns), row, strict=True)))
    return records


def _by_two_keys(value: Mapping[str, Mapping[str, object]]) -> list[object] | None:
    """Read `{column: {row: cell}}`, which is pandas' default, or `{row: {column: cell}}`, into records."""
    outer, inner = list(value), list(dict.fromkeys(key for cells in value.values() for key in cells))
    even = all(len(cells) == len(inner) for cells in value.values())
    flat = any(not isinstance(cell, list | dict) for cells in value.values() for cell in cells.values())
    if _are_numbers(outer) != _are_numbers(inner):
        rows_outside = _are_numbers(outer)
    elif not (even and flat) or max(len(outer), len(inner)) < 3:
        return None
    elif names_columns(outer) != names_columns(inner):
        rows_outside = names_columns(inner)
    else:
        rows_outside = len(outer) > len(inner)
    if rows_outside:
        return None if SIDE_NAMES.keys() & set(map(name_key, outer)) else list(value.values())
    if not _are_numbers(inner) and any(objects_in("", its) for one in value.values() for its in one.values()):
        return None  # it wraps records
    rows: dict[str, dict[str, object]] = {key: {} for key in inner}
    for column, cells in value.items():
        for key, cell in cells.items():
            rows[key][column] = cell
    return list(rows.values())


def _are_numbers(keys: Iterable[str]) -> bool:
    return all(map(str.isdigit, keys))


def _are_labels(by_text: Mapping[str, object]) -> bool:
    """Return whether the values are labels, and not lists of sentences under headings of several words."""
    cells = (cell for one in by_text.values() for cell in (one if isinstance(one, list) else [one]))
    return not is_prose([str(cell) for cell in cells])
