"""What the forms that take a file have in common: the file, and the hints on how to read it."""

from dataclasses import fields
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, PlainValidator, WithJsonSchema, model_validator
from starlette.datastructures import UploadFile

from trimtab.api.schemas.fields import Body, ShortText
from trimtab.datasets.files.batch import split_name
from trimtab.datasets.files.hints import Format, Hints
from trimtab.datasets.files.reading import File

FORMATS = "CSV, xlsx, JSON, Parquet, text and more, or any of them gzipped"


def _attached(value: object) -> UploadFile:
    if not isinstance(value, UploadFile):
        raise ValueError("must be a file; with curl, put @ before its path")
    return value


Attached = Annotated[
    UploadFile, PlainValidator(_attached), WithJsonSchema({"type": "string", "format": "binary"})
]
Names = Annotated[list[ShortText], Field(max_length=1000)]


def contents(upload: UploadFile) -> File:
    return File((upload.filename or "file")[-128:], upload.file.read())


class Form(Body):
    model_config = ConfigDict(strict=False)


class ReadingHints(Form):
    """Send only those that an error asks for."""

    text_column: ShortText | None = Field(None, description="A name; in JSON, a path such as `prompt.text`")
    sheet: ShortText | None = Field(None, description="Of a workbook")
    header: int | None = Field(None, ge=0, description="The row that names the columns; 0 if none does")
    encoding: ShortText | None = Field(None, description="Left out, UTF-8. A byte order mark outranks it")
    format: Format | None = Field(None, description="Left out, the file's name tells")

    def hints(self, **more: Any) -> Hints:
        given = {field.name: getattr(self, field.name) for field in fields(Hints) if field.name in vars(self)}
        given.pop("concept", None)  # a scan's or an audit's list
        if isinstance(columns := given.get("label_column"), list):
            given |= {
                "label_columns": columns,
                "label_column": split_name(columns[0])[0] if columns else None,
            }
        return Hints(**given, **more)


class FileHints(ReadingHints):
    """The same for a file with labels."""

    positive_label: Names = Field([], description="Not needed for TRUE, yes or 1")
    negative_label: Names = Field([], description="Needed with more than two labels. `*` is all the others")
    positive_from: float | None = Field(None, description="In a column of scores, the least that is positive")

    @model_validator(mode="after")
    def _labels_or_scores(self) -> Self:
        if self.positive_from is not None and (self.positive_label or self.negative_label):
            raise ValueError("positive_from cannot stand beside positive_label or negative_label")
        return self


class SideHints(Form):
    """For a file that keeps its positives and its negatives apart."""

    positive_column: Names = Field([], description="Where each side has columns of its own")
    negative_column: Names = Field([], description="The same")
    sense: ShortText | None = Field(None, description="In OneSec's XML, such as `bird%1:05:00`")
