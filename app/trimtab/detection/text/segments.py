"""Cut a text into the segments that the reader reads: its parts, folded and tokenized.

Each segment is read by itself. So a sentence scores the same wherever it stands, and a guard never has to
read a finished sentence again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from trimtab.detection.findings import whole_words
from trimtab.detection.text.folding import Folder
from trimtab.detection.text.parts import Part, parts
from trimtab.detection.text.traced import Traced
from trimtab.model.info import EncoderInfo

_MOST_TOKENS = 64
_OVERLAP = 8  # tokens, so that no phrase is split between two segments

Key: TypeAlias = tuple[tuple[int, ...], str]


@dataclass(frozen=True)
class Segment:
    """A part of a text, or up to 64 tokens of a longer one."""

    tokens: tuple[int, ...]
    text: str
    """What the tokens spell, which is folded."""
    part: Part
    offsets: list[tuple[int, int]]
    """Each token's place in the folded part."""

    @property
    def key(self) -> Key:
        """What is equal for segments that every detector scores alike."""
        return self.tokens, self.text

    @property
    def starts(self) -> list[int]:
        """Where each token starts in `text`."""
        return [0, *(max(start - self.offsets[0][0], 0) for start, _ in self.offsets[1:])]

    def spelled(self, first: int, stop: int) -> str:
        """What some of its tokens spell."""
        return self.part.text.text[self.offsets[first][0] : self.offsets[stop - 1][1]].strip()

    def cut(self, first: int, stop: int) -> "Segment":
        """Some of its tokens, to be read alone."""
        return Segment(
            self.tokens[first:stop], self.spelled(first, stop), self.part, self.offsets[first:stop]
        )

    def place(self, token: int, whole_word: bool = False) -> tuple[int, int]:
        """Where one of its tokens lies in the text as it was sent, in code points."""
        first, last = self.offsets[token]
        if whole_word:  # which markup or a disguise may break up there
            ((first, last, _),) = whole_words(self.part.text.text, [((first, last), 0)])
        return self.part.text.origin(first, max(last, first + 1))


class Segmenter:
    """Makes segments for one reader. It is safe to share between threads."""

    def __init__(self, reader: EncoderInfo) -> None:
        self._backend = reader.tokenizer.backend
        self._folder = Folder(self._backend)
        self._most = min(_MOST_TOKENS, reader.context - 1 - len(reader.tokenizer.suffix))

    def segments(self, text: str, start: int = 0) -> Iterator[Segment]:
        """Yield the segments from a `settled` place on, so that a caller can stop at a limit.

        A text that shows nothing, and yet is not blank, reads as a full stop. So it skips no guard.
        """
        empty = True
        for part in parts(text, start):
            for segment in self._of_part(part):
                empty = False
                yield segment
        if empty and not start and text.strip():
            whole = Traced(text)
            whole.change([(0, len(text), ".")])
            yield from self._of_part(Part(whole, 0))

    def at_least_one(self, text: str) -> list[Segment]:
        return list(self.segments(text if text.strip() else "."))

    def _of_part(self, part: Part) -> Iterator[Segment]:
        part = replace(part, text=self._folder.fold(part.text))
        if not (text := part.text.text).strip():
            return
        # With a space before it, the first word has the tokens that it has elsewhere.
        encoding = self._backend.encode(f" {text}", add_special_tokens=False)
        tokens, first, stop = encoding.ids, 0, 0
        offsets = [(max(begin - 1, 0), max(end - 1, 0)) for begin, end in encoding.offsets]

        def word_before(place: int) -> int:
            near = range(place, place - self._most // 4, -1)
            return next(
                (at for at in near if " " in text[max(offsets[at][0] - 1, 0) : offsets[at][0] + 1]), place
            )

        while stop < len(tokens):
            stop = word_before(first + self._most) if first + self._most < len(tokens) else len(tokens)
            spelled = text[offsets[first][0] : offsets[stop - 1][1]].strip()
            yield Segment(tuple(tokens[first:stop]), spelled, part, offsets[first:stop])
            if stop < len(tokens):
                first = word_before(stop - min(_OVERLAP, self._most // 4))
