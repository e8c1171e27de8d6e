"""Read fastText's format: one text on each line, with its labels as words that begin with `__label__`."""

import json
import re
from itertools import islice

from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import FASTTEXT_LABEL, SAMPLE, Table
from trimtab.datasets.files.text import lines


def labelled_lines(text: str) -> list[bool]:
    """Return, for each of the first lines that are not empty, whether it has a label."""
    filled = (line for line in lines(text) if not line.isspace())
    return [bool(FASTTEXT_LABEL.search(line)) for line in islice(filled, SAMPLE)]


def read_fasttext(text: str, table: Table, report: Report) -> None:
    """Fill the columns `text` and `label`. Several labels on one line become a JSON list."""
    texts, labels = table.column("text"), table.column("label")
    for number, line in enumerate(lines(text), start=1):
        if line.isspace():
            report.skip(number, "empty")
            continue
        table.begin_row(number)
        # fastText's own example sets have a comma between the labels and the text.
        texts.add(number, re.sub(r"^\s+,\s", "", FASTTEXT_LABEL.sub("", line)).strip())
        if found := list(dict.fromkeys(FASTTEXT_LABEL.findall(line))):
            labels.add(number, json.dumps(found, ensure_ascii=False) if len(found) > 1 else found[0])
