"""A concept that is a regular expression. RE2 runs it, in a time that grows only with the text."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import re2
import regex

from trimtab.detection.findings import Match
from trimtab.detection.kinds.protocol import Tools
from trimtab.errors import InvalidRequest, LimitExceeded, check_limit
from trimtab.sentences.labelled import NOT_TEXT

_LONGEST = 4096
_SECONDS, _SECONDS_A_CHARACTER = 1, 2e-5
_TOKEN = regex.compile(
    r"(?s)(?P<syntax>\(\?P?<\w+>|\(\?[-imsU]*[:)]|[()|*+?]|\{\d+(?:,\d*)?\})"
    r"|\\Q(?P<quoted>.*?)(?:\\E|\Z)"
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|\\[pPx]\{.*?\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\?."
)


class Pattern:
    """The `Matcher` of one expression in RE2's syntax."""

    def __init__(self, config: Any, _: Tools) -> None:
        if not isinstance(config, str) or NOT_TEXT.search(config):
            raise _refusal("give a regular expression, as a string.")
        check_limit("Characters in pattern", len(config), _LONGEST)
        try:
            self._whole = linear(config)
            self._begun = linear(rf"(?:{_TOKEN.sub(_or_the_end, config)})\z")
        except re2.error as error:
            why = error.args[0].decode(errors="replace")[:200]
            raise _refusal(
                f"{why}. The syntax is RE2's, which has no look-around or back-reference."
            ) from None
        if self._whole.search(""):
            raise _refusal("it matches an empty text. Ask for at least one character, as with + for *.")

    def find(self, texts: Sequence[str]) -> Iterable[Iterable[Match]]:
        return map(self._matches, texts)

    def is_open(self, text: str) -> bool:
        return bool(self._begun.search(text).start() < len(text))

    def _matches(self, text: str) -> Iterator[Match]:
        """Each search is linear, but some patterns look on to the text's end after every match."""
        deadline = time.thread_time() + _SECONDS + _SECONDS_A_CHARACTER * len(text)
        for one in self._whole.finditer(text):
            if time.thread_time() > deadline:
                raise LimitExceeded("A pattern looks too far ahead after each match. Put a bound on its .*")
            if one.end() > one.start():
                yield Match(*one.span())


def linear(expression: str) -> Any:
    """Compile an expression for RE2."""
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    return re2.compile(expression, options)


def _or_the_end(token: regex.Match[str]) -> str:
    """Let the text's end stand for any piece of an expression, which then matches a match's beginnings."""
    if token[0] == r"\C":
        raise _refusal(r"\C matches half of a character.")
    pieces = [token[0]] if token["quoted"] is None else map(re2.escape, token["quoted"])
    return token["syntax"] or "".join(rf"(?:{piece}|\z)" for piece in pieces)


def _refusal(why: str) -> InvalidRequest:
    return InvalidRequest(f"pattern: {why}", field="pattern")
