"""The form that starts a scan, the scan as it is shown, and its rows with their scores."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from trimtab.api.schemas.fields import ShortText
from trimtab.api.schemas.files import FORMATS, Attached, FileHints, Names, SideHints
from trimtab.datasets.files.report import Report
from trimtab.scans.rows import Layout
from trimtab.scans.summary import ConceptSummary, Difference, is_flagged
from trimtab.store import scans
from trimtab.store.records import Status


class ScanForm(SideHints, FileHints):
    """Send `file`, and either `concept` or `policy`."""

    file: Attached = Field(description=FORMATS)
    concept: Names = Field([], description="Repeatable. `hate@1` and `hate@2` compares two versions")
    policy: ShortText | None = Field(None, description="Whose guards are the concepts")
    label_column: Names = Field([], description="One for all concepts, or one for each, as in `H=hate`")
    no_labels: bool = Field(False, description="Read no labels, whatever columns the file has")
    slice_column: ShortText | None = Field(None, description="Each of its values is measured by itself too")

    @model_validator(mode="after")
    def _concepts_or_a_policy(self) -> Self:
        if bool(self.concept) == bool(self.policy):
            raise ValueError("give either concept or policy")
        return self


class ScanPreview(BaseModel):
    rows: int
    columns: list[str] = Field(description="The file's own")
    label_columns: list[str] = Field(description="Those that labels would be read from")
    warnings: list[str]
    read: list[Report]

    @classmethod
    def of(cls, layout: Layout) -> Self:
        labels = list(dict.fromkeys(filter(None, layout.label_columns)))
        return cls.model_validate(vars(layout) | {"label_columns": labels, "read": [layout.report]})


class Scan(BaseModel):
    id: str
    status: Status
    progress: float
    rows: int
    model: str
    policy: str | None
    concepts: dict[str, str] = Field(description="Each as it was asked for, with the exact version")
    columns: list[str] = Field(description="Of the results")
    label_columns: dict[str, str | None] = Field(description="Where each concept's labels are from")
    slice_column: str | None
    summary: dict[str, ConceptSummary] | None = Field(description="Once it is ready")
    comparisons: list[Difference] = Field(description="Of each two versions of one concept")
    warnings: list[str]
    read: list[Report]
    error: str | None
    created_at: datetime

    @classmethod
    def of(cls, scan: scans.Scan) -> Self:
        layout, summary = scan.layout, scan.summary
        return cls.model_validate(
            vars(scan)
            | {
                "rows": layout.rows,
                "concepts": {key: f"{one.name}@{one.version}" for key, one in scan.concepts.items()},
                "columns": columns(scan),
                "label_columns": dict(zip(scan.concepts, layout.label_columns, strict=True)),
                "slice_column": layout.slice_column,
                "summary": summary and summary.concepts,
                "comparisons": summary.comparisons if summary else [],
                "warnings": layout.warnings + (summary.warnings if summary else []),
                "read": [layout.report],
            }
        )


def columns(scan: scans.Scan) -> list[str]:
    """The file's columns and then the scan's. One of the file's that has such a name is marked as old."""
    added = [f"{key}_{what}" for key in scan.concepts for what in ("score", "flagged")]
    own, taken = [], {*added, *scan.layout.columns}
    for name in scan.layout.columns:
        clash = name in added
        while clash:
            clash = (name := f"old_{name}") in taken
        own.append(name)
    return own + added


def cells(scan: scans.Scan, rows: Iterable[scans.ScoredRow]) -> Iterator[list[Any]]:
    """Yield each row's cells under `columns`. An empty one is None."""
    for row, scores in rows:
        found: list[Any] = [None] * len(scan.layout.columns)
        for at, cell in row.cells:
            found[at] = cell
        for score, detector in zip(scores, scan.concepts.values(), strict=True):
            found += score, is_flagged(row, score, detector)
        yield found
