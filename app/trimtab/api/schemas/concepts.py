"""An upload as JSON or as a form, and a concept's version as it is shown and changed."""

from collections import Counter
from dataclasses import fields
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema, model_validator
from starlette.datastructures import UploadFile

from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.fields import (
    Body,
    Many,
    Name,
    Record,
    ShortText,
    Text,
    Threshold,
    VersionNumber,
    is_none,
)
from trimtab.concepts.sentences import Source
from trimtab.datasets.dataset import Dataset, tidy
from trimtab.datasets.files.hints import Format, Hints
from trimtab.datasets.files.isolation import read_isolated
from trimtab.datasets.files.reading import Contents, File, FileReader
from trimtab.datasets.files.report import Report
from trimtab.detection.quality import OperatingPoint
from trimtab.steering.levels import Calibration
from trimtab.store.records import StageStatus, Status

_EXAMPLE: dict[str, Any] = {
    "name": "weather",
    "positives": [
        "Heavy rain and strong winds are expected tonight.",
        "The forecast promises sunshine for the weekend.",
        "A storm brought thunder and hail to the coast.",
        "It was a cold, foggy morning with a little snow.",
    ],
    "negatives": [
        "The shop on the corner sells old records.",
        "She finished the report before the meeting.",
        "A new law on housing was passed in the spring.",
        "It was a long film with a clever ending.",
    ],
}
_EXAMPLES_SHOWN = 5
_Sentences = Annotated[Many[Annotated[Text, AtMost("max_sentence_characters")]], AtMost("max_sentences")]
_Names = Annotated[list[ShortText], Field(max_length=1000)]


class _Version(Body):
    name: Name
    base: ShortText | None = Field(None, description="A version to add these to; the new label wins")
    activate: bool = Field(True, description="Whether the version becomes the active one when it is ready")
    steering: bool | None = Field(
        None, description="False learns the detector alone. Left out, it is as for `base`, or else true"
    )
    dry_run: bool = Field(False, description="Say what would be read, and store nothing")


class Upload(_Version):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    positives: _Sentences = Field([], description="Sentences that show the concept")
    negatives: _Sentences | None = Field(None, description="Left out, ordinary text stands in for them")


def _attached(value: object) -> UploadFile:
    if not isinstance(value, UploadFile):
        raise ValueError("must be a file; with curl, put @ before its path")
    return value


_Attached = Annotated[
    UploadFile, PlainValidator(_attached), WithJsonSchema({"type": "string", "format": "binary"})
]


class FileUpload(_Version):
    """Send `file`, or else `positives` and perhaps `negatives`. Of the rest, only what an error asks for."""

    model_config = ConfigDict(strict=False)

    file: _Attached | None = Field(
        None, description="CSV, xlsx, JSON, Parquet, text and more, or any of them gzipped"
    )
    positives: _Attached | None = Field(None, description="A file whose sentences all show the concept")
    negatives: _Attached | None = Field(None, description="A file whose sentences all do not")
    text_column: ShortText | None = Field(None, description="A name; in JSON, a path such as `prompt.text`")
    label_column: ShortText | None = None
    positive_label: _Names = Field([], description="Not needed for TRUE, yes or 1")
    negative_label: _Names = Field([], description="Needed with more than two labels. `*` is all the others")
    positive_from: float | None = Field(None, description="In a column of scores, the least that is positive")
    positive_column: _Names = Field([], description="Where each side has columns of its own")
    negative_column: _Names = Field([], description="The same")
    sheet: ShortText | None = Field(None, description="Of a workbook")
    header: int | None = Field(None, ge=0, description="The row that names the columns; 0 if none does")
    sense: ShortText | None = Field(None, description="In OneSec's XML, such as `bird%1:05:00`")
    encoding: ShortText | None = Field(None, description="Left out, UTF-8. A byte order mark outranks it")
    format: Format | None = Field(None, description="Left out, the file's name tells")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.file) == bool(self.positives or self.negatives):
            raise ValueError("give either file, or positives and negatives")
        if self.positive_from is not None and (self.positive_label or self.negative_label):
            raise ValueError("positive_from cannot stand beside positive_label or negative_label")
        labels = self.label_column or self._hints().names_sides
        if (self.positive_column or self.negative_column) and self.file and (self.text_column or labels):
            raise ValueError("positive_column and negative_column cannot stand beside text_column or labels")
        return self

    def read(self, reader: FileReader) -> Contents:
        parts = {"file": self.file, "positives": self.positives, "negatives": self.negatives}
        files = {
            part: File((one.filename or "file")[-128:], one.file.read()) for part, one in parts.items() if one
        }
        return read_isolated(reader, files, self._hints())

    def _hints(self) -> Hints:
        given = {field.name: getattr(self, field.name) for field in fields(Hints) if field.name in vars(self)}
        return Hints(**given, corrections=bool(self.base))


class Examples(BaseModel):
    positives: list[str]
    negatives: list[str]


class DryRun(BaseModel):
    name: str
    dry_run: Literal[True] = True
    positives: int = Field(description="How many would be ranked")
    negatives: int = Field(description="The same; 0 if the model would write its own")
    examples: Examples = Field(description="The first that were sent, of each side")
    warnings: list[str]
    read: list[Report] | None = Field(None, description="Of each file", exclude_if=is_none)

    @classmethod
    def of(cls, name: str, sent: Contents, dataset: Dataset, ranked: bool) -> Self:
        used = Counter(one.positive for one in dataset if (one.used if ranked else one.source != "model"))
        positives, negatives = (
            [tidy(text) for text in (side or [])[:_EXAMPLES_SHOWN]]
            for side in (sent.positives, sent.negatives)
        )
        return cls(
            name=name,
            positives=used[True],
            negatives=used[False],
            examples=Examples(positives=positives, negatives=negatives),
            warnings=dataset.warnings,
            read=list(sent.reports) or None,
        )


class Change(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"active_version": 1}]})

    active_version: VersionNumber | None = Field(None, description="Promote a version, or roll back to one")
    threshold: Threshold | None = Field(None, description="The version's default for `/detect` and guards")
    steering: bool | None = Field(None, description="True adds experts and levels to a detector")


class Stages(Record):
    """Each can be used as soon as it is ready."""

    detector: StageStatus
    experts: StageStatus
    levels: StageStatus


class Concept(Record):
    """One version of a concept."""

    name: str
    version: int = Field(validation_alias="number")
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
    reader: str | None = Field(
        description="The model that its detector reads with; null for one from before readers"
    )
    detector_positives: int | None = Field(description="How many its detector learns from")
    detector_negatives: int | None
    model_written: int = Field(description="How many of those sentences a language model wrote")
    best_ap: float | None = Field(description="The top expert's average precision on these same sentences")
    max_k: int | None = Field(description="How many experts are stored")
    held_out_auroc: float | None = Field(description="The detector's, cross-validated; 0.5 is guessing")
    threshold: float | None = Field(description="A text that scores this or more is flagged")
    thresholds: list[OperatingPoint] = Field(description="Measured on held-out sentences")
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
    source: Source = Field(description="`starter` and `model` sentences are model-written")
    used: bool = Field(description="False if the sample for ranking left it out")
    held_out_score: float | None = Field(description="From a detector that was fitted without it")
