"""The server's answers about scans and decisions, as typed models."""

from datetime import date, datetime

from trimtab.client.answers import Answer, Job, Report, Span


class Slice(Answer):
    """What a concept flagged among some rows. A rate is None if the labels cannot show it."""

    rows: int
    flagged: int
    positives: int
    negatives: int
    precision: float | None
    recall: float | None
    false_positive_rate: float | None
    intervals: dict[str, tuple[float, float]]


class Mistake(Answer):
    """A row that was judged wrongly. `index` is its place in the results, and `row` is as in the file."""

    index: int
    row: int
    text: str
    score: float


class ConceptSummary(Slice):
    """What a concept flagged in a whole file."""

    version: int
    threshold: float
    auroc: float | None
    average_precision: float | None
    taught_rows: int
    slices: dict[str, Slice]
    worst_false_alarms: list[Mistake]
    worst_misses: list[Mistake]


class Difference(Answer):
    """Two versions of one concept, side by side."""

    before: str
    after: str
    newly_flagged: int
    no_longer_flagged: int
    auroc_gain: float | None
    auroc_gain_interval: tuple[float, float] | None


class Scan(Job):
    """A scan and the state of its job. `summary` is None until it is ready."""

    id: str
    rows: int
    policy: str | None
    concepts: dict[str, str]
    columns: list[str]
    label_columns: dict[str, str | None]
    slice_column: str | None
    summary: dict[str, ConceptSummary] | None
    comparisons: list[Difference]
    warnings: list[str]
    read: list[Report]


class ScanPreview(Answer):
    """How a scan would read a file."""

    rows: int
    columns: list[str]
    label_columns: list[str]
    warnings: list[str]
    read: list[Report]


class GuardScore(Answer):
    """One guard's part in a decision."""

    version: int
    threshold: float
    score: float
    flagged: bool
    spans: list[Span]


class Mark(Answer):
    """Whether a moderator has said that a text shows a concept."""

    positive: bool


class KeptMark(Mark):
    """A mark with its text, which stays when its decision expires."""

    decision_id: str
    concept: str
    text: str
    marked_at: datetime
    overruled: bool


class Decision(Answer):
    """A text that a policy judged and kept."""

    id: str
    created_at: datetime
    expires_at: datetime
    policy: str
    key: str | None
    target: str
    request: str | None
    user: str | None
    role: str | None
    position: int | None
    text: str
    action: str
    shadow: bool
    flagged: bool
    concepts: dict[str, GuardScore]
    marks: dict[str, Mark]


class Count(Answer):
    """How many decisions of one day had an action. With a `concept`, the action is that guard's."""

    day: date
    concept: str | None = None
    action: str
    shadow: bool
    count: int


class Counts(Answer):
    """Decisions counted for each concept, and in `totals` once each."""

    items: list[Count]
    totals: list[Count]


class Erased(Answer):
    """How many decisions were deleted."""

    deleted: int
