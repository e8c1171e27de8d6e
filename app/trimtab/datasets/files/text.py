"""Decode a file's bytes, and read plain text into a column: a sentence on each line, or a list of words."""

import codecs
import re
from collections.abc import Iterator

import webencodings

from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import LABEL_NAMES, LOOSE_TEXT_NAMES, TEXT_NAMES, TRUTHS, Table, name_key
from trimtab.errors import UnclearFile, UnreadableFile

_COMMENT = re.compile(r"^(?:#+|//)(?:\s.*)?$", re.MULTILINE)
_WORD = re.compile(r"[^,;\t\n]+")


def decode(data: bytes, encoding: str | None) -> str:
    """Decode a file, and make every line end in LF, within cells too.

    A byte order mark outranks `encoding`.
    """
    advice = "Save it as UTF-8, or set encoding: Excel's plain CSV is often cp1252."
    if encoding:
        advice = "It has another encoding, or is damaged there. Mend that line, or save it as UTF-8."
    try:
        text, _ = webencodings.decode(data, _encoding(encoding or "utf-8"), errors="strict")
    except UnicodeDecodeError as error:
        line, name = data.count(b"\n", 0, error.start) + 1, error.encoding.replace("charmap", encoding or "")
        raise UnreadableFile(f"Line {line} is not {name}. {advice}", field="encoding") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UnreadableFile(f"Line {line} holds NUL, so it is UTF-16 or no text. {advice}", field="encoding")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(name: str) -> webencodings.Encoding:
    """Look up an encoding by any of Python's names, but refuse codecs that are not character sets."""
    try:
        "a".encode(name)  # raises for codecs such as zlib, which `lookup` would accept
        if (codec := codecs.lookup(name)).name not in ("idna", "punycode"):  # which take quadratic time
            return webencodings.Encoding(codec.name, codec)
    except (LookupError, ValueError):
        pass
    raise UnclearFile(f"There is no encoding {name!r}. Try utf-8, utf-16 or cp1252.", field="encoding")


def lines(text: str) -> Iterator[str]:
    """Yield each line with its ending.

    `splitlines` would also split at characters that may stand within a sentence.
    """
    return (found[0] for found in re.finditer(r"[^\n]+\n?|\n", text))


def is_word_list(text: str) -> bool:
    """Return whether a text is a list of words with delimiters between them.

    It is if some line has three items, most items are one word, few are numbers, and none is a sentence or a
    table's header.
    """
    start = _COMMENT.sub("", text[:10_000])
    items = [item.split() for item in _WORD.findall(start) if item.strip()]
    opening = set(map(name_key, _WORD.findall(start.lstrip().partition("\n")[0])))
    return (
        any(len(_WORD.findall(line)) >= 3 for line in start.split("\n"))
        and all(len(words) <= 3 and words[-1][-1] not in ".!?" for words in items[:-1])
        and 2 * sum(len(words) == 1 for words in items) > len(items)
        and 4 * sum(words[0].isdigit() or words[0].lower() in TRUTHS for words in items) < len(items)
        and not (opening & TEXT_NAMES and opening & {"label", "labels"})
    )


def is_header(line: str) -> bool:
    """Return whether a list of words is rather the names of columns."""
    keys = set(map(name_key, _WORD.findall(line.replace('"', ""))))
    return len(keys & (TEXT_NAMES | LOOSE_TEXT_NAMES | LABEL_NAMES | {"id", "body", "date", "author"})) > 1


def read_lines(text: str, table: Table, report: Report) -> None:
    """Fill the column `text` with each line, or in the format `words` with each word.

    A list of words may have comments.
    """
    column, others = table.column("text"), _COMMENT.sub("", text[:10_000]).split("\n")
    short = [len(line.split()) <= 3 and line.strip()[-1] not in ".!?" for line in others if line.strip()]
    commented = report.format == "words" or sum(short) > 0.9 * len(short)
    for number, line in enumerate(lines(text), start=1):
        if line.isspace():
            report.skip(number, "empty")
        elif commented and _COMMENT.match(line.rstrip("\n")):
            report.skip(number, "comment")
            continue
        for item in (found[0] for found in _WORD.finditer(line)) if report.format == "words" else [line]:
            if not item.isspace():
                table.begin_row(number)
                column.add(number, item.rstrip("\n"))
