"""`POST /concepts`: sentences as JSON, or the files that hold them as a form."""

from collections import Counter
from dataclasses import fields, replace
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema, model_validator
from starlette.datastructures import UploadFile

from trimtab.api.access import MANAGE, Pinned
from trimtab.api.bounds import AtMost
from trimtab.api.concepts import Concept, answer
from trimtab.api.dependencies import TheService
from trimtab.api.forms import FormRoute, documented_form, read_form
from trimtab.api.lists import Wait, pending
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import documented
from trimtab.api.schemas import (
    BODY_ERRORS,
    LOOKUP_ERRORS,
    READINESS_ERRORS,
    Body,
    Many,
    Name,
    ShortText,
    Text,
    is_none,
)
from trimtab.datasets.dataset import Dataset, tidy
from trimtab.datasets.files.hints import Format, Hints
from trimtab.datasets.files.isolation import read_isolated
from trimtab.datasets.files.reading import Contents, File, FileReader
from trimtab.datasets.files.report import Report
from trimtab.errors import DiskFull, KeyIsPinned, ScopeTooSmall, TooManyJobs, UnclearFile, UnreadableFile
from trimtab.experts.references import Reference
from trimtab.service.service import Service

router = APIRouter(prefix="/concepts", tags=["Concepts"], dependencies=[MANAGE], route_class=JsonRoute)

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
    dry_run: bool = Field(False, description="Say what would be read, and store nothing")


class Upload(_Version):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    positives: _Sentences = Field([], description="Sentences that show the concept")
    negatives: _Sentences | None = Field(None, description="Left out, the model writes its own")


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
    def of(cls, name: str, sent: Contents, dataset: Dataset) -> Self:
        used = Counter(one.positive for one in dataset if one.used)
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


async def _upload(
    body: Upload | FileUpload, service: Service, pinned: str | None, response: Response, wait: float
) -> Concept | DryRun:
    def work() -> DryRun | tuple[Reference, list[str], list[Report] | None]:
        """No sentence outlives it, however long the caller then waits."""
        service.policies.check_changeable(body.name, pinned)
        sent = (
            Contents(body.positives, body.negatives) if isinstance(body, Upload) else body.read(service.files)
        )
        base, read = Reference.parse(body.base) if body.base else None, list(sent.reports) or None
        dataset = service.concepts.dataset(sent.positives, sent.negatives, base)
        if body.dry_run:
            return DryRun.of(body.name, sent, dataset)
        return service.concepts.upload(body.name, dataset, body.activate), dataset.warnings, read

    done = await service.writers.upload(work)
    if isinstance(done, DryRun):
        return done
    stored, warnings, read = done
    version = replace(await service.concepts.get(stored, wait), warnings=warnings)
    return answer(version, response).model_copy(update={"read": read})


async def upload_files(
    request: Request, service: TheService, pinned: Pinned, response: Response, wait: Wait = 0
) -> Concept | DryRun:
    async with read_form(request, FileUpload) as body:
        return await _upload(body, service, pinned, response, wait)


router.add_api_route(
    "", upload_files, methods=["POST"], include_in_schema=False, route_class_override=FormRoute
)


@router.post(
    "",
    openapi_extra=documented_form(FileUpload),
    responses=pending(Concept)
    | documented(
        *BODY_ERRORS,
        *LOOKUP_ERRORS,
        *READINESS_ERRORS,
        UnreadableFile,
        UnclearFile,
        DiskFull,
        ScopeTooSmall,
        KeyIsPinned,
        TooManyJobs,
    ),
)
async def upload_concept(
    body: Upload, service: TheService, pinned: Pinned, response: Response, wait: Wait = 0
) -> Concept | DryRun:
    """New sentences make the next version, which is ranked and calibrated in the background.

    The same sentences return the version that has them, or try it again if it failed.
    To pick a file, choose `multipart/form-data` for the request body.
    """
    return await _upload(body, service, pinned, response, wait)
