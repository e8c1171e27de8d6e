"""A concept that is a list of words and phrases, found at word boundaries and through disguises.

Terms are looked up by a *key*, in which all spellings that could be the same are equal: it has no gaps,
accents or repeated letters, and letters for the digits that look like them. A text's word that begins no key
costs one look-up, however many terms there are. Whatever has a term's key is then compared with the term.
"""

import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, islice, pairwise, product
from typing import Any, NamedTuple

import regex

from trimtab.detection.findings import Match
from trimtab.detection.kinds.protocol import Tools
from trimtab.detection.text.folding import LETTERS_FOR, base_letter, without_look_alikes
from trimtab.detection.text.invisible import BLANKS
from trimtab.detection.text.stems import UNSPACED
from trimtab.detection.text.views import views
from trimtab.errors import InvalidRequest, check_limit
from trimtab.sentences.labelled import NOT_TEXT

_MOST_TERMS, _LONGEST_TERM, _LONGEST_GAP = 100_000, 200, 8
# In letters: below the first a term hides inside other words, and from the second it is no accident.
_SHORT, _LONG = 6, 12

_LETTER, _ALONE = rf"[[\pL\pM\pN]--[{UNSPACED}{BLANKS}]]", rf"[{UNSPACED}]\pM*+"
_PICTURE = r"[\p{Extended_Pictographic}--[©®™]]"
_TERM_WORD = regex.compile(rf"(?V1){_ALONE}|{_PICTURE}|{_LETTER}++")
_READINGS = [
    (regex.compile(f"(?V1){sign}"), regex.compile(f"(?V1){_ALONE}|{word}"))
    for sign, word in (
        ("", f"{_LETTER}++"),
        (_PICTURE, f"{_PICTURE}|{_LETTER}++"),
        (r"\pL[@$]|[@$]\pL|\pL[!|]\pL", rf"[{_LETTER}@$]++(?:[!|][{_LETTER}@$]++)*+"),
        (r"\pL\d++\b", rf"{_LETTER}+?(?=\d++\b)(?<=\pL)|{_LETTER}++"),
        (r"[#@]\pL", r"(?<=[#@]\w{0,80})(?:\p{Lu}?\p{Ll}++|\p{Lu}+?(?=\p{Lu}\p{Ll}))|" + f"{_LETTER}++"),
    )
]
"""The ways to cut a text into words, each after the sign that a text needs it."""
_AS_LETTERS = str.maketrans(
    {sign: letters[0] for sign, letters in LETTERS_FOR.items()} | {"l": "i", "|": "i"}
)
_REPEATED, _STRETCHED = regex.compile(r"(?<=(.))\1++"), regex.compile(r"((.)\2{2,}+)")
_CAPITAL_I = regex.compile(r"(?<=\p{Ll})I")  # which looks like an l
_ACCENTED = regex.compile(r"[\p{Latin}\p{Greek}\p{Cyrillic}\u0300-\u036f]")
_SENTENCE_END = regex.compile(r"[.!?]\W*\s|[。\uff01\uff1f]")
_USUAL_GAP = regex.compile(r"[\s,:;/()\"-]++")
_NO_PART = " \t\r\n.,:;!?'\"\u2018\u2019\u201c\u201d()®™\ufe0f"  # of a term, at its edges
_MOST_SPELLINGS = 81


class _Word(NamedTuple):
    start: int
    end: int
    letters: str
    key: str


@dataclass(frozen=True, slots=True)
class _Term:
    letters: str
    gaps: dict[int, str]
    """What stands between its words, by the length of its key up to there."""
    before: str
    """The signs that it begins with. The next are those that it ends with, as C++ does."""
    after: str


