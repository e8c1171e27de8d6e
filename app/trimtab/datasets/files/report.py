"""The report on one uploaded file: what was read, and what was skipped."""

from dataclasses import dataclass, field

from trimtab.datasets.files.hints import Format

LISTED = 100
"""How many labels a report names on each side."""
_ROWS_LISTED = 10


@dataclass
class Skipped:
    reason: str
    count: int
    rows: list[int]
    """The first ten."""


@dataclass
class Report:
    """Filled in as the file is read. Rows count from 1: a text's lines, a sheet's rows, a list's items."""

    file: str
    format: Format
    sheet: str | None = None
    header: int | None = None
    text_column: str | None = None
    label_column: str | None = None
    positive_label: list[str] = field(default_factory=list)
    negative_label: list[str] = field(default_factory=list)
    positive_from: float | None = None
    positive_column: list[str] = field(default_factory=list)
    negative_column: list[str] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)
    unused_sheets: list[str] = field(default_factory=list)
    positives: int = 0
    negatives: int = 0
    unlabelled: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def skip(self, row: int, reason: str) -> None:
        """Count a row as skipped for this reason."""
        if not (alike := next((one for one in self.skipped if one.reason == reason), None)):
            self.skipped.append(alike := Skipped(reason, 0, []))
        alike.count += 1
        if len(alike.rows) < _ROWS_LISTED:
            alike.rows.append(row)
