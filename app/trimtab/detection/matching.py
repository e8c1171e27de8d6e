"""Run the detectors of exact kinds, which find the very characters and score a text 0 or 1."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

import regex

from trimtab.detection.findings import Finding, Findings, Match, Span, merged
from trimtab.detection.text.invisible import is_unfinished
from trimtab.detection.text.markup import is_unclosed
from trimtab.detection.text.traced import Traced
from trimtab.detection.text.views import JSON_ESCAPE, views

CONTEXT = 200
"""How many characters before a match may decide it, as "call me on" does for a number."""
_EMPHASIS = regex.compile(r"[*_~`]++")
_AT_A_GAP = regex.compile(r"[\s\p{Ideographic}\u3000-\u30ff\uff01-\uff1f]")
_LONGEST_MARKUP = 4096


class Matcher(Protocol):
    """The detector of an exact kind. Any thread but the reader's may call it."""

    def find(self, texts: Sequence[str]) -> Iterable[Iterable[Match]]:
        """Each text's matches, in any order. They may overlap."""

    def is_open(self, text: str) -> bool:
        """Whether a match could run on past the end of a text that stops between two words."""


@dataclass(frozen=True)
class Matching:
    """Some matchers, by their places. Each reads every view of a text, so no markup hides a match."""

    matchers: Mapping[int, Matcher] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.matchers)

    def findings(self, texts: Sequence[str], with_spans: bool = False) -> list[Findings]:
        every = [(at, view) for at, text in enumerate(texts if self else ()) for view in views(text)]
        found: list[Findings] = [{} for _ in texts]
        for place, matcher in self.matchers.items():
            matches: list[list[Match]] = [[] for _ in texts]
            for (at, view), its in zip(every, matcher.find([view.text for _, view in every]), strict=True):
                wanted = its if with_spans else islice(its, 0 if matches[at] else 1)
                matches[at] += (_traced(view, match) for match in wanted)
            for text, findings, its in zip(texts, found, map(merged, matches), strict=True):
                spans = [Span(start, end, text[start:end], 1) for start, end, _ in its]
                findings[place] = Finding(float(bool(its)), bool(its), spans if with_spans else None, "", its)
        return found

    def is_open(self, text: str) -> bool:
        """Whether later text could make a match of a text's end, or change one that reaches it."""
        if not (self and text):
            return False
        recent = text, max(len(text) - _LONGEST_MARKUP, 0), len(text)
        if not _AT_A_GAP.match(text[-1]) or is_unclosed(*recent) or is_unfinished(*recent):
            return True
        # A parser leaves marks of emphasis in until they are closed, and takes the last gap out.
        read = {text, _EMPHASIS.sub("", text)}
        for view in views(text)[1:3]:
            ended = view.text if _AT_A_GAP.match(view.text[-1:]) else view.text + text[-1]
            read.add(_EMPHASIS.sub("", ended))
        return any(matcher.is_open(one) for matcher in self.matchers.values() for one in read)


def _traced(view: Traced, match: Match) -> Match:
    """A match in the text as it was sent. It does not begin with the n of an escaped line break."""
    start, end, label = match
    if start and (escape := JSON_ESCAPE.match(view.text, start - 1, end - 1)) and escape[0][1].isalpha():
        start = escape.end()
    return Match(*view.origin(start, end), label)
