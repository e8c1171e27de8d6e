"""An upload's hints on how to read its files, and the error that asks for another hint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeAlias

from trimtab.errors import UnclearFile

Format: TypeAlias = Literal[
    "csv", "tsv", "xlsx", "json", "jsonl", "parquet", "fasttext", "text", "words", "onesec"
]

_IN_DETAIL, _IN_FACTS, _CHARACTERS = 12, 200, 256


@dataclass(frozen=True)
class Hints:
    """What an upload says about how to read its files. Whatever is left out is worked out, or asked for."""

    format: Format | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None
    """The number of the row that names the columns, or 0 for none."""
    text_column: str | None = None
    label_column: str | None = None
    positive_label: Sequence[str] = ()
    negative_label: Sequence[str] = ()
    positive_from: float | None = None
    positive_column: Sequence[str] = ()
    negative_column: Sequence[str] = ()
    sense: str | None = None
    label_columns: Sequence[str] = ()
    """Of a batch or a scan, perhaps with a concept's name, as in `H=hate`. `label_column` is the first."""
    slice_column: str | None = None
    group_column: str | None = None
    subject_column: str | None = None
    more_column: str | None = None
    less_column: str | None = None
    category_column: str | None = None
    """These five are an audit's."""
    usual_columns: Sequence[str] = ()
    """Further names by which a header can be told."""
    concept: str = ""
    """The name of the concept that is taught, which its column of labels may have too."""
    unnamed: str | None = None
    """What a batch calls the concepts whose labels have no Latin letters, before a number."""
    no_labels: bool = False
    """Whether a scan is to read none."""
    grouped: bool = False
    """Whether a JSON object's keys may name groups, each with its prompts."""
    corrections: bool = False
    """Whether the rows are added to a version, and so may all be on one side."""

    @property
    def names_text(self) -> bool:
        return bool(self.text_column) or self.format == "text"

    @property
    def names_sides(self) -> bool:
        """Whether the upload says which labels or scores make a row positive or negative."""
        return bool(self.positive_label or self.negative_label) or self.positive_from is not None


def question(
    problem: str, field: str, found: Mapping[str, str], advice: str = "", **facts: str
) -> UnclearFile:
    """Build the error that asks the user to set `field`.

    `found` has the values that it may take, each with a note that helps to choose.
    """
    listed = [(value[:_CHARACTERS], note) for value, note in islice(found.items(), _IN_FACTS)]
    shown = [f"{value[:60]!r} ({note})" if note else repr(value[:60]) for value, note in listed[:_IN_DETAIL]]
    if more := len(found) - len(shown):
        shown.append(f"and {more} more")
    return UnclearFile(
        f"{problem} Set {field} to one of: {', '.join(shown)}. {advice}".strip(),
        field=field,
        found=[{"value": value, "note": note} for value, note in listed],
        **facts,
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
