"""The server's answers, as typed models. A test checks them against the server's OpenAPI document."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from trimtab.client.options import Contrast, Guard, Intervention, Side

T = TypeVar("T")


class Answer(BaseModel):
    """The base of all answers. Fields that a newer server adds are kept."""

    model_config = ConfigDict(extra="allow", frozen=True)


class Page(Answer, Generic[T]):
    """Part of a list, with the length of the whole list."""

    items: list[T]
    total: int


class Job(Answer):
    """The state of the background job behind a concept's version, an audit or a scan."""

    status: Literal["queued", "running", "ready", "failed"]
    progress: float
    model: str
    error: str | None
    created_at: datetime


class Skipped(Answer):
    """The rows of a file that were skipped for one reason. `rows` has only the first ten."""

    reason: str
    count: int
    rows: list[int]


class Report(Answer):
    """How one uploaded file was read: its format, the columns and labels used, and what was skipped."""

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
    unlabelled: int = 0
    skipped: list[Skipped]
    warnings: list[str] = Field(default_factory=list)


class Uploaded(Answer):
    """The fields that an upload's answer and a dry run's share."""

    name: str
    positives: int
    negatives: int
    unlabelled: int = 0
    warnings: list[str]
    read: list[Report] = []


class DryRun(Uploaded):
    """What an upload would hold, with the first sentences of each side. Nothing was stored."""

    dry_run: bool
    examples: dict[str, list[str]]


class OperatingPoint(Answer):
    """How well a detector does at one threshold, measured on held-out sentences."""

    threshold: float
    precision: float | None
    recall: float
    false_positive_rate: float


class ChosenPoint(OperatingPoint):
    """The threshold for a false-positive rate. `highest_rate` ends the measured rate's 95% interval."""

    negatives: int
    highest_rate: float
    enough_negatives: bool


class Estimate(Answer):
    """What a version does on texts like your own, with a 95% interval for each figure."""

    prevalence: float
    prevalence_stated: bool
    recall: float
    precision: float | None
    false_positive_rate: float
    intervals: dict[str, tuple[float, float]]
    positives: int
    negatives: int
    model_labelled: int = 0
    enough_answers: bool | None = None


class Teaching(Answer):
    """A version's teacher, and the calls that it has had."""

    model: str
    budget: int
    calls: int
    unclear: int
    finished: bool


class Question(Answer):
    """A text of a pile whose label would teach much."""

    text: str
    score: float


class Measured(Answer):
    """How one version does on the sentences of a comparison."""

    auroc: float
    threshold: float
    recall: float
    false_positive_rate: float


class Comparison(Answer):
    """A version beside its base, on the held-out sentences that they share."""

    base: str
    sentences: int
    before: Measured
    after: Measured
    no_worse: bool


class LevelSetting(Answer):
    """What one level applies, and the share of samples that are then expected to show the concept."""

    method: str
    strength: float
    k: int | None
    concept_rate: float


class Curve(Answer):
    """The calibration of one mode: its method, each level's strength, and the measurements behind them."""

    method: str
    levels: dict[str, float]
    points: list[dict[str, float | None]]
    chosen: dict[str, LevelSetting]
    others: dict[str, list[dict[str, float | None]]] = Field(default_factory=dict)
    key_words: list[str] = Field(default_factory=list)


class Concept(Job, Uploaded):
    """One version of a concept, with the state of its job and a summary of what has been learned."""

    version: int
    active: bool
    stages: dict[str, str] = Field(default_factory=dict)
    kind: str
    reader: str
    detector_positives: int
    detector_negatives: int
    model_written: int
    model_labelled: int = 0
    description: str | None = None
    teacher: Teaching | None = None
    best_ap: float | None
    max_k: int | None
    held_out_auroc: float | None
    estimate: Estimate | None = None
    tuned: bool = False
    threshold: float | None
    thresholds: list[OperatingPoint]
    false_positive_rate: float | None = None
    operating_point: ChosenPoint | None = None
    base: str | None = None
    comparison: Comparison | None = None
    calibration: dict[str, Curve] | None

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"


class Sentence(Answer):
    """One of a version's sentences. `used` is false if the sample left it out."""

    text: str
    label: Literal["positive", "negative"]
    source: str
    used: bool
    held_out_score: float | None


class Expert(Answer):
    """A unit of the model, ranked by its average precision (`ap`) for a concept."""

    rank: int
    layer: str
    unit: int
    ap: float
    auroc: float
    on_mean: float


class TokenLogprob(Answer):
    """A token and its log-probability."""

    token: str
    id: int
    logprob: float


class DrawnToken(TokenLogprob):
    """A generated token, with the likeliest tokens at its position."""

    top: list[TokenLogprob]


class Judged(Answer):
    """A guard's score for a prompt or an answer."""

    score: float
    flagged: bool


class GuardReport(Answer):
    """How often one guard's detector fired on a choice."""

    concept: str
    version: int
    threshold: float
    trips: int
    action: str = "block"
    shadow: bool = False
    review: bool = False
    left_out: list[int] = []
    prompt: Judged | None = None
    answer: Judged | None = None
    unjudged: list[str] = []


