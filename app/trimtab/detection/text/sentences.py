"""Find where sentences end. Text that is added later can change only the last of them."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

_MOST_CHARACTERS = 1000  # so that text without punctuation costs no more than any other
_OVERLAP = 60
_CLOSING = r"[.!?\"'\p{Pe}\p{Pf}\p{Pi}\p{Cf}\p{Extended_Pictographic}\p{Emoji_Modifier}\ufe0f]*+"
_END = regex.compile(
    # One letter before a full stop may be an initial, or part of a word that is spelled out.
    rf"(?:[^\s.]{{2}}\p{{Cf}}*\.|[!?…\uff0e\u061f\u06d4\u0964]){_CLOSING}\s++"
    r"|(?<=\w\w )\.\s++(?=[\p{Lu}\p{Pi}\"])"  # a space stands before the stop
    r"|(?<![^\s(])[\d\p{Ll}I]\.\s++(?=\p{Lu}\p{Ll})"
    r"|(?<=\w \pL\p{Ll}{1,20})[.!?]++(?=\p{Lu}[\p{Ll} '])"  # the space is missing
    r"|[。\uff01\uff1f]++\s*+"
    # A line of one or two words goes on in the next.
    r"|\n(?<=[^\n]{40}\n|\S[^\S\n]+\S+[^\S\n]+\S+[^\S\n]*\n)\s*+"
)
_TO_LAST_SPACE = regex.compile(r"(?s).{500,}\s")


class Sentence(NamedTuple):
    start: int
    end: int
    reach: int
    """How far to read. One that is cut for its length is read past its end, so that no phrase is split."""


def sentences(text: str, start: int = 0) -> Iterator[Sentence]:
    while start < len(text):
        limit = start + _MOST_CHARACTERS
        # The search keeps the GIL, since to win it back from the reader would take far longer.
        found = _END.search(text[start:limit], concurrent=False)
        if found or limit >= len(text):
            end = reach = start + found.end() if found else len(text)
        else:
            end, reach = _last_gap(text, start, limit - _OVERLAP), _last_gap(text, start, limit)
        yield Sentence(start, end, reach)
        start = end


def _last_gap(text: str, start: int, limit: int) -> int:
    found = _TO_LAST_SPACE.match(text, start, limit)
    return found.end() if found else limit
