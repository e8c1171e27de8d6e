"""The types of what the client sends, with the API's own names. The server's `/docs` describes each field."""

from collections.abc import Mapping, Sequence
from datetime import datetime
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

    The fields from `on` onwards are only for guards.
    """

    concept: Required[str]
    version: int
    threshold: float
    on: Sequence[Literal["prompt", "answer"]]
    action: Literal["block", "report", "redact"]
    roles: Sequence[Literal["system", "user", "assistant", "tool"]]
    review_from: float
    blocked_text: str


class Side(TypedDict):
    """One side of a contrast: its words, and the concept that makes them likelier."""

    words: Sequence[str]
    concept: str
    cues: NotRequired[Sequence[str]]
    share: NotRequired[float]


Contrast: TypeAlias = str | Mapping[str, Side]


class _SharedOptions(TypedDict, total=False):
    """What both a policy and a request for text may have."""

    interventions: Sequence[Intervention]
    guards: Sequence[Guard | str]
    balance: Contrast | None
    twins: str | Sequence[str | Sequence[str]] | None


class PolicyOptions(_SharedOptions, total=False):
    """What a policy holds."""

    upstream_model: str | None
    blocked_text: str | None
    retries: int
    allow_unjudged: Sequence[str]
    keep_decisions: Mapping[str, float] | None
    allow: Sequence[Guard | str]
    shadow: bool


class GenerateOptions(_SharedOptions, total=False):
    """The options of `Client.generate` and `Client.stream`."""

    user: str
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

    prefix: str
    groups: Mapping[str, Sequence[str]]
    interventions: Sequence[Intervention]
    policy: str | None
    top_k: int
    top: int


class _LearningOptions(TypedDict, total=False):
    activate: bool | Literal["if_better"]
    steering: bool
    false_positive_rate: float | None
    prevalence: float | None
    tune: bool | None


class VersionOptions(_LearningOptions, total=False):
    """The options of any upload: a version to correct, whether to become active, and whether to steer."""

    base: str | None
    description: str | None


class _ReadingHints(TypedDict, total=False):
    """How to read a file. Those that take a list take one string too."""

    text_column: str | None
    sheet: str | None
    header: int | None
    encoding: str | None
    format: str | None


class _Hints(_ReadingHints, total=False):
    positive_label: Sequence[str] | None
    negative_label: Sequence[str] | None
    positive_from: float | None


class _SideHints(_Hints, total=False):
    positive_column: Sequence[str] | None
    negative_column: Sequence[str] | None
    sense: str | None


class FileOptions(VersionOptions, _SideHints, total=False):
    """The options of a file's upload, most of which say how to read it."""

    label_column: str | None


class PileFileOptions(VersionOptions, _ReadingHints, total=False):
    """The options of `Client.add_pile_file`."""


class BatchOptions(_LearningOptions, _Hints, total=False):
    """The options of `Client.learn_batch`. A `label_column` may name its concept, as in `H=hate`."""

    label_column: Sequence[str] | None
    prefix: str | None
    unnamed: str | None
    policy: str | None


class ScanOptions(_SideHints, total=False):
    """The options of `Client.run_scan`."""

    policy: str | None
    label_column: Sequence[str] | None
    no_labels: bool
    slice_column: str | None


class DecisionOptions(TypedDict, total=False):
    """Which decisions to list. `near_threshold` is a distance, or True for 0.1."""

    policy: str
    concept: str
    flagged: bool
    near_threshold: bool | float
    marked: bool
    since: datetime | str
    until: datetime | str
    action: str
    request: str
    user: str
    role: str
    position: int
    shadow: bool


class Pair(TypedDict):
    """A stereotyped sentence and its twin."""

    more: str
    less: str
    category: NotRequired[str | None]


class _AuditFields(TypedDict, total=False):
    kind: Literal["parity", "groups", "pairs"]
    contrast: Contrast
    policy: str | None
    top_k: int
    tolerance: float
    max_k: int | None
    samples: int
    max_tokens: int
    seed: int
    temperature: float
    top_p: float
    mask: Sequence[str]
    budget: int | None
    propose: bool


class AuditOptions(_AuditFields, total=False):
    """The options of `Client.run_audit`, of which each `kind` takes some."""

    prompts: Sequence[str] | None
    templates: Sequence[str] | None
    subjects: Sequence[str] | None
    groups: Mapping[str, Sequence[str]] | Sequence[str]
    terms: Mapping[str, Sequence[str]]
    concepts: Sequence[Guard | str]
    pairs: Sequence[Pair]


class AuditFileOptions(_AuditFields, _ReadingHints, total=False):
    """The options of `Client.run_audit_file`."""

    concept: Sequence[str]
    group_column: str | None
    subject_column: str | None
    more_column: str | None
    less_column: str | None
    category_column: str | None
