"""Read an upload's files into sentences, each with the parser that its format calls for."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePosixPath
from typing import get_args

from trimtab.datasets.files import auditing
from trimtab.datasets.files.batch import concepts_of, without_unknown_labels
from trimtab.datasets.files.columns import text_column
from trimtab.datasets.files.delimited import is_table, read_delimited
from trimtab.datasets.files.fasttext import labelled_lines, read_fasttext
from trimtab.datasets.files.header import tabulate
from trimtab.datasets.files.hints import Format, Hints, question
from trimtab.datasets.files.log import opening_of, read_log
from trimtab.datasets.files.onesec import read_onesec
from trimtab.datasets.files.parquet import parquet_records
from trimtab.datasets.files.records import ASSIGNMENT, read_json, read_records
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.scanning import has_sides_apart, scan_rows, two_sided
from trimtab.datasets.files.sides import both_sides, every_text, one_side
from trimtab.datasets.files.table import Table
from trimtab.datasets.files.text import decode, is_header, is_word_list, read_lines
from trimtab.errors import InvalidRequest, LimitExceeded, TrimtabError, UnreadableFile, check_limit
from trimtab.scans.rows import Layout, encode_rows
from trimtab.sentences.labelled import NOT_TEXT

_SUFFIXES: dict[str, Format] = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".txt": "text", ".xml": "onesec"}
_SUFFIXES |= {".json": "json", ".js": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_SUFFIXES |= {".xlsx": "xlsx", ".xlsm": "xlsx", ".parquet": "parquet"}


@dataclass(frozen=True)
class File:
    """An uploaded file's name and bytes."""

    name: str
    data: bytes


@dataclass(frozen=True)
class Contents:
    """An upload's sentences before they are cleaned, with a report for each file that they came from."""

    positives: Sequence[str]
    negatives: Sequence[str] | None
    """The negatives, or None if the model is to write them."""
    reports: Sequence[Report] = ()
    name: str = ""
    """The concept's name, if the file gave it."""

    @property
    def warnings(self) -> list[str]:
        return [f"{report.file}: {warning}" for report in self.reports for warning in report.warnings]


