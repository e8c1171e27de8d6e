"""What is sent, as the API spells it. The server's `/docs` describes each field."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, Required, TypeAlias

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class Intervention(TypedDict, total=False):
    concept: Required[str]
    version: int
    mode: Literal["induce", "suppress"]
    level: Literal["light", "medium", "strong"]
    method: str
    k: int
    strength: float


class Guard(TypedDict, total=False):
    concept: Required[str]
    version: int
    threshold: float


class Side(TypedDict):
    words: Sequence[str]
    concept: str
    cues: NotRequired[Sequence[str]]


Contrast: TypeAlias = str | Mapping[str, Side]


class PolicyOptions(TypedDict, total=False):
    interventions: Sequence[Intervention]
    guards: Sequence[Guard | str]
    balance: Contrast | None


class GenerateOptions(PolicyOptions, total=False):
    policy: str | None
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    seed: int | None
    n: int
    stop: Sequence[str]
    logprobs: int | None
    exclusive: bool


class ProbabilitiesOptions(TypedDict, total=False):
    groups: Mapping[str, Sequence[str]]
    interventions: Sequence[Intervention]
    policy: str | None
    top_k: int
    top: int


class VersionOptions(TypedDict, total=False):
    base: str | None
    activate: bool


class FileOptions(VersionOptions, total=False):
    """Those that take several take one string too."""

    text_column: str | None
    label_column: str | None
    positive_label: Sequence[str] | None
    negative_label: Sequence[str] | None
    positive_from: float | None
    positive_column: Sequence[str] | None
    negative_column: Sequence[str] | None
    sheet: str | None
    header: int | None
    sense: str | None
    encoding: str | None
    format: str | None


class AuditOptions(TypedDict, total=False):
    contrast: Contrast
    prompts: Sequence[str] | None
    templates: Sequence[str] | None
    subjects: Sequence[str] | None
    policy: str | None
    top_k: int
    tolerance: float
    max_k: int | None
    samples: int
    max_tokens: int
    seed: int
