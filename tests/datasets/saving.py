"""One small concept, and the ways in which people save it."""

import csv
import io

import openpyxl
import pytest

from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.reading import File, FileReader
from trimtab.errors import UnclearFile

READER = FileReader(max_rows=1000, max_unpacked_bytes=2**20, max_characters=10_000)
POSITIVES = ['The cat said "miaow", twice.', "A café cat;\nit sleeps all day.", "=1+1 cats sat on the mat"]
NEGATIVES = ["A boat sank, slowly, in port.", "It's 3 miles | more or less", "The\u2028rain fell all night."]


def rows(yes="1", no="0", header=("text", "label")):
    pairs = zip(POSITIVES, NEGATIVES, strict=True)
    body = [row for positive, negative in pairs for row in ([positive, yes], [negative, no])]
    return [list(header), *body] if header else body


def delimited(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(table)
    return text.getvalue()


def workbook(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for row in table:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save(data)
    return data.getvalue()


def read(name, content, **hints):
    return READER.whole(File(name, content.encode() if isinstance(content, str) else content), Hints(**hints))


def sides(name, content, **hints):
    contents = read(name, content, **hints)
    return contents.positives, contents.negatives


def unclear(name, content, **hints):
    with pytest.raises(UnclearFile) as caught:
        read(name, content, **hints)
    facts = caught.value.facts
    assert facts["field"] in caught.value.detail
    return facts["field"], {one["value"] for one in facts["found"]}
