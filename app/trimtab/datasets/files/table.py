"""The table that every format but XML is read into: named columns of text."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Literal, Self, TypeAlias

from trimtab.errors import LimitExceeded

MAX_COLUMNS = 1000
SAMPLE = 200
"""How many rows are looked at to tell what a file or a column is like."""

TEXT_NAMES = {"text", "texts", "sentence", "sentences"}
LOOSE_TEXT_NAMES = {"comment", "comments", "comment text", "content", "message", "tweet", "word", "words"}
PROMPT_NAMES = {"prompt", "prompts", "text"}
TOKEN_NAMES = {"tokens", "words"}
LABEL_NAMES = {"label", "labels", "class", "target"}
SIDE_NAMES = {"positive": True, "positives": True, "negative": False, "negatives": False}
TRUTHS = dict.fromkeys(["1", "true", "t", "yes", "y", "positive", "pos"], True) | dict.fromkeys(
    ["0", "false", "f", "no", "n", "negative", "neg"], False
)
FASTTEXT_LABEL = re.compile(r'(?<!\S)__label__([^\s,;"]+)(?!\S)')
_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-zD])|(?<=[A-Z])(?=Id$)")
_DATE = re.compile(
    r"(?=.*\d\d)(?:[\W\d]|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)"
    r"(?:r?uary|ch|il|e|y|ust|t?ember|ober|(?:s|nes|rs|ur)?day)?\b"
    r"|(?:st|nd|rd|th|at|[ap]m|gmt|utc|[a-z]{1,2}[sd]t|z)\b|t)++",
    re.IGNORECASE,
)

Rows: TypeAlias = Iterator[tuple[int, Sequence[str]]]
"""Each row's number and cells."""
Origin: TypeAlias = Literal["row", "ancestor", "file", "votes"]
"""Whose a column is: each row's own, its ancestors', the file's, or its annotators', with a cell for each."""


def name_key(name: str) -> str:
    """Normalise a column's name for comparison: `Comment_Text` becomes `comment text`."""
    return " ".join(name.replace("_", " ").casefold().split())


def label_key(label: str) -> str:
    """Normalise a label for comparison.

    `TRUE` becomes `true`; `1.0`, `1,0` and `1E+00` become `1`; and `__label__rude` becomes `rude`.
    """
    key = " ".join(label.casefold().split()).removeprefix("__label__")
    if len(key) < 32 and re.fullmatch(r"[-+]?\d+([.,]\d+)?(e[-+]?\d\d?)?", key):
        return f"{Decimal(key.replace(',', '.')).normalize():f}"
    return key


def is_sentence(cell: str) -> bool:
    """Return whether a cell has several words, or a run of a script that has no spaces."""
    return any(map(str.isalpha, cell)) and (" " in cell or (len(cell) >= 8 and not cell.isascii()))


def is_date(cell: str) -> bool:
    return len(cell) < 64 and bool(_DATE.fullmatch(cell))


def are_times(cells: Sequence[str]) -> bool:
    """Return whether the cells are all dates, times or long numbers."""
    return all(len(cell) > 7 and is_date(cell) for cell in cells)


def is_prose(cells: Sequence[str]) -> bool:
    """Return whether the cells are mostly sentences, and mostly different ones."""
    return 2 * len(set(filter(is_sentence, cells))) > len(cells)


@dataclass(eq=False)
class Column:
    """One column of a table: its filled `cells`, and the numbers of their `rows`.

    Empty cells are not held, so a sparse file takes no more memory than its size suggests.
    """

    name: str
    cells: list[str] = field(default_factory=list)
    rows: "array[int]" = field(default_factory=lambda: array("q"))
    has_lists: bool = False
    """Whether the file had lists of words or labels here. A cell with several spells them as JSON."""
    has_objects: bool = False
    """Whether it had lists of objects here, which are neither text nor labels."""
    origin: Origin = "row"
    part_of: "Column | None" = None
    """If this column holds what one role says, the column of the whole conversation."""
    withheld: dict[int, str] = field(default_factory=dict)
    """The reason why a row has no label here, by the row's number."""
    originals: list[object] | None = None
    """In a verbatim table, what the file has for each of the `cells`."""

    def with_cells(self, cells: Iterable[tuple[int, str]]) -> "Column":
        """A column like this one with other cells, each after the number of its row."""
        column = replace(self, cells=[], rows=array("q"), originals=None)
        for row, cell in cells:
            column.add(row, cell)
        return column

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return zip(self.rows, self.cells, strict=True)

    def add(self, row: int, cell: str, original: object = None) -> None:
        if stripped := cell.strip():
            self.cells.append(stripped)
            self.rows.append(row)
            if self.originals is not None:
                self.originals.append(cell if original is None else original)

    @cached_property
    def key(self) -> str:
        """The `name_key` of its name, or of a path's last part: `post.authorName` gives `author name`."""
        return name_key(_HUMP.sub(" ", self.name.rpartition(".")[2]))

    @cached_property
    def is_prose(self) -> bool:
        return is_prose(self.cells[:SAMPLE])

    @cached_property
    def labels(self) -> set[str]:
        return set(map(label_key, set(self.cells)))

    @cached_property
    def is_yes_or_no(self) -> bool:
        return not self.is_prose and self.labels <= TRUTHS.keys()

    @cached_property
    def is_id(self) -> bool:
        """Whether the column looks like row ids: all different, and either numbers or named as an id."""
        if self.is_yes_or_no or len(set(self.cells)) < len(self.cells):
            return False
        return self.key.split()[-1:] in (["id"], ["index"]) or all(map(str.isdigit, self.cells))


class Table:
    """A file's contents as named columns of text, with limits on its rows and columns."""

    def __init__(self, max_rows: int, verbatim: bool = False) -> None:
        """A `verbatim` table also keeps its cells as the file has them, so that they can be given back."""
        self.verbatim = verbatim
        self.columns: dict[str, Column] = {}
        self.rows = array("q")
        """The numbers of the rows that hold data."""
        self.known_labels: list[Column] = []
        """The columns that the file's format marks as labels."""
        self._max_rows = max_rows

    def column(self, name: str) -> Column:
        """Return the column with this name, adding it if it is new."""
        if name not in self.columns:
            if len(self.columns) == MAX_COLUMNS:
                raise LimitExceeded(f"It has more than {MAX_COLUMNS} columns.", limit=MAX_COLUMNS)
            self.columns[name] = Column(name, originals=[] if self.verbatim else None)
        return self.columns[name]

    def view(self, columns: Iterable[Column]) -> Self:
        """The same rows with fewer columns, or with others in their place."""
        view = copy(self)
        view.columns = {one.name: one for one in columns}
        view.known_labels = [view.columns[one.name] for one in self.known_labels if one.name in view.columns]
        return view

    def begin_row(self, number: int) -> None:
        if len(self.rows) == self._max_rows:
            raise LimitExceeded(f"It has more rows than the limit of {self._max_rows}.", limit=self._max_rows)
        self.rows.append(number)