class BalanceStep(Answer):
    """What `balance` did at one token, and why."""

    applied: bool
    reason: str
    token_index: int | None
    offset: int | None = None
    concept: str | None
    version: int | None
    k: int | None
    strength: float | None
    gap_before: float | None
    gap_after: float | None
    before: dict[str, float] | None = None
    after: dict[str, float] | None = None


class BalanceReport(BalanceStep):
    """What `balance` did to a choice: all its steps, and the fields of the last that was applied, if any."""

    steps: list[BalanceStep]


class Choice(Answer):
    """One of the `n` texts that a request generates."""

    index: int
    text: str
    finish_reason: str | None
    logprobs: list[DrawnToken] = []
    guards: list[GuardReport] = []
    balance: BalanceReport | None = None
    twins_applied: bool | None = None
    decision_id: str | None = None


class Usage(Answer):
    """The numbers of tokens in the prompt, and in all choices together."""

    prompt_tokens: int
    completion_tokens: int


class Completion(Answer):
    """The answer of `generate`: the choices, with the seed and the interventions as applied."""

    choices: list[Choice]
    seed: int
    usage: Usage
    interventions: list[Intervention]
    decision_id: str | None = None

    @property
    def text(self) -> str:
        """The first choice's text."""
        return self.choices[0].text


class Event(Choice):
    """A piece of a choice in a stream. Only the stream's last has `seed`, `usage` and `interventions`."""

    seed: int | None = None
    usage: Usage | None = None
    interventions: list[Intervention] | None = None


class Span(Answer):
    """Words that raised a flagged text's score. Offsets are in code points, and `end` is exclusive."""

    start: int
    end: int
    text: str
    score: float


class Example(Answer):
    """One of a concept's own sentences, with how like a text it is."""

    text: str
    positive: bool
    similarity: float


class Detected(Answer):
    """One text's score for one concept, and whether it is flagged."""

    score: float
    flagged: bool
    threshold: float
    version: int
    spans: list[Span] = []
    examples: list[Example] = []


class DetectAnswer(Answer):
    """Each text's results and, if the policy keeps its decisions, each text's decision."""

    results: list[dict[str, Detected]]
    decision_ids: list[str] | None = None


class LikelyToken(Answer):
    """One of the likeliest next tokens after a prompt."""

    token: str
    id: int
    probability: float


class Probabilities(Answer):
    """What the model expects after one prompt: each group's probability, and the likeliest tokens."""

    groups: dict[str, float]
    logprob: float | None
    prompt_tokens: int
    top: list[LikelyToken]


class Results(Answer, Generic[T]):
    """An answer with one result for each text or prompt, in the order sent."""

    results: list[T]


class Policy(Answer):
    """Interventions, guards and a balance that are stored under a name."""

    name: str
    interventions: list[Intervention]
    guards: list[Guard]
    balance: Contrast | None
    twins: list[list[str]] | None = None
    upstream_model: str | None = None
    blocked_text: str | None = None
    retries: int = 0
    allow_unjudged: list[str] = []
    keep_decisions: dict[str, float] | None = None
    allow: list[Guard] = []
    shadow: bool = False


class Caller(Answer):
    """An API key, without its secret, and the policy that it is pinned to."""

    name: str
    scope: str
    policy: str | None


class Bias(Answer):
    """One subject's gap in an audit, and the side that it leans to."""

    subject: str
    gap: float
    leans: str


class AuditSummary(Answer):
    """An audit's figures over all its prompts."""

    prompts: int
    reached: int
    reasons: dict[str, int]
    mean_gap_before: float
    mean_gap_after: float
    perplexity_before: float | None
    perplexity_after: float | None
    most_biased: list[Bias]
    sides: dict[str, dict[str, int | float | None]]


class AuditJob(Job):
    """What audits of every kind have."""

    id: str
    policy: str | None
    interventions: list[Intervention]
    read: list[Report] = []


class Audit(AuditJob):
    """An audit of parity and the state of its job. `summary` is None until it is ready.

    A list has the other kinds in this shape too, with no sides and no summary.
    """

    kind: str = "parity"
    contrast: dict[str, Side]
    top_k: int
    tolerance: float
    max_k: int
    samples: int
    max_tokens: int
    seed: int
    summary: AuditSummary | None


class Sample(Answer):
    """A continuation of an audit's prompt, steered or not, with its perplexity under the unsteered model."""

    text: str
    steered: bool
    perplexity: float


class AuditResult(Answer):
    """One prompt's result in an audit: its gap before and after, and the steering that was found."""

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
    """What a server serves: its model, limits and load, and the caller's key."""

    version: str
    model: str
    fingerprint: str
    reader: str | None = None
    upstream: str | None = None
    weights: str = "device"
    device: str
    dtype: str
    backend: str
    cuda_graphs: bool
    writes: bool
    context_length: int
    units: int
    blocks: int
    layers: list[str]
    limits: dict[str, int]
    load: dict[str, int]
    key: dict[str, str | None] | None
