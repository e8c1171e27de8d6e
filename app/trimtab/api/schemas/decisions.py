"""A kept decision as it is shown, and a moderator's mark on it."""

from datetime import date, datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from trimtab.api.schemas.fields import Body, Record
from trimtab.decisions import decision
from trimtab.detection.findings import Span
from trimtab.guards.specs import Role


class GuardScore(Record):
    version: int
    threshold: float
    score: float
    flagged: bool
    spans: list[Span] = Field(description="Empty unless flagged")


class Mark(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"positive": False}]})

    positive: bool = Field(description="Whether the text shows the concept, whatever the detector said")


class KeptMark(Record):
    decision_id: str
    concept: str
    text: str
    positive: bool
    marked_at: datetime
    overruled: bool = Field(description="Whether an upload has since given the text the other label")


class Decision(BaseModel):
    id: str
    created_at: datetime
    expires_at: datetime
    policy: str
    key: str | None = Field(description="The name of the caller's key")
    target: Literal["text", "prompt", "answer"] = Field(
        description="`text` is one that was sent to be checked"
    )
    request: str | None = Field(description="The same for all decisions of one request")
    user: str | None
    role: Role | None
    position: int | None = Field(description="Among the request's messages or texts, from 0")
    text: str = Field(description="With placeholders for whatever the policy redacts")
    action: decision.Outcome
    shadow: bool = Field(description="Whether `action` is only what would have been done")
    flagged: bool = Field(description="Whether any guard tripped, or asked for a review")
    concepts: dict[str, GuardScore] = Field(description="A concept's second guard is under `name@version`")
    marks: dict[str, Mark]

    @classmethod
    def of(cls, kept: decision.Decision) -> Self:
        concepts: dict[str, decision.GuardScore] = {}
        for one in kept.guard_scores:
            concepts[f"{one.concept}@{one.version}" if one.concept in concepts else one.concept] = one
        marks = {one.concept: Mark(positive=one.mark) for one in kept.guard_scores if one.mark is not None}
        return cls.model_validate(
            vars(kept) | {"flagged": kept.flagged, "concepts": concepts, "marks": marks}
        )

    def cells(self) -> list[object]:
        """Its row of a table whose columns are `COLUMNS`."""
        own = self.model_dump(mode="json") | {
            "tripped": " ".join(name for name, one in self.concepts.items() if one.flagged),
            "scores": " ".join(f"{name}={one.score:.3f}" for name, one in self.concepts.items()),
            "marks": " ".join(f"{name}={str(one.positive).lower()}" for name, one in self.marks.items()),
        }
        return [own[name] for name in COLUMNS]


COLUMNS = (
    "id", "created_at", "policy", "key", "request", "user", "target", "role", "position", "action", "shadow",
    "tripped", "scores", "marks", "text",
)  # fmt: skip


class DayCount(Record):
    day: date = Field(description="In UTC")
    action: decision.Outcome
    shadow: bool
    count: int


class ConceptCount(DayCount):
    concept: str


class Counts(BaseModel):
    items: list[ConceptCount] = Field(
        description="By what each guard did. A decision counts for each concept"
    )
    totals: list[DayCount] = Field(description="By what was done to the text")


class Erased(BaseModel):
    deleted: int = Field(description="How many decisions")