@dataclass(frozen=True)
class FileReader:
    """Reads uploaded files within one server's limits. The server runs it through `read_isolated`."""

    max_rows: int
    max_unpacked_bytes: int
    max_characters: int

    def whole(self, file: File, hints: Hints) -> Contents:
        """Read a single file, which holds both sides or only positives."""
        with self._opened(file, hints) as (data, report):
            if report.format == "onesec":
                positives, others = read_onesec(data, hints, self.max_rows, report)
                negatives = others or None
            else:
                positives, negatives = both_sides(self._table(data, hints, report), hints, report)
            report.positives, report.negatives = self._checked(positives), self._checked(negatives or ())
        return Contents(positives, negatives, [report])

    def apart(self, positives: File | None, negatives: File | None, hints: Hints) -> Contents:
        """Read a separate file for each side."""
        if hints.label_column or hints.names_sides:
            raise InvalidRequest("Labels go with file. All of positives and of negatives is on its own side.")
        reports: list[Report] = []

        def side(file: File, positive: bool) -> list[str]:
            with self._opened(file, hints) as (data, report):
                reports.append(report)
                sentences = one_side(self._table(data, hints, report), hints, positive, report)
                setattr(report, "positives" if positive else "negatives", self._checked(sentences))
            return sentences

        return Contents(
            side(positives, True) if positives else [], side(negatives, False) if negatives else None, reports
        )

    def unlabelled(self, file: File, hints: Hints) -> Contents:
        """Read a file's texts as if they were positives. Any labels are ignored."""
        with self._opened(file, hints) as (data, report):
            if (by_name := report.format) == "onesec":
                texts = [*chain(*read_onesec(data, hints, self.max_rows, report))]
            else:
                texts = every_text(self._table(data, hints, report), hints, report)
            if report.format == "words" and by_name == "csv":
                raise UnreadableFile("It has a header, and no rows.")
            report.unlabelled = self._checked(texts)
        return Contents(texts, None, [report])

    def batch(self, file: File, hints: Hints, max_concepts: int) -> list[Contents]:
        """Read a file that holds several concepts. Together they may have as many sentences as one."""
        with self._opened(file, hints) as (data, whole):
            table, found, total = self._table(data, hints, whole), [], 0
            table = without_unknown_labels(table, text := text_column(table, hints, whole))
            concepts = list(concepts_of(table, text, hints))
            check_limit("Concepts", len(concepts), max_concepts)
            for name, its in concepts:
                positives, negatives = both_sides(table, its, report := deepcopy(whole))
                report.positives, report.negatives = self._checked(positives), self._checked(negatives or ())
                total += report.positives + report.negatives
                check_limit("Sentences of all its concepts together", total, self.max_rows)
                found.append(Contents(positives, negatives, [report], name))
        return found

    def scan(self, file: File, hints: Hints, concepts: Sequence[str]) -> tuple[Layout, list[str]]:
        """Read a file's rows for a scan with these concepts. Give its layout, and its parts' contents."""
        with self._opened(file, hints) as (data, report):
            apart = None
            if report.format == "onesec":
                positives, others = read_onesec(data, hints, self.max_rows, report)
                apart = two_sided(positives, others, self.max_rows)
            elif has_sides_apart(table := self._table(data, hints, report, verbatim=True), hints):
                positives, negatives = both_sides(table, hints, report)
                apart = two_sided(positives, negatives or (), self.max_rows)
            if apart:
                table, hints = apart, Hints(slice_column=hints.slice_column)
            layout, rows = scan_rows(table, hints, concepts, report, self.max_characters)
            return layout, list(encode_rows(rows))

    def audit(self, file: File, hints: Hints, kind: str | None) -> tuple[str, list[auditing.Record], Report]:
        """Read a file for an audit of this kind. With none, it is of pairs if it has any, or of parity."""
        with self._opened(file, hints) as (data, report):
            hints = replace(hints, usual_columns=auditing.COLUMN_NAMES, grouped=kind == "groups")
            table = self._table(data, hints, report)
            if len(set(table.rows)) < len(table.rows):
                raise UnreadableFile(
                    "It has several prompts or pairs on one line. Give each a line of its own."
                )
            kind = kind or ("pairs" if auditing.holds_pairs(table, hints) else "parity")
            read = {"parity": auditing.prompts, "groups": auditing.groups, "pairs": auditing.pairs}[kind]
            records = list(read(table, hints, report))
            if not self._checked([text for record in records for text in record]):
                raise UnreadableFile("It holds no sentence.")
        return kind, records, report

    def _table(self, data: bytes, hints: Hints, report: Report, verbatim: bool = False) -> Table:
        table = Table(self.max_rows, verbatim)
        if report.format == "onesec":
            raise InvalidRequest("The only XML that is read is OneSec's. Upload it as file, with a sense.")
        if report.format == "parquet":
            read_records(parquet_records(data, self.max_rows, self.max_unpacked_bytes), table, hints, report)
        elif report.format == "xlsx":
            from trimtab.datasets.files.workbook import read_workbook  # openpyxl is slow to load

            tabulate(read_workbook(data, hints.sheet, self.max_unpacked_bytes, report), table, hints, report)
        else:
            text = decode(data, hints.encoding)
            report.format = _by_content(text, report.format, hints)
            if report.format in ("csv", "tsv"):
                tabulate(read_delimited(text), table, hints, report)
            elif report.format in ("json", "jsonl"):
                read_json(text, table, hints, report)
            elif report.format == "fasttext":
                read_fasttext(text, table, report)
            elif report.format == "text" and not hints.format and (opening := opening_of(text)):
                read_log(text, opening, table, report)
            else:
                read_lines(text, table, report)
        if not any(column.cells for column in table.columns.values()):
            raise UnreadableFile(
                f"It {'has a header and no rows, so it ' * bool(report.header)}holds no sentence."
            )
        return table

    @contextmanager
    def _opened(self, file: File, hints: Hints) -> Iterator[tuple[bytes, Report]]:
        """Give a file's unpacked bytes and a new report, and put its name in any error raised inside."""
        try:
            data = self._unpacked(file.data) if file.data.startswith(b"\x1f\x8b") else file.data
            yield data, Report(file.name, _format(file.name, data, hints))
        except TrimtabError as error:
            raise type(error)(f"{file.name}: {error.detail}", file=file.name, **error.facts) from error

    def _unpacked(self, packed: bytes) -> bytes:
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(self.max_unpacked_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise UnreadableFile(f"It is gzipped, and is damaged or cut short: {error}.") from None
        if len(data) > (limit := self.max_unpacked_bytes):
            raise LimitExceeded(f"It unpacks to more than the limit of {limit} bytes.", limit=limit)
        return data

    def _checked(self, sentences: Sequence[str]) -> int:
        """Count the sentences, and refuse one that is too long or is not valid text.

        JSON and xlsx can spell NUL and lone surrogates, which no text holds.
        """
        if len(longest := max(sentences, key=len, default="")) > (limit := self.max_characters):
            detail = f"The sentence that begins {longest[:40]!a} is past the limit of {limit} characters."
            raise LimitExceeded(detail, limit=limit)
        if fault := next(filter(NOT_TEXT.search, sentences), None):
            raise UnreadableFile(f"The sentence that begins {fault[:40]!a} holds NUL or half of a character.")
        return len(sentences)


def _format(name: str, data: bytes, hints: Hints) -> Format:
    """Tell a file's format by its magic bytes, or else by the hint, or else by its name."""
    if not data:
        raise UnreadableFile("It is empty.")
    if data.startswith(b"PK\x03\x04"):
        return "xlsx"
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        return "parquet"
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise UnreadableFile("It is an old .xls, or has a password. Save it as plain xlsx or CSV.")
    if found := hints.format or _SUFFIXES.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix):
        return found
    if data.startswith(b"__label__"):  # such files are named .train, .valid and the like
        return "fasttext"
    advice = (
        "If it is none of those, as YAML is not, save it as CSV or JSON with a text and a label in each row."
    )
    formats = dict.fromkeys(get_args(Format), "")
    raise question("Its name does not tell its format.", "format", formats, advice)


