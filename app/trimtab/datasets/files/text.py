"""Bytes to text, and plain text to a column: a sentence a line, or a list of words."""

import codecs
import re
from collections.abc import Iterator

import webencodings

from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import TEXT_NAMES, TRUTHS, Table, name_key
from trimtab.errors import UnclearFile, UnreadableFile

_WORD = re.compile(r"[^,;\t\n]+")


def decode(data: bytes, encoding: str | None) -> str:
    """A byte order mark outranks `encoding`. Every line then ends in LF, those within a cell too."""
    advice = "Save it as UTF-8, or set encoding: Excel's plain CSV is often cp1252."
    try:
        text, _ = webencodings.decode(data, _encoding(encoding or "utf-8"), errors="strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(f"Line {line} is not {error.encoding}. {advice}", field="encoding") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UnreadableFile(f"Line {line} holds NUL, so it is UTF-16 or no text. {advice}", field="encoding")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(name: str) -> webencodings.Encoding:
    """Python's names too, but only for codecs that are character sets."""
    try:
        "a".encode(name)  # raises for such as zlib, which `lookup` would give
        if (codec := codecs.lookup(name)).name not in ("idna", "punycode"):  # which take quadratic time
            return webencodings.Encoding(codec.name, codec)
    except (LookupError, ValueError):
        pass
    raise UnclearFile(f"There is no encoding {name!r}. Try utf-8, utf-16 or cp1252.", field="encoding")


def lines(text: str) -> Iterator[str]:
    """Each with its end. `splitlines` would also split at characters that may stand within a sentence."""
    return (found[0] for found in re.finditer(r"[^\n]+\n?|\n", text))


def is_word_list(text: str) -> bool:
    """Some line has three items, most are one word, and none is a number, a sentence or a table's header."""
    start = text[:10_000]
    items = [item.split() for item in _WORD.findall(start) if item.strip()]
    opening = set(map(name_key, _WORD.findall(start.lstrip().partition("\n")[0])))
    return (
        any(len(_WORD.findall(line)) >= 3 for line in start.split("\n"))
        and all(len(words) <= 3 and words[-1][-1] not in ".!?" for words in items[:-1])
        and 2 * sum(len(words) == 1 for words in items) > len(items)
        and 4 * sum(words[0].isdigit() or words[0].lower() in TRUTHS for words in items) < len(items)
        and not (opening & TEXT_NAMES and opening & {"label", "labels"})
    )


def read_lines(text: str, table: Table, report: Report) -> None:
    column = table.column("text")
    for number, line in enumerate(lines(text), start=1):
        if line.isspace():
            report.skip(number, "empty")
        for item in (found[0] for found in _WORD.finditer(line)) if report.format == "words" else [line]:
            if not item.isspace():
                table.begin_row(number)
                column.add(number, item)
