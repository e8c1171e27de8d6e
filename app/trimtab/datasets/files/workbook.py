"""Read a sheet of an Excel workbook into rows. A formula gives the value that was saved with it."""

import io
import zipfile
from contextlib import closing
from itertools import islice
from typing import Any, TypeAlias

import openpyxl
from openpyxl.utils.escape import unescape

from trimtab.datasets.files.hints import question
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import LABEL_NAMES, Rows, name_key
from trimtab.errors import LimitExceeded, TrimtabError, UnreadableFile

Sheet: TypeAlias = Any  # openpyxl keeps the class of a read-only one private
_LAST_ROW = 2**20


def read_workbook(data: bytes, wanted: str | None, max_unpacked_bytes: int, report: Report) -> Rows:
    try:
        _check_archive(data, max_unpacked_bytes)
        options = {"read_only": True, "data_only": True, "keep_links": False}
        with closing(openpyxl.load_workbook(io.BytesIO(data), **options)) as workbook:
            sheet = _choose(workbook.worksheets, wanted, max_unpacked_bytes)
            report.sheet = sheet.title
            report.unused_sheets = [name for name in workbook.sheetnames if name != sheet.title]
            yield from _rows(sheet, max_unpacked_bytes)
    except (TrimtabError, MemoryError):
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have errors of their own
        raise UnreadableFile(
            f"It is damaged, has a password, or is no xlsx workbook ({type(error).__name__}). "
            "Save it again as xlsx or CSV."
        ) from error


def _check_archive(data: bytes, limit: int) -> None:
    """Refuse an archive that is no workbook, or that unpacks to more than `limit` bytes.

    The declared sizes can be trusted, because zipfile reads no more of a member than it declares.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > limit:
            raise LimitExceeded(f"It unpacks to {size} bytes, past the limit of {limit}.", limit=limit)
        if "[Content_Types].xml" not in archive.namelist():
            raise UnreadableFile(
                "It is an archive, but no xlsx workbook. Unpack it, or save it as xlsx or CSV."
            )


def _choose(sheets: list[Sheet], wanted: str | None, max_cells: int) -> Sheet:
    """Choose the `wanted` sheet, or else the only visible one with data or with a labelled table, or ask."""
    if wanted is not None:
        if found := [sheet for sheet in sheets if name_key(sheet.title) == name_key(wanted)]:
            return next((sheet for sheet in found if sheet.title == wanted), found[0])
        raise question(f"It has no sheet {wanted!r}.", "sheet", {sheet.title: "" for sheet in sheets})
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    heads = {sheet: head for sheet in visible if (head := _head(sheet, max_cells))}
    tables = [sheet for sheet, head in heads.items() if sum(len(row) > 1 for row in head) > 1]
    if len(tables) == 1 and any(LABEL_NAMES & set(map(name_key, row)) for row in heads[tables[0]]):
        return tables[0]  # which has both sides, so the others are notes
    if len(heads) > 1:
        notes = {sheet.title: f"begins {', '.join(head[0])[:40]!r}" for sheet, head in heads.items()}
        raise question("Several of its sheets hold something.", "sheet", notes)
    return next(iter(heads), sheets[0])


def _head(sheet: Sheet, max_cells: int) -> list[list[str]]:
    """Return the filled cells of a sheet's first ten filled rows."""
    filled = ([cell for cell in cells if cell.strip()] for _, cells in _rows(sheet, max_cells))
    return list(islice(filter(None, filled), 10))


def _rows(sheet: Sheet, max_cells: int) -> Rows:
    """Yield a sheet's rows as text, up to `max_cells` cells.

    The rows and cells that a file leaves out count too, because openpyxl fills them in.
    """
    sheet.reset_dimensions()  # some programs declare too few
    spanned = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        if (spanned := spanned + len(values)) > max_cells or number > _LAST_ROW:
            detail = f"The sheet {sheet.title!r} spans too many cells. Copy its data to a new one."
            raise LimitExceeded(detail, limit=max_cells)
        yield number, [] if values.count(None) == len(values) else [_text(value) for value in values]


def _text(value: object) -> str:
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n").replace("\r", "\n")
    return "" if value is None else str(value)
