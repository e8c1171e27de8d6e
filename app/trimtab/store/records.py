"""What the store gives back."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, Literal, TypeAlias, TypeVar

T = TypeVar("T")
Status: TypeAlias = Literal["queued", "running", "ready", "failed"]


@dataclass(frozen=True)
class Version:
    id: int
    name: str
    number: int
    status: Status
    progress: float
    error: str | None
    active: bool
    model: str
    fingerprint: str
    positives: int
    negatives: int
    model_written: int
    max_k: int | None
    best_ap: float | None
    warnings: list[str]
    created_at: datetime

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.number}"

    @property
    def finished(self) -> bool:
        return self.status in ("ready", "failed")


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
    version_id: int
    reference: str
