"""The types of what the client sends, with the API's own names. The server's `/docs` describes each field."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, Required, TypeAlias

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class Intervention(TypedDict, total=False):
    """A concept to induce or suppress, by a `level`, by `k` experts, or by a `method` and `strength`."""

    concept: Required[str]
    version: int
    mode: Literal["induce", "suppress"]
    level: Literal["light", "medium", "strong"]
    method: str
    k: int
    strength: float


class Guard(TypedDict, total=False):
    """A concept to detect or guard against. Left out, `threshold` is the version's own.

    `on` and `action` are only for guards.
    """

    concept: Required[str]
    version: int
    threshold: float
    on: Sequence[Literal["prompt", "answer"]]
    action: Literal["block", "report"]


class Side(TypedDict):
    """One side of a contrast: its words, and the concept that makes them likelier."""

    words: Sequence[str]
    concept: str
    cues: NotRequired[Sequence[str]]


Contrast: TypeAlias = str | Mapping[str, Side]


class _SharedOptions(TypedDict, total=False):
    """What both a policy and a request for text may have."""

    interventions: Sequence[Intervention]
    guards: Sequence[Guard | str]
    balance: Contrast | None


class PolicyOptions(_SharedOptions, total=False):
    """What a policy holds."""

    upstream_model: str | None
    blocked_text: str | None
    retries: int
    allow_unjudged: Sequence[str]


class GenerateOptions(_SharedOptions, total=False):
    """The options of `Client.generate` and `Client.stream`."""

    policy: str | None
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    logit_bias: Mapping[str, float]
    seed: int | None
    n: int
    stop: Sequence[str]
    logprobs: int | None
    exclusive: bool


class ProbabilitiesOptions(TypedDict, total=False):
    """The options of `Client.probabilities`."""

    groups: Mapping[str, Sequence[str]]
    interventions: Sequence[Intervention]
    policy: str | None
    top_k: int
    top: int


class VersionOptions(TypedDict, total=False):
    """The options of any upload: a version to correct, whether to become active, and whether to steer."""

    base: str | None
    activate: bool
    steering: bool


class FileOptions(VersionOptions, total=False):
    """The options of a file's upload, which say how to read it.

    Those that take a list take one string too.
    """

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
    """The options of `Client.run_audit`."""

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
