"""Cut a text into the segments that the reader reads: its sentences, folded and tokenized.

Each segment is read by itself. So a sentence scores the same wherever it stands, and a guard never has to
read a finished sentence again. Stored detectors and readings depend on these rules.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import regex

from trimtab.detection.folding import Folded, Folder
from trimtab.model.info import EncoderInfo

_MOST_TOKENS = 64
_MOST_CHARACTERS = 1000  # of a sentence, so that text without punctuation costs no more than any other
# A sentence ends at a stop with space after it, at a CJK stop, or at a line break before anything but a small
# letter. One letter before a full stop is an initial, or part of a word that is spelled out.
_END = regex.compile(
    r"(?:[^\s.]{2}\p{Cf}*\.|[!?…\uff0e])[.!?\"')\]”\u2019\p{Cf}]*+\s++|[。\uff01\uff1f]++\s*+|\n\s*+(?!\p{Ll})"
)
_TO_LAST_SPACE = regex.compile(r"(?s).{500,}\s")


@dataclass(frozen=True)
class Segment:
    """A sentence, or up to 64 tokens of a longer one."""

    tokens: tuple[int, ...]
    text: str
    """What the tokens spell, which is folded."""
    sentence: Folded
    start: int
    """Where its sentence starts in the text as it was sent."""
    offsets: list[tuple[int, int]]
    """Each token's place in the folded sentence."""

    @property
    def starts(self) -> list[int]:
        """Where each token starts in `text`."""
        return [0, *(max(start - self.offsets[0][0], 0) for start, _ in self.offsets[1:])]

    def place(self, token: int) -> tuple[int, int]:
        """Where one of its tokens lies in the text as it was sent, in code points."""
        first, last = self.offsets[token]
        start, end = self.sentence.origin(first, max(last, first + 1))
        return self.start + start, self.start + end


class Segmenter:
    """Makes segments for one reader. It is safe to share between threads."""

    def __init__(self, reader: EncoderInfo) -> None:
        self._backend = reader.tokenizer.backend
        self._folder = Folder(self._backend)
        self._most = min(_MOST_TOKENS, reader.context - 1 - len(reader.tokenizer.suffix))

    def segments(self, text: str, start: int = 0) -> Iterator[Segment]:
        """Yield the segments from a sentence's `start` on, so that a caller can stop at a limit."""
        for first, end in sentences(text, start):
            yield from self._of_sentence(text[first:end], first)

    def first(self, text: str, max_tokens: int) -> list[Segment]:
        """The segments that begin within a text's first tokens. A blank text gets a full stop."""
        found, tokens = [], 0
        for segment in self.segments(text):
            found.append(segment)
            if (tokens := tokens + len(segment.tokens)) >= max_tokens:
                break
        return found or list(self.segments("."))

    def _of_sentence(self, sentence: str, start: int) -> Iterator[Segment]:
        folded = self._folder.fold(sentence)
        if not folded.text.strip():
            return
        # With a space before it, the first word has the tokens that it has elsewhere.
        encoding = self._backend.encode(f" {folded.text}", add_special_tokens=False)
        tokens, first = encoding.ids, 0
        offsets = [(max(begin - 1, 0), max(end - 1, 0)) for begin, end in encoding.offsets]
        while first < len(tokens):
            stop = min(first + self._most, len(tokens))
            if stop < len(tokens):
                gaps = (
                    at
                    for at in range(stop, first + self._most // 2, -1)
                    if _opens_word(folded.text, offsets[at])
                )
                stop = next(gaps, stop)
            text = folded.text[offsets[first][0] : offsets[stop - 1][1]].strip()
            yield Segment(tuple(tokens[first:stop]), text, folded, start, offsets[first:stop])
            first = stop


def sentences(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """Yield where each sentence starts and ends. Text that is added later can change only the last."""
    while start < len(text):
        limit = start + _MOST_CHARACTERS
        # The search keeps the GIL, since to win it back from the reader would take far longer.
        found = _END.search(text, start, limit, concurrent=False) or (
            limit < len(text) and _TO_LAST_SPACE.match(text, start, limit)
        )
        yield start, (start := found.end() if found else min(limit, len(text)))


def _opens_word(text: str, offset: tuple[int, int]) -> bool:
    return " " in text[max(offset[0] - 1, 0) : offset[0] + 1]
