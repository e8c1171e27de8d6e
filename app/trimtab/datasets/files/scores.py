"""Read a column of scores, which `positive_from` cuts into two sides."""

import re

from trimtab.datasets.files.hints import counted, question
from trimtab.datasets.files.table import SAMPLE, Column
from trimtab.errors import UnclearFile

_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-"}


def score(cell: str) -> float | None:
    """Parse a cell as a number, or return None. A comma is read as a decimal point."""
    number = re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", cell, re.IGNORECASE | re.ASCII)
    return float(cell.replace(",", ".")) if number else None


def are_numbers(column: Column) -> bool:
    cells = [cell for cell in column.cells[:SAMPLE] if cell.lower() not in _MISSING]
    return bool(cells) and all(score(cell) is not None for cell in cells)


def are_scores(column: Column) -> bool:
    """Return whether a column holds numbers that are not all whole, and so are not class numbers."""
    return are_numbers(column) and any((score(cell) or 0) % 1 for cell in column.cells)


def sides_of_scores(column: Column, positive_from: float) -> dict[str, bool]:
    """Map each cell, as it is written, to whether it is positive.

    A missing score, such as NA, is left out.
    """
    sides = {}
    for row, cell in column:
        if (value := score(cell)) is not None:
            sides[cell] = value >= positive_from
        elif cell.lower() not in _MISSING:
            raise UnclearFile(
                f"positive_from needs numbers, and row {row} has {cell[:40]!r} in the column "
                f"{column.name!r}. Correct it, or set another label_column."
            )
    return sides


def ask_for_cut_off(column: Column) -> UnclearFile:
    """Build the error that asks for `positive_from`, and offers three cut-offs."""
    values = [value for value in map(score, column.cells) if value is not None]
    low, high = (0, 1) if min(values) >= 0 and max(values) <= 1 else (min(values), max(values))
    cuts = (f"{low + share * (high - low):.3g}" for share in (0.5, 0.25, 0.75))
    found = {cut: counted(sum(value >= float(cut) for value in values), "positive") for cut in cuts}
    advice = "Any other number will do too. A row that scores it or more is positive."
    return question(f"Its column {column.name!r} holds scores.", "positive_from", found, advice)