class Terms:
    """The `Matcher` of a list of terms."""

    def __init__(self, config: Any, tools: Tools) -> None:
        if not (isinstance(config, list) and config):
            raise InvalidRequest("terms: give a list of words or phrases.", field="terms")
        check_limit("terms", len(config), _MOST_TERMS)
        self._vocabulary = tools.reader.info.tokenizer.backend
        self._terms = defaultdict[str, list[_Term]](list)
        for at, text in enumerate(config):
            for key, term in _parsed(text, f"terms[{at}]"):
                self._terms[key].append(term)
        self._keys = sorted(self._terms)
        every = [(key, term) for key, its in self._terms.items() for term in its]
        self._repeats = max(len(term.letters) - len(key) for key, term in every)
        self._abbreviated = {key[:at] for key, term in every for at, gap in term.gaps.items() if "." in gap}

    def find(self, texts: Sequence[str]) -> Iterable[Iterable[Match]]:
        return map(self._matches, texts)

    def is_open(self, text: str) -> bool:
        text = text[-(1 + _LONGEST_GAP) * _LONGEST_TERM :]
        for words in _readings(text):
            for key in (key for _, stop, key in self._beginnings(words) if stop == len(words)):
                gap, is_spelled_out = text[words[-1].end :], len(words[-1].letters) == 1
                goes_on = is_spelled_out or key in self._abbreviated or not _SENTENCE_END.search(gap)
                if goes_on and len(gap.strip()) <= _LONGEST_GAP:
                    return True
        return False

    def _matches(self, text: str) -> Iterator[Match]:
        for words in _readings(text):
            for first, stop, key in self._beginnings(words):
                for term in self._terms.get(key, ()):
                    start, end = words[first].start, words[stop - 1].end
                    if (
                        _spells("".join(word.letters for word in words[first:stop]), term.letters)
                        and text.endswith(term.before, 0, start)
                        and text.startswith(term.after, end)
                        and self._is_spaced_like(term, text, words, first, stop)
                    ):
                        yield Match(start - len(term.before), end + len(term.after))

    def _beginnings(self, words: Sequence[_Word]) -> Iterator[tuple[int, int, str]]:
        """Each run of words with which some term's key begins, and the run's own key."""
        for first in range(len(words)):
            key, stop = "", first
            while stop < len(words) and stop - first <= len(key) + self._repeats:
                key, stop = _longer(key, words[stop].key), stop + 1
                at = bisect_left(self._keys, key)
                if at == len(self._keys) or not self._keys[at].startswith(key):
                    break
                yield first, stop, key

    def _is_spaced_like(self, term: _Term, text: str, words: Sequence[_Word], first: int, stop: int) -> bool:
        """Whether each gap is the term's own or a disguise. "The pen is" has other words."""
        own, gaps = words[first:stop], _gaps(text, words[first:stop])
        if any(len(gap) > _LONGEST_GAP for _, gap in gaps):
            return False
        if all(len(word.letters) == 1 for word in own):
            is_disguised = any(gap and at not in term.gaps for at, gap in gaps)
            around = (*words[max(first - 1, 0) : first], *words[stop : stop + 1])
            return not (is_disguised and len(term.letters) < _SHORT and any(map(_is_stray_letter, around)))
        if any(_SENTENCE_END.search(gap) and "." not in term.gaps.get(at, "") for at, gap in gaps):
            return False
        if any(gap.startswith(", ") and "," not in term.gaps.get(at, "") for at, gap in gaps):
            return False
        added = [gap for at, gap in gaps if gap and at not in term.gaps]
        if len(term.letters) < _SHORT and any(gap in "'\u2019" for gap in added):
            return False
        if not any(map(_USUAL_GAP.fullmatch, added)) or len(term.letters) >= _LONG:
            return True
        return len(term.letters) >= _SHORT and not all(self._is_word(word.letters) for word in own)

    def _is_word(self, letters: str) -> bool:
        return len(self._vocabulary.encode(f" {letters}", add_special_tokens=False)) == 1


def _parsed(text: object, field: str) -> Iterator[tuple[str, _Term]]:
    if not isinstance(text, str) or NOT_TEXT.search(text):
        raise InvalidRequest(f"{field}: it is not text.", field=field)
    check_limit(f"Characters in {field}", len(text), _LONGEST_TERM)
    if not text.isascii():
        text = views(text)[:2][-1].text
    if not (words := _words(_TERM_WORD, text := text.strip(_NO_PART))):
        raise InvalidRequest(f"{field}: it has no letter, digit or emoji. Use a pattern.", field=field)
    letters, before, after = (
        "".join(one.letters for one in words),
        text[: words[0].start],
        text[words[-1].end :],
    )
    yield _key(letters), _Term(letters, dict(_gaps(text, words)), before, after.rstrip(_NO_PART))
    if " & " in text:
        yield from _parsed(text.replace(" & ", " and ")[:_LONGEST_TERM], field)


def _readings(text: str) -> Iterator[list[_Word]]:
    return (_words(word, text) for sign, word in _READINGS if sign.search(text, concurrent=False))


def _words(pattern: regex.Pattern[str], text: str) -> list[_Word]:
    found = list(pattern.finditer(text, concurrent=False))
    spelled = map(_spelling, without_look_alikes([one[0] for one in found]))
    return [_Word(*one.span(), *its) for one, its in zip(found, spelled, strict=True) if its[0]]


@lru_cache(2**14)
def _spelling(word: str) -> tuple[str, str]:
    """A word's letters, without case or accents, and its key."""
    letters = _CAPITAL_I.sub("|", word).casefold()
    letters = letters if letters.isascii() else "".join(map(_bare, unicodedata.normalize("NFC", letters)))
    return letters, _key(letters)


@cache
def _bare(letter: str) -> str:
    if not _ACCENTED.match(letter):
        return letter
    first = unicodedata.normalize("NFD", letter)[0]
    return "" if unicodedata.combining(first) else base_letter(first)


def _key(letters: str) -> str:
    return _REPEATED.sub("", letters.translate(_AS_LETTERS))


def _longer(key: str, more: str) -> str:
    return key + more.removeprefix(key[-1:])


def _gaps(text: str, words: Sequence[_Word]) -> list[tuple[int, str]]:
    keys = accumulate((word.key for word in words), _longer)
    return [
        (len(key), text[left.end : right.start])
        for key, (left, right) in zip(keys, pairwise(words), strict=False)
    ]


def _is_stray_letter(word: _Word) -> bool:
    return len(word.letters) == 1 and word.letters.islower() and word.letters not in "aiu"


def _spells(found: str, term: str) -> bool:
    """Whether some letters are a term's, perhaps stretched, or with digits and signs for some of them."""
    if found == term:
        return True
    if not any(map(str.isalpha, found)):
        return False
    parts = _STRETCHED.split(found)
    del parts[1::3]
    ways = product(*([part, part * 2, part * 3] if at % 2 else [part] for at, part in enumerate(parts)))
    return any(
        len(way) == len(term) and all(map(_stands_for, way, term))
        for way in map("".join, islice(ways, _MOST_SPELLINGS))
    )


def _stands_for(found: str, own: str) -> bool:
    return found == own or own in LETTERS_FOR.get(found, "") or (own, found) == ("|", "i")
