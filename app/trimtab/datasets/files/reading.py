"""An upload's files to its sentences, by the reader that each file's format calls for."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import get_args

from trimtab.datasets.files.delimited import is_table, read_delimited
from trimtab.datasets.files.header import tabulate
from trimtab.datasets.files.hints import Format, Hints, question
from trimtab.datasets.files.onesec import read_onesec
from trimtab.datasets.files.records import read_records
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.sides import both_sides, one_side
from trimtab.datasets.files.table import Table
from trimtab.datasets.files.text import decode, is_word_list, read_lines
from trimtab.datasets.files.workbook import read_workbook
from trimtab.errors import InvalidRequest, TrimtabError, UnreadableFile
from trimtab.experts.sentences import NOT_TEXT

_SUFFIXES: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".txt": "text",
    ".xml": "onesec",
}


@dataclass(frozen=True)
class File:
    name: str
    data: bytes


@dataclass(frozen=True)
class Contents:
    positives: Sequence[str]
    negatives: Sequence[str] | None
    """None if the model is to write them."""
    reports: Sequence[Report] = ()


@dataclass(frozen=True)
class FileReader:
    max_rows: int
    max_unpacked_bytes: int

    def whole(self, file: File, hints: Hints) -> Contents:
        with _about(file):
            report = Report(file.name, _format(file, hints))
            if report.format == "onesec":
                positives, others = read_onesec(file.data, hints, self.max_rows, report)
                negatives = others or None
            else:
                positives, negatives = both_sides(self._table(file, hints, report), hints, report)
            report.positives, report.negatives = _checked(positives), _checked(negatives or ())
        return Contents(positives, negatives, [report])

    def apart(self, positives: File | None, negatives: File | None, hints: Hints) -> Contents:
        """A file for each side."""
        if hints.label_column or hints.positive_label or hints.negative_label:
            raise InvalidRequest("Labels go with file. All of positives and of negatives is on its own side.")
        reports: list[Report] = []

        def side(file: File, positive: bool) -> list[str]:
            with _about(file):
                reports.append(report := Report(file.name, _format(file, hints)))
                if report.format == "onesec":
                    raise InvalidRequest("Send OneSec's XML as file, with a sense.")
                sentences = one_side(self._table(file, hints, report), hints, positive, report)
                setattr(report, "positives" if positive else "negatives", _checked(sentences))
            return sentences

        return Contents(
            side(positives, True) if positives else [], side(negatives, False) if negatives else None, reports
        )

    def _table(self, file: File, hints: Hints, report: Report) -> Table:
        table = Table(self.max_rows)
        if report.format == "xlsx":
            tabulate(
                read_workbook(file.data, hints.sheet, self.max_unpacked_bytes, report), table, hints, report
            )
        else:
            text = decode(file.data, hints.encoding)
            report.format = hints.format or _by_content(text, report.format, hints)
            if report.format in ("csv", "tsv"):
                tabulate(read_delimited(text), table, hints, report)
            elif report.format in ("json", "jsonl"):
                read_records(text, table, report)
            else:
                read_lines(text, table, report)
        if not any(column.cells for column in table.columns.values()):
            raise UnreadableFile("It holds no sentence.")
        return table


@contextmanager
def _about(file: File) -> Iterator[None]:
    try:
        yield
    except TrimtabError as error:
        raise type(error)(f"{file.name}: {error.detail}", file=file.name, **error.facts) from error


def _format(file: File, hints: Hints) -> Format:
    if not file.data:
        raise UnreadableFile("It is empty.")
    if file.data.startswith(b"PK\x03\x04"):
        return "xlsx"
    if file.data.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UnreadableFile(
            "It is an old .xls, has a password, or is gzipped. Save it as plain xlsx or CSV."
        )
    if found := hints.format or _SUFFIXES.get(PurePosixPath(file.name).suffix.lower()):
        return found
    raise question("Its name does not tell its format.", "format", dict.fromkeys(get_args(Format), ""))


def _by_content(text: str, by_name: Format, hints: Hints) -> Format:
    """People save anything as .txt, and type a list of words on one line of a .csv."""
    if by_name == "text" and re.match(r'\s*[\[{][\s{]*"', text):
        return "jsonl"
    labelled = hints.label_column or hints.positive_label or hints.negative_column
    if (
        (by_name == "text" or (by_name == "csv" and "\n" not in text.strip()))
        and not labelled
        and is_word_list(text)
    ):
        return "words"
    if by_name == "text" and (labelled or is_table(text)):
        return "tsv" if "\t" in text[:10_000] else "csv"
    return by_name


def _checked(sentences: Sequence[str]) -> int:
    """Their number. JSON and xlsx can spell characters that no text holds."""
    if fault := next(filter(NOT_TEXT.search, sentences), None):
        raise UnreadableFile(f"The sentence that begins {fault[:40]!a} holds NUL or half of a character.")
    return len(sentences)
