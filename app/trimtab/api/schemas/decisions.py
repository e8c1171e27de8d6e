"""A kept decision as it is shown, and a moderator's mark on it."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from trimtab.api.schemas.fields import Body, Record
from trimtab.decisions import decision
from trimtab.detection.findings import Span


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
    text: str
    action: decision.Outcome
    flagged: bool = Field(description="Whether any guard tripped")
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
