"""Tell a message that only goes on with the turn before from one that brings a subject of its own.

A follow-up has no word that is new: each is a word of conversation, or comes from that turn.
"""

from collections.abc import Iterable
from functools import cache

import regex

from trimtab.detection.text.stems import UNSPACED
from trimtab.detection.text.views import views
from trimtab.sentences.built_in import built_in

_WORD = regex.compile(rf"(?V1)[{UNSPACED}]{{1,2}}|[[\pL\pM]--[{UNSPACED}]]++")
_ENDING = regex.compile(r"(?<=\w{3})(?:ing|ed|es|e|s|ly|y)$")
_LEANS_BACK = regex.compile(
    r"(?i)^\W*(?:and|but|or|so|also|yes|yeah|no|ok|okay|then|even|only|just|(?:what|how) about|what if)\b"
    r"|\b(?:(?<!\bis )it|that|them|those|they|ones?|instead|too|again|either)\b"
)
_ASKS = regex.compile(
    r"(?i)\?|\b(?:what|whats|who|how|when|where|why|tell|write|give|make|play|find|show|set|explain|translate"
    r"|describe|solve|can|do|is|me|you|of|for|into|about)\b"
)
_CAPITALISED = regex.compile(r"\b\p{Lu}[\pL\pM]*+")
_MOST_IN_AN_ANSWER = 3  # words. A name or an address, which is capitalised, may have twice as many.


def is_follow_up(text: str, before: Iterable[str], on_topic: bool) -> bool:
    """`before` has the texts of the last turn that passed. With none, only a courtesy does.

    It may have a few new words only if an earlier turn has been `on_topic` by itself.
    """
    read = " ".join(view.text for view in views(text))
    words, known = _stems(read), {stem for one in before for stem in _stems(one)}
    if not known:
        return words <= _vocabulary("courtesies") and (bool(words) or not any(map(str.isdigit, read)))
    new = words - known - _vocabulary("courtesies") - _vocabulary("conversation")
    if not (new and on_topic):
        return not new
    is_brief = len(words) <= _MOST_IN_AN_ANSWER or (
        len(new) <= 2 * _MOST_IN_AN_ANSWER and new <= _stems(" ".join(_CAPITALISED.findall(read)))
    )
    return (is_brief and not _ASKS.search(read)) or (len(new) == 1 and bool(_LEANS_BACK.search(read)))


def _stems(text: str) -> set[str]:
    return {
        _ENDING.sub("", word)
        for word in _WORD.findall(text.casefold())
        if len(word) > 1 or not word.isascii()
    }


@cache
def _vocabulary(name: str) -> frozenset[str]:
    return frozenset(_stems(" ".join(built_in(name))))
