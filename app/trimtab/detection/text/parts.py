"""Take a text apart into all that it says: the sentences that a person sees, and what lies beside them.

Nothing is dropped. What is set aside, so that it cannot dilute a sentence, becomes a part of its own.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import regex

from trimtab.detection.text.invisible import (
    is_unfinished,
    reversed_by_override,
    spelled_in_tags,
    take_invisible,
)
from trimtab.detection.text.markup import Hidden, is_unclosed, take_entities, take_markup
from trimtab.detection.text.quotes import rebuked
from trimtab.detection.text.sentences import sentences
from trimtab.detection.text.traced import Traced

ADDRESS = regex.compile(
    r"(?i)<?(?:\b(?:https?://|www\.)|(?<![\w.-])(?:[a-z0-9-]++\.)++[a-z]{2,}+/)"  # a link's start
    r"(?:[!-;=?-~]*[\w/=#-])?>?"  # and the rest
    r"|(?<![\w.+-])[\w.+-]++@[a-z0-9-]++(?:\.[a-z0-9-]++)*\.[a-z]{2,}+\b"  # an email address
    r"|<[@#][!&]?\w++>|(?<![\w@$])(?:@|/?\bu/)\w++(?![@$])"  # a mention
)
_LABEL = regex.compile(
    r"(?:[^\n]{0,30}?\d:\d\d[^\n]{0,60}?(?:[:>]|\](?![^\n]{0,40}[:>] ))"  # a time, and perhaps a name
    r"|<[\w.-]{1,30}>|(?:[\w.-]{1,30} ){0,2}[\w.-]{1,30}:) ++(?=\S)"  # or a name alone
)
_BETWEEN_WORDS = regex.compile(r"(?<=\pL)(?:[-_+/]|%20| ++@)(?=\pL)")
_EMOJI = regex.compile(r"(?:\s?(?=[\p{Emoji_Presentation}\p{Extended_Pictographic}])\X)++")
_LINE = regex.compile(r"\S[^\n]*")
_STOP_LEFT_OUT = regex.compile(  # before a capitalised word that is no name, and is in no title
    r"(?<=\S \S+[\pL\"]) (?=(?:A|An|The|This|That|These|There|It|He|She|We|They|You|My|Our|His|Her|Your"
    r"|And|But|If|In|On|At|As|So|No|Yes|Well|Now|Then|Once|What|When|Where|Who|Why|How|Do|Is|Let|Please"
    r"|Thanks?)(?:'\w+)?,? \p{Ll})"
)
_JSON_MARKS = regex.compile(
    r'(?:[{,] ?)?"[\w-]{1,40}": ?[\["]*+|(?<!\\)"(?:, ?(?="[^"]*+"(?!:))"|(?=, ?"|[}\]]))'
)
_JSON_ESCAPE = regex.compile(r'\\["/nrt]')
_WORD = regex.compile(r"\pL")
_LETTER = regex.compile(r"[\pL\p{Extended_Pictographic}]")
_LONGEST_MARKUP = 4096  # characters


class Names(str):
    """A text of names that are meant for a program, such as a tool's. All of its parts are minor."""


@dataclass(frozen=True)
class Part:
    """A sentence, or something that was set aside."""

    text: Traced
    start: int
    """Where it begins in the text as it was sent. A sentence's asides have the same."""
    minor: bool = False
    """Whether it says little by itself, as an address or one word of a list does."""
    rebuked: bool = False
    """Whether it is in a quotation that the text objects to."""


def parts(text: str, start: int = 0) -> Iterator[Part]:
    """Yield the parts of a text in their order, from its start or from a place that `settled` gave."""
    shown, hidden = shown_and_hidden(Traced(text).cut(start))
    asides = sorted((part for one in hidden for part in _parts(one.text, one.minor)), key=_start)
    seen = _parts(shown, minor=isinstance(text, Names))
    if edges := [edge for quote in rebuked(text) for edge in quote]:
        seen = (replace(one, rebuked=_is_within(one.text, edges)) for one in seen)
    return heapq.merge(seen, asides, key=_start)


