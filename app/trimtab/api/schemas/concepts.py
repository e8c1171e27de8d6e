"""A concept's version as it is shown and changed."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from trimtab.api.schemas.fields import (
    Body,
    FalsePositiveRate,
    Prevalence,
    Record,
    Threshold,
    VersionNumber,
    is_none,
)
from trimtab.datasets.files.report import Report
from trimtab.detection.measures.comparison import Comparison
from trimtab.detection.measures.estimates import Estimate
from trimtab.sentences.labelled import Source
from trimtab.steering.levels import Calibration
from trimtab.store.records import StageStatus, Status


class Change(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"active_version": 1}]})

    active_version: VersionNumber | None = Field(None, description="Promote a version, or roll back to one")
    threshold: Threshold | None = Field(None, description="The version's default for `/detect` and guards")
    false_positive_rate: FalsePositiveRate | None = Field(
        None, description="Choose the threshold that flags at most this share of held-out negatives"
    )
    prevalence: Prevalence | None = Field(None, description="The share of real texts that show the concept")
    steering: bool | None = Field(None, description="True adds experts and levels to a detector")


class Stages(Record):
    """Each can be used as soon as it is ready."""

    detector: StageStatus
    tuning: StageStatus = Field(
        description="Only if it was asked for", exclude_if=lambda one: one == "skipped"
    )
    experts: StageStatus
    levels: StageStatus


class OperatingPoint(Record):
    threshold: float
    precision: float | None = Field(description="At the concept's prevalence; null if nothing is flagged")
    recall: float
    false_positive_rate: float


class ChosenPoint(OperatingPoint):
    negatives: int = Field(description="How many the rate was measured on")
    highest_rate: float = Field(description="The upper end of its 95% interval")
    enough_negatives: bool


class Teaching(Record):
    model: str
    budget: int
    calls: int = Field(description="So far, failed ones too")
    unclear: int = Field(description="Texts that it gave no label")
    finished: bool


class Concept(Record):
    """One version of a concept."""

    name: str
    version: int = Field(validation_alias="number")
    kind: str = Field(description="How its detector is made")
    status: Status
    stages: Stages
    progress: float
    active: bool = Field(description="Whether the bare name means this version")
    model: str
    positives: int = Field(
        validation_alias="counted_positives",
        description="How many are ranked, or learned from without steering",
    )
    negatives: int = Field(
        validation_alias="counted_negatives", description="The same; 0 until the model has written its own"
    )
    reader: str = Field(description="The model that its detector reads with")
    detector_positives: int = Field(description="How many its detector learns from")
    detector_negatives: int
    model_written: int = Field(description="How many of those sentences a language model wrote")
    model_labelled: int = Field(description="How many a teacher labelled, and no person has since")
    description: str | None
    unlabelled: int = Field(description="How many distinct texts its pile has")
    teacher: Teaching | None
    best_ap: float | None = Field(description="The top expert's average precision on these same sentences")
    max_k: int | None = Field(description="How many experts are stored")
    held_out_auroc: float | None = Field(description="On your own held-out sentences; 0.5 is guessing")
    estimate: Estimate | None = Field(description="Null until there are 10 labels a side, or enough answers")
    tuned: bool = Field(False, description="Whether its detector uses a tuned copy of the reader")
    threshold: float | None = Field(description="A text that scores this or more is flagged")
    thresholds: list[OperatingPoint] = Field(
        validation_alias="points", description="Measured like `estimate`"
    )
    false_positive_rate: float | None = Field(description="That the threshold was asked to give")
    operating_point: ChosenPoint | None = Field(
        validation_alias="chosen", description="What the threshold for that rate does"
    )
    base: str | None = Field(description="The version that it corrects")
    comparison: Comparison | None = Field(
        description="With `base`, on the held-out sentences that they share"
    )
    calibration: Calibration | None = Field(
        description="For each mode, the levels and the curve behind them; empty for an encoder"
    )
    warnings: list[str] = Field(validation_alias="all_warnings")
    error: str | None
    created_at: datetime
    read: list[Report] | None = Field(
        None, description="Of each file, in the answer to its upload", exclude_if=is_none
    )


class LabelledSentence(Record):
    text: str
    label: Literal["positive", "negative"]
    source: Source = Field(
        description="`starter` and `model` are model-written, and `teacher` is model-labelled"
    )
    used: bool = Field(description="False if the sample for ranking left it out")
    held_out_score: float | None = Field(description="From a detector that was fitted without it")
