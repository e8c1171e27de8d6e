"""Schemas that more than one resource uses."""

from dataclasses import dataclass
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from trimtab.api.bounds import CONTEXT, AtMost
from trimtab.errors import (
    BodyTooLarge,
    CannotWrite,
    ComputationFailed,
    ConceptFailed,
    ConceptNotFound,
    ConceptNotReady,
    ContextExceeded,
    EngineStopped,
    KeyIsPinned,
    LimitExceeded,
    NoActiveVersion,
    NotJson,
    OtherModel,
    Overloaded,
    PolicyNotFound,
    RequestTimeout,
    UnreadableBody,
    VersionNotFound,
)
from trimtab.experts.detection.watch import Watch
from trimtab.experts.interventions import Calibrated, Explicit, Intervention
from trimtab.experts.methods import BEST, MODES, Level, Method, Mode
from trimtab.experts.references import Reference

T = TypeVar("T")

BODY_ERRORS = (UnreadableBody, BodyTooLarge, NotJson, LimitExceeded, RequestTimeout, Overloaded)
LOOKUP_ERRORS = (ConceptNotFound, VersionNotFound)
READINESS_ERRORS = (ConceptNotReady, ConceptFailed)
INFERENCE_ERRORS = (
    *BODY_ERRORS,
    *LOOKUP_ERRORS,
    *READINESS_ERRORS,
    NoActiveVersion,
    OtherModel,
    ComputationFailed,
    ContextExceeded,
    EngineStopped,
)
STEERING_ERRORS = (*INFERENCE_ERRORS, CannotWrite, PolicyNotFound, KeyIsPinned)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


def _trimmed(word: str) -> str:
    if not word.strip():
        raise ValueError("is blank")
    return word.strip()


# With a length constraint pydantic reads the string as UTF-8, and so refuses a lone surrogate.
Text = Annotated[str, Field(min_length=0), AfterValidator(_without_nul)]
Prompt = Annotated[Text, AtMost(CONTEXT)]
ScoredText = Annotated[Text, AtMost("max_characters")]
Note = Annotated[str, Field(max_length=2**16)]
"""Text that is accepted and not used."""
ShortText = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_without_nul)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=64)]
Word = Annotated[ShortText, AfterValidator(_trimmed)]
# Stops at the first fault: listing those of a million bad items would take gigabytes.
Many = Annotated[list[T], Field(fail_fast=True)]
VersionNumber = Annotated[int, Field(ge=1, lt=10**9)]
Threshold = Annotated[float, Field(ge=0, le=1)]


def is_none(value: object) -> bool:
    return value is None


@dataclass(frozen=True)
class Refusal:
    """In place of a body that is wrong. Validating it raises its error, after the checks of the key."""

    error: Exception


class Body(BaseModel):
    """Part of a request. Nothing is coerced, and unknown fields and NaN are refused."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, body: object) -> object:
        if isinstance(body, Refusal):
            raise body.error
        if isinstance(body, dict) and len(body) > 100:  # each unknown one would be a fault to build
            raise ValueError("has far more fields than exist")
        return body


class _AboutConcept(Body):
    concept: ShortText = Field(description="`football` for the active version, or `football@1` to pin one")
    version: VersionNumber | None = Field(
        None, description="Another way to pin a version", exclude_if=is_none
    )

    @model_validator(mode="after")
    def _one_version(self) -> Self:
        if self.version is not None and Reference.parse(self.concept).number not in (None, self.version):
            raise ValueError("concept and version pin different versions")
        return self

    def reference(self) -> Reference:
        reference = Reference.parse(self.concept)
        return Reference(reference.name, self.version or reference.number)

    @classmethod
    def of(cls, asked: Intervention | Watch) -> Self:
        return cls.model_validate(
            vars(asked) | {"concept": asked.concept.name, "version": asked.concept.number}
        )


class WatchBody(_AboutConcept):
    """A concept to look for. Its name alone will do."""

    threshold: Threshold | None = Field(None, description="Left out, the version's own", exclude_if=is_none)

    def parse(self) -> Watch:
        return Watch(self.reference(), self.threshold)


def _name_alone(entry: object) -> object:
    return {"concept": entry} if isinstance(entry, str) else entry


WatchEntry = Annotated[WatchBody, BeforeValidator(_name_alone, json_schema_input_type=ShortText | WatchBody)]
Watches = Annotated[Many[WatchEntry], AtMost("max_detectors")]


class InterventionBody(_AboutConcept):
    """Give a `level`, or nothing, for what calibration chose; `k` for the paper's do(c, k); or a `method`."""

    mode: Mode = "induce"
    level: Level | None = Field(None, description="`medium`, if nothing else is given", exclude_if=is_none)
    method: Method | None = Field(
        None, description="`experts` with `k`; otherwise calibration's", exclude_if=is_none
    )
    k: int | None = Field(None, ge=0, description="How many experts to set", exclude_if=is_none)
    strength: float | None = Field(
        None, ge=0, le=100, description="How far the method goes; 1 if left out", exclude_if=is_none
    )

    @model_validator(mode="after")
    def _one_meaning(self) -> Self:
        if self.level and self._explicit():
            raise ValueError("level cannot stand beside k, strength or method")
        method = self._method()
        if self.mode not in MODES[method]:
            what = "k" if self.method is None else f"the method {method}"
            raise ValueError(f"{what} can only {MODES[method][0]}; to {self.mode}, give a level instead")
        if (method == "experts") != (self.k is not None):
            raise ValueError("k goes with the method experts, which needs it")
        return self

    def _explicit(self) -> bool:
        return (self.method, self.k, self.strength) != (None, None, None)

    def _method(self) -> Method:
        return self.method or (BEST[self.mode] if self.k is None else "experts")

    def parse(self) -> Intervention:
        if not self._explicit():
            return Calibrated(self.reference(), self.mode, self.level or "medium")
        strength = 1.0 if self.strength is None else self.strength
        return Explicit(self.reference(), self.mode, self._method(), strength, self.k)


Interventions = Annotated[Many[InterventionBody], AtMost("max_interventions")]
