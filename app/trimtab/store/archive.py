"""The file that holds one version whole: a zip of JSON and safetensors.

A file may come from anyone. It is read in memory, every value is checked, and nothing in it is run.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load

from trimtab.detection.kinds.protocol import Tensors
from trimtab.errors import LimitExceeded, UnreadableFile, check_limit
from trimtab.experts.ranking import Expert
from trimtab.sentences.labelled import NOT_TEXT, Sentence, Source
from trimtab.steering.levels import Calibration
from trimtab.steering.statistics import Statistics
from trimtab.store.tensors import to_bytes
from trimtab_migrations.formats import upgraded_export

FORMAT = 3
_MANIFEST, _SENTENCES = "concept.json", "sentences.jsonl"
_DETECTOR, _STATISTICS = "detector.safetensors", "statistics.safetensors"
_MOST_MANIFEST_BYTES = 2**24
_MOST_ENTRIES = 64
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    KeyError,
    AttributeError,
    ValueError,
    RuntimeError,
    OverflowError,
)


def _checked(text: str) -> str:
    if NOT_TEXT.search(text):
        raise ValueError("holds NUL")
    return text


_Text = Annotated[str, AfterValidator(_checked)]
_Short = Annotated[_Text, Field(max_length=4096)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_STRICT = ConfigDict(strict=True, allow_inf_nan=False)


class Manifest(BaseModel):
    """All of a version but its sentences and tensors."""

    model_config = _STRICT

    format: int
    name: _Short
    number: _Count
    model: _Short
    fingerprint: _Short
    reader: _Short
    reader_fingerprint: _Short
    kind: _Short
    config: JsonValue
    steers: bool
    threshold: _Share
    false_positive_rate: Annotated[float, Field(ge=0, lt=1)] | None
    prevalence: Annotated[float, Field(gt=0, lt=1)] | None = None
    tuning: Literal["used", "unused"] | None = None
    detector_positives: _Count
    detector_negatives: _Count
    quality_warnings: list[_Short] = Field(max_length=100, fail_fast=True)
    calibration: Calibration | None
    experts: list[Expert] = Field(fail_fast=True)


class _Format(BaseModel):
    format: int


class _Line(BaseModel):
    model_config = _STRICT

    text: _Text = Field(min_length=1)
    positive: bool
    source: Source
    used: bool
    held_out_score: _Share | None


@dataclass(frozen=True)
class Archive:
    """One version, as it leaves a server or reaches one."""

    manifest: Manifest
    sentences: Iterable[Sentence]
    detector: Tensors | None
    statistics: Statistics | None

    def pack(self) -> bytes:
        tensors = {_DETECTOR: self.detector, _STATISTICS: vars(self.statistics) if self.statistics else None}
        lines = TypeAdapter(Sentence)
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
            file.writestr(_MANIFEST, json.dumps(self.manifest.model_dump(), indent=1))
            with file.open(_SENTENCES, "w", force_zip64=True) as entry:
                entry.writelines(lines.dump_json(one) + b"\n" for one in self.sentences)
            for name, its in tensors.items():
                if its is not None:
                    file.writestr(name, to_bytes(its))
        return data.getvalue()


@dataclass(frozen=True)
class Unpacker:
    """Reads exported files within one server's limits."""

    max_unpacked_bytes: int
    max_sentences: int
    max_characters: int

    def unpack(self, data: bytes) -> Archive:
        if data.count(b"PK\x01\x02") > _MOST_ENTRIES:  # each would become an object as the zip is opened
            raise UnreadableFile("The file is not an exported concept: it is a zip of many files.")
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as file:
                return self._read(file)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))[:100] or "its JSON"
            raise UnreadableFile(f"The file is damaged. In {place!a}: {fault['msg']}.") from None
        except (*_DAMAGE, SafetensorError, TypeError) as error:
            raise UnreadableFile(
                f"The file is damaged, or was not made by GET /concepts/NAME/export: {str(error)[:200]!a}."
            ) from None

    def _read(self, file: zipfile.ZipFile) -> Archive:
        # Only under these two methods does zipfile stop inflating at the size that it is asked for.
        if {one.compress_type for one in file.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise ValueError("it is compressed by another method than deflate")
        check_limit("Unpacked bytes", sum(one.file_size for one in file.infolist()), self.max_unpacked_bytes)
        check_limit(f"Bytes in {_MANIFEST}", file.getinfo(_MANIFEST).file_size, _MOST_MANIFEST_BYTES)
        entries = {
            name: _entry(file, name) for name in {_MANIFEST, _DETECTOR, _STATISTICS} & {*file.namelist()}
        }
        if (found := _Format.model_validate_json(entries[_MANIFEST]).format) not in range(1, FORMAT + 1):
            raise UnreadableFile(
                f"The file has format {found}, and this Trimtab reads up to {FORMAT}. Upgrade it."
            )
        if found < FORMAT:
            entries = upgraded_export(entries)
        manifest = Manifest.model_validate_json(entries[_MANIFEST])
        detector = load(entries[_DETECTOR]) if manifest.reader_fingerprint else None
        statistics = None if manifest.calibration is None else Statistics(**load(entries[_STATISTICS]))
        return Archive(manifest, list(self._sentences(file)), detector, statistics)

    def _sentences(self, file: zipfile.ZipFile) -> Iterator[Sentence]:
        longest, count = 12 * self.max_characters + 1000, 0  # JSON may spell a character in twelve bytes
        with io.BufferedReader(file.open(_SENTENCES)) as entry:  # type: ignore[type-var]
            while line := entry.readline(longest):
                check_limit("Sentences", count := count + 1, self.max_sentences)
                if (
                    len(line) == longest
                    or len((one := _Line.model_validate_json(line)).text) > self.max_characters
                ):
                    raise LimitExceeded(
                        f"Sentence {count} is past the limit of {self.max_characters} characters."
                    )
                yield Sentence(**vars(one))


def _entry(file: zipfile.ZipFile, name: str) -> bytes:
    with file.open(name) as entry:
        return entry.read(file.getinfo(name).file_size + 1)
