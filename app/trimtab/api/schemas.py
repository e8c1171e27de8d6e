"""Schemas that more than one resource uses."""

from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from trimtab.errors import (
    ConceptFailed,
    ConceptNotFound,
    ConceptNotReady,
    ContextExceeded,
    EngineStopped,
    InvalidRequest,
    LimitExceeded,
    NoActiveVersion,
    OtherModel,
    Overloaded,
    VersionNotFound,
)
from trimtab.service.references import Reference
from trimtab.service.steering import Intervention

T = TypeVar("T")

LOOKUP_ERRORS = (ConceptNotFound, VersionNotFound, InvalidRequest)
READINESS_ERRORS = (ConceptNotReady, ConceptFailed)
INFERENCE_ERRORS = (
    *LOOKUP_ERRORS,
    *READINESS_ERRORS,
    NoActiveVersion,
    OtherModel,
    LimitExceeded,
    ContextExceeded,
    Overloaded,
    EngineStopped,
)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


# With a length constraint pydantic reads the string as UTF-8, and so refuses a lone surrogate.
Text = Annotated[str, Field(min_length=0), AfterValidator(_without_nul)]
ShortText = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_without_nul)]
# Stops at the first fault: listing those of a million bad items would take gigabytes.
Many = Annotated[list[T], Field(fail_fast=True)]
VersionNumber = Annotated[int, Field(ge=1, lt=10**9)]


class Body(BaseModel):
    """Part of a request. Nothing is coerced, and unknown fields and NaN are refused."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, body: object) -> object:
        if isinstance(body, dict) and len(body) > 100:  # each unknown one would be a fault to build
            raise ValueError("has far more fields than exist")
        return body


class InterventionBody(Body):
    """do(c, k): set the concept's top k experts to their mean response over its positives."""

    concept: ShortText = Field(description="`football` for the active version, or `football@1` to pin one")
    version: VersionNumber | None = Field(None, description="Another way to pin a version")
    mode: Literal["induce"] = "induce"
    method: Literal["experts"] = "experts"
    k: int = Field(ge=0, description="How many experts; 20 is a good first try on `gpt2`")
    strength: float = Field(1.0, ge=0, le=100, description="How far each moves: 1 is all the way")

    @model_validator(mode="after")
    def _one_version(self) -> Self:
        if self.version is not None and Reference.parse(self.concept).number not in (None, self.version):
            raise ValueError("concept and version pin different versions")
        return self

    def parse(self) -> Intervention:
        reference = Reference.parse(self.concept)
        return Intervention(
            Reference(reference.name, self.version or reference.number), self.k, self.strength
        )

    @classmethod
    def of(cls, applied: Intervention) -> Self:
        concept = applied.concept
        return cls(concept=concept.name, version=concept.number, k=applied.k, strength=applied.strength)
