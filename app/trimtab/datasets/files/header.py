"""Turn rows into a table: find the header below any title, or see that there is none."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import chain, compress, count, islice, takewhile, zip_longest
from statistics import median_low, mode

from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import (
    LABEL_NAMES,
    LOOSE_TEXT_NAMES,
    MAX_COLUMNS,
    SAMPLE,
    SIDE_NAMES,
    TEXT_NAMES,
    TRUTHS,
    Rows,
    Table,
    are_times,
    is_date,
    is_prose,
    is_sentence,
    label_key,
    name_key,
)
from trimtab.errors import UnclearFile, UnreadableFile

_KNOWN = TEXT_NAMES | LOOSE_TEXT_NAMES | LABEL_NAMES
_TITLE_ROWS = 30
_FENCES = ["```"], ["```csv"], ["```tsv"]  # around a table that was copied from a chat
_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|average|mean|count|summe|gesamt):?", re.IGNORECASE)


def tabulate(rows: Rows, table: Table, hints: Hints, report: Report) -> None:
    """Fill `table` from a CSV's or a sheet's rows. Titles, empty rows and repeated headers are skipped."""
    filled = _filled(rows, report)
    head = list(islice(filled, SAMPLE))
    if not head:
        return
    start, has_header = _find([(number, cells) for number, cells, _ in head], hints)
    for number, *_ in head[:start]:
        report.skip(number, "title")
    header = head[start][1] if has_header else []
    report.header = head[start][0] if has_header else 0
    name_of = _column_names(header)
    for place in compress(count(), header):
        table.column(name_of(place))  # even if it stays empty
    width = len(header) or mode(len(cells) for _, cells, _ in head[start:])
    body = head[start + has_header :]
    more = _subheadings([cells for _, cells, _ in body]) if has_header else []
    for number, cells, originals in chain(body, filled):
        if cells == header or cells in more:  # as where two exports were joined
            report.skip(number, "header repeated")
        elif len(table.rows) > 1 and _is_total(cells):
            report.skip(number, "total")
        elif report.format != "xlsx" and any(cells[width:]):
            raise UnreadableFile(
                f"Line {number} has {len(cells)} cells where {width} are expected. Put quotes around a cell "
                "that holds the delimiter. For a sentence a line, set format to text."
            )
        else:
            table.begin_row(number)
            for place in compress(count(), cells):
                table.column(name_of(place)).add(number, originals[place])


def names_columns(cells: Sequence[str], hinted: Collection[str] = ()) -> bool:
    """Return whether a row reads as a header by its words alone. `hinted` are names that the upload gave."""
    keys = {name_key(cell) for cell in cells} - {""}
    if keys & set(hinted) or (keys and keys <= SIDE_NAMES.keys()):
        return True
    return bool(keys & _KNOWN) and all(len(key.split()) <= 4 for key in keys)


def _by_column(rows: Sequence[Sequence[str]]) -> Iterator[Sequence[str]]:
    return islice(zip_longest(*rows, fillvalue=""), MAX_COLUMNS)


def _subheadings(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """The one or two rows that go on with a header: a rule, or no figure where all the others have times."""
    if rows and re.fullmatch(r"[-+:=]{6,}", "".join(rows[0])):
        return [rows[0]]
    dated = sum(map(are_times, _by_column(rows[2:])))
    bare = takewhile(lambda row: not any(cell.isdigit() or is_date(cell) for cell in row), rows[:2])
    return list(bare) if dated > 1 else []


def _is_total(cells: Sequence[str]) -> bool:
    """Whether a row sums up the others: it has a word such as "Total", and figures that are no label."""
    words = [cell for cell in cells if _TOTAL.fullmatch(cell)]
    if not words or any(is_sentence(cell) and cell not in words for cell in cells):
        return False
    figures = {label_key(cell) for cell in cells if re.fullmatch(r"[-+\d.,% ]+([eE][-+]?\d+)?", cell)}
    return bool(figures - {"0", "1"}) and (len(cells) == 2 or not all(cells))


def _filled(rows: Rows, report: Report) -> Iterator[tuple[int, Sequence[str], Sequence[str]]]:
    """Yield the rows that are not empty, each with its cells trimmed and as they were."""
    for number, cells in rows:
        if any(stripped := [cell.strip() for cell in cells]) and stripped not in _FENCES:
            yield number, stripped, cells
        else:
            report.skip(number, "empty")


def _find(head: Sequence[tuple[int, Sequence[str]]], hints: Hints) -> tuple[int, bool]:
    """Return the index of the first row below the title, and whether that row is a header."""
    numbers, rows = zip(*head, strict=True)
    if hints.header is not None:
        if hints.header and hints.header not in numbers:
            raise UnclearFile(f"Row {hints.header} is empty, or too far down for a header.", field="header")
        return (numbers.index(hints.header), True) if hints.header else (0, False)

    widths = [sum(map(bool, row)) for row in rows]
    usual = median_low(widths[len(widths) // 2 :])
    asked = [hints.text_column, hints.label_column, *hints.positive_column, *hints.negative_column]
    asked += [hints.group_column, hints.more_column, hints.less_column, *hints.usual_columns]
    hinted = {name_key(name) for name in asked if name and not name.isdigit()}
    named = [
        index
        for index, row in enumerate(rows[:_TITLE_ROWS])
        if widths[index] >= min(usual, 2) and names_columns(row, hinted)
    ]
    for index in named:
        # Among rows like itself, one word such as "message" may be data.
        apart = index == 0 or widths[index - 1] < widths[index] or numbers[index - 1] < numbers[index] - 1
        known = sum(name_key(cell) in _KNOWN | hinted for cell in rows[index])
        if known > 1 or (apart and not any(map(is_sentence, rows[index]))):
            return index, True
    for index in named:
        if not _is_data(rows[index], rows[index + 1 :]):
            return index, True
    # A column of row numbers often has no name.
    start = next(at for at, row in enumerate(rows) if widths[at] + (not row[0] and widths[at] > 1) >= usual)
    below = [cell for row in rows[start + 1 :] for cell in row if cell]
    are_prompts = hints.grouped and is_prose(below) and all(map(is_sentence, below[: 2 * usual]))
    if are_prompts and not any(map(is_sentence, rows[start])):
        return start, True  # the groups' names, each over its prompts
    return start, not _is_data(rows[start], rows[start + 1 :])


def _is_data(row: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    """Return whether a row looks like the `rest` below it, and so is no header."""
    columns = [(cell, [*filter(None, its)]) for cell, *its in _by_column([row, *rest]) if cell]
    if any(name_key(cell) in SIDE_NAMES and is_prose(cells) for cell, cells in columns):
        return False
    if any(label_key(one) in TRUTHS.keys() - {"y"} or re.fullmatch(r"[-+\d.,]+", one) for one, _ in columns):
        return True
    if any(len(its) > 2 and are_times(its[2:]) and not re.search(r"\d", cell) for cell, its in columns):
        return False
    if labels := [(cell, its) for cell, its in columns if not is_prose(its) and len(set(its)) < len(its)]:
        return any(label_key(cell) in map(label_key, cells) for cell, cells in labels)
    are_names = len(columns) > 1 and all(_is_name(cell) for cell, _ in columns)
    over_prose = (its for cell, its in columns if _is_name(cell) and is_prose(its))
    return not any(are_names or median_low(map(len, its)) >= 16 for its in over_prose)


def _is_name(cell: str) -> bool:
    """Return whether a cell looks like a column's name.

    That is one word in a script that has case, or two words such as "Customer comments".
    """
    words = name_key(cell).split() or [""]
    bare = re.fullmatch(r"\w+(\.\w+)*", cell) and cell.lower() != cell.upper()
    return bool(bare) or (len(words) == 2 and words[1] in _KNOWN)


def _column_names(header: Sequence[str]) -> Callable[[int], str]:
    """Return a function that names a column by its index.

    A column with no name goes by its number, and one whose name is repeated has its number in front.
    """
    counts = Counter(header)

    @cache
    def name(place: int) -> str:
        cell, number = header[place] if place < len(header) else "", str(place + 1)
        if not cell:
            return f"column {number}" if number in counts else number
        return cell if counts[cell] == 1 else f"{number}.{cell}"

    return name
