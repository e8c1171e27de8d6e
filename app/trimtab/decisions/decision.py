"""A decision, and a moderator's mark on it."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, TypeAlias, get_args

from trimtab.detection.findings import Span
from trimtab.guards.specs import Role, Target

Outcome: TypeAlias = Literal["passed", "review", "reported", "redacted", "rewritten", "blocked"]
GRAVITY = get_args(Outcome).index


@dataclass(frozen=True)
class GuardScore:
    """One guard's part in a decision."""

    concept: str
    version: int
    threshold: float
    score: float
    flagged: bool
    spans: list[Span]
    action: Outcome
    mark: bool | None = None
    """Whether a moderator has said that the text shows the concept."""


@dataclass(frozen=True)
class Mark:
    """What a moderator has said of a decision's text. It has its own copy, and outlives the decision."""

    decision_id: str
    concept: str
    text: str
    positive: bool
    marked_at: datetime
    overruled: bool
    """Whether an upload has since given the text the other label."""
    user: str | None = None


@dataclass(frozen=True)
class Decision:
    """One text, with what a policy's guards made of it."""

    id: str
    created_at: datetime
    expires_at: datetime
    policy: str
    key: str | None
    target: Target | Literal["text"]
    action: Outcome
    text: str
    guard_scores: list[GuardScore]
    request: str | None = None
    """What the decisions of one request share."""
    user: str | None = None
    role: Role | None = None
    position: int | None = None
    shadow: bool = False
    """Whether its action is only what would have been done."""

    @property
    def flagged(self) -> bool:
        return self.action != "passed"

    @property
    def gravity(self) -> tuple[int, float]:
        """Higher for the decision that a moderator should rather see."""
        return GRAVITY(self.action), max((one.score - one.threshold for one in self.guard_scores), default=-1)


@dataclass(frozen=True)
class Count:
    """How many decisions of one day had an action. With a `concept`, the action is that guard's."""

    day: date
    action: Outcome
    shadow: bool
    count: int
    concept: str | None = None
