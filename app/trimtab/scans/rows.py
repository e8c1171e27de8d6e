"""A scanned file as it is stored: its layout, and its rows in parts that are scored one at a time."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

_PART_ROWS, _PART_CHARACTERS = 256, 100_000


class Row(NamedTuple):
    """One row of a file. It is stored as a JSON list in this order."""

    number: int
    """As the file's report counts rows."""
    text: str
    slice: str
    labels: list[bool | None]
    """One for each of the scan's concepts, or None where the file does not say."""
    cells: list[tuple[int, Any]]
    """The cells that are filled, as the file has them, each after the index of its column."""


@dataclass(frozen=True)
class Layout:
    """How a file was read."""

    rows: int
    columns: list[str]
    slice_column: str | None
    label_columns: list[str | None]
    """One for each of the scan's concepts."""
    report: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class Part:
    """A file's rows from `start` to `stop`."""

    start: int
    stop: int
    content: str
    """A line of JSON for each row."""

    @property
    def rows(self) -> list[Row]:
        return [Row(*json.loads(line)) for line in self.content.split("\n")]


def encode_rows(rows: Iterable[Row]) -> Iterator[str]:
    """Yield the `content` of each part."""
    lines, size = list[str](), 0
    for row in rows:
        lines.append(json.dumps(row, ensure_ascii=False, separators=(",", ":")))
        if (size := size + len(lines[-1])) >= _PART_CHARACTERS or len(lines) == _PART_ROWS:
            yield "\n".join(lines)
            lines, size = [], 0
    if lines:
        yield "\n".join(lines)


def as_parts(contents: Iterable[str]) -> Iterator[Part]:
    stop = 0
    for content in contents:
        yield Part(stop, stop := stop + content.count("\n") + 1, content)
