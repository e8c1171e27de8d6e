"""Hold a growing text back until later text can no longer change what guards make of it."""

import re
from bisect import bisect_right

from trimtab.detection.matching import CONTEXT, Matching
from trimtab.detection.text.sentences import sentences
from trimtab.detection.text.traced import Change
from trimtab.guards.redaction import Redactor, spliced

_LONG_SENTENCE = 200  # characters, after which a sentence is judged before its end
_KEPT_BACK = 80  # characters of such a sentence, which may begin a phrase that is yet to be flagged
_STOP = re.compile(r"(?:[.!?:。][\"')*]*|\s)\Z")
_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)


class Held:
    """A text of which the first `passed` characters are final. It is cut only where no match can be."""

    def __init__(self, matching: Matching, redactor: Redactor | None = None, text: str = "") -> None:
        self.text = text
        self._matching = matching
        self._redactor = redactor
        self._cuts = [0]
        self._changes: list[Change] = []
        self._tried = 0  # the last place that was found to be no cut
        self._paused_at = 0
        self._next_try = 0  # each reads all that is held, so they come more rarely as that grows

    @property
    def passed(self) -> int:
        return self._cuts[-1]

    @property
    def context(self) -> int:
        """Where to read from, so that what follows `passed` is read as it would be in the whole text."""
        return self._cuts[max(bisect_right(self._cuts, self.passed - CONTEXT) - 1, 0)]

    def ready(self) -> int:
        """How far it can be judged before more comes."""
        if (first := max(self.passed, self._tried)) == len(self.text) or len(self.text) < self._next_try:
            return self.passed
        *_, (start, end, _) = sentences(self.text, first)
        words = end - start > _LONG_SENTENCE and _TO_LAST_SPACE.match(self.text, start, end - _KEPT_BACK)
        if (cut := words.end() if words else start) == first:
            return self.passed
        if self._matching.is_open(self.text[self.context : cut]):
            self._tried, self._next_try = cut, cut + (cut - self.passed) // 8
            return self.passed
        return cut

    def paused(self) -> int:
        """The same once the model has gone on to another field. It may yet come back to this one."""
        if self.passed == len(self.text) or self._paused_at == len(self.text):
            return self.passed
        self._paused_at = len(self.text)
        stops = _STOP.search(self.text[-3:]) and not self._matching.is_open(self.text[self.context :] + " ")
        return len(self.text) if stops or not self._matching else self.ready()

    def is_within_sentence(self, place: int) -> bool:
        return all(one.end != place for one in sentences(self.text, self.passed))

    async def let_pass(self, end: int) -> None:
        """Make the text final up to a place that `ready` gave, or up to its end."""
        if end > self.passed:
            first, passed = self.context, self.passed
            (changes,) = await self._redactor.changes([self.text[first:end]]) if self._redactor else [[]]
            self._changes += [
                (max(first + start, passed), first + stop, new)
                for start, stop, new in changes
                if first + stop > passed
            ]
            self._cuts.append(end)

    def shown(self, start: int, end: int) -> str:
        """What the caller gets for some characters that have passed."""
        return spliced(self.text, self._changes, start, end)


def finished_words(text: str) -> str:
    """A text without its last word, which may be only the start of a longer one."""
    return found[0] if (found := _TO_LAST_SPACE.match(text)) else ""