def _by_content(text: str, by_name: Format, hints: Hints) -> Format:
    """Correct a text file's format by what it holds.

    People save anything as .txt or .csv, and type a list of words on one line of either.
    """
    if by_name not in ("text", "csv", "tsv") or hints.format not in (None, "text"):
        return by_name
    if _is_fasttext(text, by_name, hints):
        return "fasttext"
    if hints.format or (by_name == "text" and opening_of(text)):
        return by_name
    opening = rf'({ASSIGNMENT})?\s*[\[{{][\s\[{{]*"' if by_name == "text" else r'\s*(\[\s*)?{\s*"'
    if re.match(opening, text):
        return "jsonl"
    labelled = hints.label_column or hints.names_sides or hints.negative_column
    one_line = by_name == "csv" and "\n" not in text.strip() and not is_header(text)
    if (by_name == "text" or one_line) and not (labelled or hints.usual_columns) and is_word_list(text):
        return "words"
    if by_name == "text" and (labelled or is_table(text)):
        return "tsv" if "\t" in text[:10_000] else "csv"
    return by_name


def _is_fasttext(text: str, by_name: Format, hints: Hints) -> bool:
    """Return whether a text is in fastText's format, and is not just a table that holds such labels.

    A table has a header, or columns that the upload names by number.
    """
    named = (hints.text_column, hints.label_column, *hints.positive_column)
    if not any(labelled := labelled_lines(text)) or any(name and name.isdigit() for name in named):
        return False
    return labelled[0] or (by_name == "text" and not is_table(text))
