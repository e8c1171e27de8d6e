"""What the store gives back."""

from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Generic, Literal, TypeAlias, TypeVar

from trimtab.experts.detection.quality import OperatingPoint
from trimtab.experts.detection.watch import Watch
from trimtab.experts.interventions import Explicit, Intervention
from trimtab.experts.levels import Calibration
from trimtab.experts.references import Reference
from trimtab.parity.audit import Terms
from trimtab.parity.contrast import BUILT_IN, Contrast
from trimtab.parity.summary import AuditSummary

T = TypeVar("T")
Status: TypeAlias = Literal["queued", "running", "ready", "failed"]


class Urgency(IntEnum):
    """The more urgent job goes first."""

    CHORE = 0
    """The rest of a job that nobody asked for, once its ranking is stored."""
    STARTER = 1
    """Or a version carried from other weights."""
    UPLOAD = 2
    """Or an audit."""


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
    doubts: list[str]
    """About what was learned from it."""

    @property
    def pinned(self) -> Reference:
        return Reference(self.name, self.number)

    @property
    def reference(self) -> str:
        return str(self.pinned)

    @property
    def all_warnings(self) -> list[str]:
        return self.warnings + self.doubts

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
    terms: Terms
    summary: AuditSummary | None
    policy: str | None
    interventions: list[Explicit]
    """The policy's when the audit was accepted, spelled out and pinned."""


@dataclass(frozen=True)
class Policy:
    interventions: tuple[Intervention, ...] = ()
    guards: tuple[Watch, ...] = ()
    balance: Contrast | str | None = None

    @property
    def concepts(self) -> list[Reference]:
        contrast = BUILT_IN[self.balance] if isinstance(self.balance, str) else self.balance
        sides = [Reference.parse(side.concept) for side in contrast.sides] if contrast else []
        return [one.concept for one in self.interventions] + [one.concept for one in self.guards] + sides


@dataclass(frozen=True)
class NamedPolicy:
    name: str
    policy: Policy
    created_at: datetime


@dataclass(frozen=True)
class Window:
    limit: int | None = None
    offset: int = 0


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    total: int


@dataclass(frozen=True)
class Claim:
    """The right to run a job. It lapses when the job is deleted or handed to a later attempt."""

    job_id: int
    attempt: int
    reference: str
    urgency: int


@dataclass(frozen=True)
class ConceptClaim(Claim):
    version_id: int
    ranked: bool
    threshold: float | None
    """Already set if the version was carried from other weights."""


@dataclass(frozen=True)
class AuditClaim(Claim):
    audit_id: str
