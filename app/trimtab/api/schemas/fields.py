"""The base classes and field types that all other schemas are built from."""

from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from trimtab.api.schemas.bounds import CONTEXT, AtMost

T = TypeVar("T")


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
PromptText = Annotated[Text, AtMost(CONTEXT)]
ScoredText = Annotated[Text, AtMost("max_characters")]
Note = Annotated[str, Field(max_length=2**16)]
"""Text that is accepted and not used."""
ShortText = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_without_nul)]
UserName = Annotated[Note, AfterValidator(lambda user: user.replace("\0", "")[:256])]
User = Annotated[
    UserName | None, Field(description="Your name for the person behind it, which decisions keep")
]
NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"
Name = Annotated[str, Field(pattern=NAME, max_length=64)]
Word = Annotated[ShortText, AfterValidator(_trimmed)]
# Stops at the first fault: listing those of a million bad items would take gigabytes.
Many = Annotated[list[T], Field(fail_fast=True)]
VersionNumber = Annotated[int, Field(ge=1, lt=10**9)]
Threshold = Annotated[float, Field(ge=0, le=1)]
Prevalence = Annotated[float, Field(gt=0, lt=1)]
FalsePositiveRate = Annotated[float, Field(ge=0, lt=1)]


def is_none(value: object) -> bool:
    return value is None


DecisionId = Annotated[str | None, Field(description="If the policy keeps its decisions", exclude_if=is_none)]


@dataclass(frozen=True)
class Refusal:
    """Stands in for a body that failed validation.

    FastAPI validates it only after the key's checks, and `Body` then raises its error.
    """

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


class Record(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Items(Record, Generic[T]):
    items: list[T]
    total: int
