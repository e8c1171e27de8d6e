"""Put placeholders where guards' detectors have their spans. JSON stays valid."""

import asyncio
import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import regex

from trimtab.detection.findings import Findings, Match, merged
from trimtab.detection.text.sentences import sentences
from trimtab.detection.text.traced import Change, Traced
from trimtab.detection.text.views import JSON_ESCAPE, unescaped
from trimtab.guards.texts import Path, Written

_JSON_VALUE = regex.compile(r'"((?:[^"\\]|\\.)*+)"|([^\s"{}\[\]:,]++)')
_LINE_BREAK = regex.compile("\n")
_PIECES = ("content", "text")


@dataclass(frozen=True)
class Redactor:
    """Redacts what `detect` finds. The detectors at the `scored` places are not exact."""

    detect: Callable[[Sequence[str]], Awaitable[list[Findings]]]
    scored: Sequence[int]

    async def changes(self, texts: Sequence[str], unbroken: bool = False) -> list[list[Change]]:
        """For each text, where its placeholders go. An `unbroken` one is read without its line breaks."""
        some_json = any(map(_opens_json, texts))
        read = (
            await asyncio.to_thread(list, map(_Read.of, texts)) if some_json else list(map(_Read.of, texts))
        )
        for one in read if unbroken else ():
            one.plain.replace(_LINE_BREAK, "")
        found = await self._matches([one.plain.text for one in read])
        return [list(one.changes(its)) for one, its in zip(read, found, strict=True)]

    async def redacted(self, texts: Sequence[str], unbroken: bool = False) -> list[str]:
        changes = await self.changes(texts, unbroken)
        return [spliced(text, its, 0, len(text)) for text, its in zip(texts, changes, strict=True)]

    async def rewrite(self, owners: Iterable[Iterable[tuple[Path, Written]]]) -> dict[str, str]:
        """Redact the strings of some messages where they stand, and give what each changed one became.

        Servers join a message's parts with a line break or with nothing, so they are read in those ways too.
        """
        groups = defaultdict[tuple[int, Path], list[Written]](list)
        for owner, found in enumerate(owners):
            for path, text in found:
                groups[owner, path].append(text)
        now = {id(text): str(text) for its in groups.values() for text in its}
        singly = [([text], "") for its in groups.values() for text in its]
        parted = [its for (_, path), its in groups.items() if len(its) > 1 and path and path[-1] in _PIECES]
        for joinings in (singly, [(its, "\n") for its in parted], [(its, "") for its in parted]):
            joined = [gap.join(now[id(one)] for one in its) for its, gap in joinings]
            for (its, gap), whole, changes in zip(joinings, joined, await self.changes(joined), strict=True):
                start = 0
                for one in its if changes else ():
                    end = start + len(now[id(one)])
                    now[id(one)], start = spliced(whole, changes, start, end), end + len(gap)
        changed = [text for its in groups.values() for text in its if now[id(text)] != text]
        for text in changed:
            text.put(now[id(text)])
        return {str(text): now[id(text)] for text in changed}

    async def _matches(self, texts: Sequence[str]) -> list[list[Match]]:
        """A scored text's spans are its worst words, so each of its sentences is asked for its own."""
        found = await self.detect(texts)
        matches = [[match for one in its.values() for match in one.matches] for its in found]
        again = [
            (at, start, reach)
            for at, (text, its) in enumerate(zip(texts, found, strict=True))
            if any(its[place].flagged for place in self.scored)
            for start, _, reach in sentences(text)
            if reach - start < len(text)
        ]
        by_sentence = await self.detect([texts[at][start:reach] for at, start, reach in again])
        for (at, first, _), its in zip(again, by_sentence, strict=True):
            matches[at] += (
                Match(first + start, first + end)
                for place in self.scored
                for start, end, _ in its[place].matches
            )
        return list(map(merged, matches))


class _Value(NamedTuple):
    """A key, a string or a number of some JSON, without its quotes."""

    start: int
    end: int
    quoted: bool


@dataclass(frozen=True)
class _Read:
    """A text as detectors read it. JSON is read as its `values`, with a line for each."""

    plain: Traced
    values: list[_Value] | None = None

    @classmethod
    def of(cls, text: str) -> "_Read":
        plain = Traced(text)
        if not _is_json(text):
            return cls(plain)
        found = _JSON_VALUE.finditer(text, concurrent=False)
        values = [_Value(*one.span(one.lastindex or 0), one[2] is None) for one in found]
        edges = pairwise([(0, 0, True), *values, (len(text), 0, True)])
        plain.change(
            (end, start, ": " if ":" in text[end:start] else ",\n") for (_, end, _), (start, _, _) in edges
        )
        plain.replace(JSON_ESCAPE, unescaped)
        return cls(plain, values)

    def changes(self, matches: Sequence[Match]) -> Iterator[Change]:
        reached = 0
        for match in matches:
            (start, end), new = self.plain.origin(match.start, match.end), f"[{match.label.upper()}]"
            if self.values is None:
                yield start, end, new
                continue
            at = bisect_right(self.values, start, key=lambda value: value.end)
            while at < len(self.values) and (value := self.values[at]).start < end:
                first, last = max(start, value.start, reached), min(end, value.end)
                if first < last:
                    yield (change := (first, last, new) if value.quoted else (*value[:2], f'"{new}"'))
                    reached = change[1]
                at += 1


def spliced(text: str, changes: Sequence[Change], start: int, end: int) -> str:
    """What becomes of some of a text's characters. A placeholder goes with the first that it replaces."""
    parts, at = [], bisect_right(changes, start, key=lambda change: change[1])
    while at < len(changes) and changes[at][0] < end:
        first, stop, new = changes[at]
        parts += [text[start:first], new] if first >= start else []
        start, at = stop, at + 1
    return "".join([*parts, text[start:end]])


def _opens_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "[", '"'))


def _is_json(text: str) -> bool:
    try:
        return _opens_json(text) and json.loads(text, parse_int=str, strict=False) is not None
    except (ValueError, RecursionError):
        return False
