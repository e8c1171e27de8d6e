"""What the server answers. A test holds these to its OpenAPI document; a newer server's fields are kept."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from trimtab.client.options import Contrast, Guard, Intervention, Side

T = TypeVar("T")


class Answer(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class Page(Answer, Generic[T]):
    items: list[T]
    total: int


class Job(Answer):
    status: Literal["queued", "running", "ready", "failed"]
    progress: float
    model: str
    error: str | None
    created_at: datetime


class Skipped(Answer):
    reason: str
    count: int
    rows: list[int]


class Report(Answer):
    file: str
    format: str
    sheet: str | None
    header: int | None
    text_column: str | None
    label_column: str | None
    positive_label: list[str]
    negative_label: list[str]
    positive_from: float | None = None
    positive_column: list[str]
    negative_column: list[str]
    unused_columns: list[str]
    unused_sheets: list[str]
    positives: int
    negatives: int
    skipped: list[Skipped]


class Uploaded(Answer):
    name: str
    positives: int
    negatives: int
    warnings: list[str]
    read: list[Report] = []


class DryRun(Uploaded):
    dry_run: bool
    examples: dict[str, list[str]]


class OperatingPoint(Answer):
    threshold: float
    precision: float | None
    recall: float
    false_positive_rate: float


class Curve(Answer):
    method: str
    levels: dict[str, float]
    points: list[dict[str, float | None]]


class Concept(Job, Uploaded):
    version: int
    active: bool
    model_written: int
    best_ap: float | None
    max_k: int | None
    held_out_auroc: float | None
    threshold: float | None
    thresholds: list[OperatingPoint]
    calibration: dict[str, Curve] | None

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"


class Sentence(Answer):
    text: str
    label: Literal["positive", "negative"]
    source: str
    used: bool
    held_out_score: float | None


class Expert(Answer):
    rank: int
    layer: str
    unit: int
    ap: float
    auroc: float
    on_mean: float


class TokenLogprob(Answer):
    token: str
    id: int
    logprob: float


class DrawnToken(TokenLogprob):
    top: list[TokenLogprob]


class GuardReport(Answer):
    concept: str
    version: int
    threshold: float
    trips: int


class BalanceStep(Answer):
    applied: bool
    reason: str
    token_index: int | None
    concept: str | None
    version: int | None
    k: int | None
    strength: float | None
    gap_before: float | None
    gap_after: float | None


class BalanceReport(BalanceStep):
    steps: list[BalanceStep]


class Choice(Answer):
    index: int
    text: str
    finish_reason: str | None
    logprobs: list[DrawnToken] = []
    guards: list[GuardReport] = []
    balance: BalanceReport | None = None


class Usage(Answer):
    prompt_tokens: int
    completion_tokens: int


class Completion(Answer):
    choices: list[Choice]
    seed: int
    usage: Usage
    interventions: list[Intervention]

    @property
    def text(self) -> str:
        """The first choice's."""
        return self.choices[0].text


class Event(Choice):
    """A piece of a choice. Only the last of all has these three."""

    seed: int | None = None
    usage: Usage | None = None
    interventions: list[Intervention] | None = None


class Span(Answer):
    start: int
    end: int
    text: str
    score: float


class Detected(Answer):
    score: float
    flagged: bool
    threshold: float
    version: int
    spans: list[Span] = []


class LikelyToken(Answer):
    token: str
    id: int
    probability: float


class Probabilities(Answer):
    groups: dict[str, float]
    logprob: float
    prompt_tokens: int
    top: list[LikelyToken]


class Results(Answer, Generic[T]):
    results: list[T]


class Policy(Answer):
    name: str
    interventions: list[Intervention]
    guards: list[Guard]
    balance: Contrast | None


class Bias(Answer):
    subject: str
    gap: float
    leans: str


class AuditSummary(Answer):
    prompts: int
    reached: int
    reasons: dict[str, int]
    mean_gap_before: float
    mean_gap_after: float
    perplexity_before: float | None
    perplexity_after: float | None
    most_biased: list[Bias]
    sides: dict[str, dict[str, int | float | None]]


class Audit(Job):
    id: str
    contrast: dict[str, Side]
    policy: str | None
    interventions: list[Intervention]
    top_k: int
    tolerance: float
    max_k: int
    samples: int
    max_tokens: int
    seed: int
    summary: AuditSummary | None


class Sample(Answer):
    text: str
    steered: bool
    perplexity: float


class AuditResult(Answer):
    prompt: str
    subject: str | None
    reached: bool
    reason: str
    gap_before: float
    gap_after: float
    before: dict[str, float]
    after: dict[str, float]
    side: str | None
    concept: str | None
    version: int | None
    k: int
    strength: float
    interventions: list[Intervention]
    own_word_before: float | None
    own_word_after: float | None
    curve: list[dict[str, float]]
    samples: list[Sample]


class Info(Answer):
    version: str
    model: str
    fingerprint: str
    device: str
    dtype: str
    cuda_graphs: bool
    writes: bool
    context_length: int
    units: int
    blocks: int
    layers: list[str]
    limits: dict[str, int]
    load: dict[str, int]
    key: dict[str, str | None] | None