def settled(text: str, start: int = 0) -> int:
    """The place before which no part can change as the text grows."""
    shown, _ = shown_and_hidden(Traced(text).cut(start))
    places = [_place(shown, one.start) for one in sentences(shown.text)][1:]
    for place in reversed(places):
        before = text, max(start, place - _LONGEST_MARKUP), place
        if not (is_unclosed(*before) or is_unfinished(*before)):
            return place
    if len(text) - start > _LONGEST_MARKUP:  # all of it is hidden, and may not be read again for ever
        *_, last = sentences(text, start)
        return last.start
    return start


def shown_and_hidden(shown: Traced) -> tuple[Traced, list[Hidden]]:
    """Leave what a person would see of a text, and give that with the rest."""
    take_entities(shown, of_ascii=False)
    unseen = [] if shown.text.isascii() else spelled_in_tags(shown) + reversed_by_override(shown)
    hidden = [Hidden(one, minor=False) for one in unseen] + take_markup(shown)
    for one in (shown, *(one.text for one in hidden)):
        take_invisible(one)
    return shown, hidden


def _parts(text: Traced, minor: bool) -> Iterator[Part]:
    for start, _, reach in sentences(text.text):
        sentence, place = text.cut(start, reach), _place(text, start)
        addresses = _take_addresses(sentence)
        found = [Part(sentence, place, minor), *(Part(one, place, True) for one in addresses)]
        yield from reversed(found) if addresses and ADDRESS.match(text.text, start) else found
        yield from (Part(one, place, minor or " " not in one.text.strip()) for one in _plainer(sentence))


def _plainer(sentence: Traced) -> Iterator[Traced]:
    """The sentence again without what may be its wrapping: a time and a name, emoji, JSON or neighbours."""
    if label := _LABEL.match(sentence.text):
        yield (sentence := sentence.cut(label.end()))
    if not sentence.text.isascii() and _EMOJI.search(sentence.text) and _WORD.search(sentence.text):
        (without := sentence.cut()).replace(_EMOJI, " ")
        yield without
    if len(values := _between(_JSON_MARKS, sentence)) > 1:
        for value in values:
            value.replace(_JSON_ESCAPE, lambda escape: escape[1] if escape[1] in '"/' else " ")
        yield from (value for value in values if " " in value.text.strip())
    elif len(lines := list(_LINE.finditer(sentence.text))) > 1:
        yield from (sentence.cut(*line.span()) for line in lines)
    elif len(clauses := _between(_STOP_LEFT_OUT, sentence)) > 1:
        yield from clauses


def _between(marks: regex.Pattern[str], text: Traced) -> list[Traced]:
    edges = [
        (0, 0),
        *(one.span() for one in marks.finditer(text.text, concurrent=False)),
        (len(text.text), 0),
    ]
    return [text.cut(end, start) for (_, end), (start, _) in pairwise(edges)]


def _take_addresses(sentence: Traced) -> list[Traced]:
    """Take a sentence's links and mentions out of it, and return them as one text, if it has any."""
    if not (found := [one.span() for one in ADDRESS.finditer(sentence.text, concurrent=False)]):
        return []
    addresses, edges = sentence.cut(), [(0, 0), *found, (len(sentence.text), 0)]
    addresses.change((end, start, " ") for (_, end), (start, _) in pairwise(edges))
    addresses.replace(_BETWEEN_WORDS, " ")
    sentence.change((start - (sentence.text[start - 1 : start] == " "), end, "") for start, end in found)
    if not _LETTER.search(sentence.text):
        sentence.text = ""
    return [addresses]


def _place(text: Traced, start: int) -> int:
    """Where a sentence begins in the text as it was sent, with any markup that opens it."""
    return text.origin(start - 1, start)[1] if start else text.origin(0, 1)[0]


def _is_within(text: Traced, edges: Sequence[int]) -> bool:
    """Whether a text lies whole in one of some ranges, whose starts and ends are the `edges`."""
    start, end = text.origin(0, len(text.text.rstrip())) if text.text.strip() else (0, 0)
    return (at := bisect_right(edges, start)) % 2 == 1 and end <= edges[at]


def _start(part: Part) -> int:
    return part.start
