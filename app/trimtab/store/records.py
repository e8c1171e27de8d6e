"""What the store gives back, and how rows and their JSON become those records."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import sqlalchemy as sa
from pydantic import TypeAdapter

from trimtab.detection.quality import OperatingPoint
from trimtab.parity.audit import AuditOptions, Result
from trimtab.parity.contrast import Contrast
from trimtab.parity.prompts import AuditPrompt
from trimtab.parity.summary import AuditSummary
from trimtab.policy import Policy
from trimtab.references import Reference
from trimtab.steering.interventions import Explicit
from trimtab.steering.levels import Calibration
from trimtab.store.database import Database

T = TypeVar("T")
Status: TypeAlias = Literal["queued", "running", "ready", "failed"]


@dataclass(frozen=True)
class _FromJob:
    status: Status
    progress: float
    error: str | None
    model: str
    fingerprint: str
    created_at: datetime

    @property
    def finished(self) -> bool:
        return self.status in ("ready", "failed")


@dataclass(frozen=True)
class Version(_FromJob):
    id: int
    name: str
    number: int
    active: bool
    activation: int | None
    """None if it has never been active."""
    activate_when_ready: bool
    positives: int
    negatives: int
    model_written: int
    max_k: int | None
    best_ap: float | None
    held_out_auroc: float | None
    threshold: float | None
    thresholds: list[OperatingPoint]
    calibration: Calibration | None
    warnings: list[str]
    """About the upload."""
    quality_warnings: list[str]
    """About what was learned from it."""

    @property
    def reference(self) -> Reference:
        """This exact version, as in `football@2`."""
        return Reference(self.name, self.number)

    @property
    def all_warnings(self) -> list[str]:
        return self.warnings + self.quality_warnings

    @property
    def ranked(self) -> bool:
        """Its experts are stored first, and serve while the rest of its job runs."""
        return self.max_k is not None

    @property
    def learned(self) -> bool:
        return self.calibration is not None


@dataclass(frozen=True)
class Audit(_FromJob):
    id: str
    contrast: Contrast
    options: AuditOptions
    summary: AuditSummary | None
    policy: str | None
    interventions: list[Explicit]
    """The policy's when the audit was accepted, with levels spelled out and exact versions."""


@dataclass(frozen=True)
class NamedPolicy:
    name: str
    policy: Policy
    created_at: datetime


@dataclass(frozen=True)
class Paging:
    limit: int | None = None
    offset: int = 0


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    total: int


THRESHOLDS = TypeAdapter(list[OperatingPoint])
CALIBRATION: TypeAdapter[Calibration | None] = TypeAdapter(Calibration | None)
CONTRAST = TypeAdapter(Contrast)
INTERVENTIONS = TypeAdapter(list[Explicit])
POLICY = TypeAdapter(Policy)
AUDIT_OPTIONS = TypeAdapter(AuditOptions)
PROMPTS = TypeAdapter(list[AuditPrompt])
RESULT = TypeAdapter(Result)
SUMMARY: TypeAdapter[AuditSummary | None] = TypeAdapter(AuditSummary | None)


def select_record(source: sa.FromClause, record: type[Any]) -> sa.Select[*tuple[Any, ...]]:
    """Select the columns whose keys are a dataclass's fields, under those keys."""
    return sa.select(*(source.c[field.name].label(field.name) for field in fields(record)))


def read_page(
    database: Database, query: sa.Select[*tuple[Any, ...]], paging: Paging, record: Callable[..., T]
) -> Page[T]:
    with database.read() as connection:
        total = connection.execute(sa.select(sa.func.count()).select_from(query.subquery())).scalar_one()
        rows = connection.execute(query.limit(paging.limit).offset(paging.offset)).mappings()
        return Page([record(**row) for row in rows], total)
