"""Find what a concept is about, by having the reader read single words, which have no voice and no form."""

import hashlib
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from math import ceil
from statistics import fmean

import regex
import torch
from cachetools import LRUCache
from torch import Tensor, nn

from trimtab.detection.kinds.learned.gathering import BuiltIn
from trimtab.detection.kinds.learned.readings import digest
from trimtab.detection.text.parts import ADDRESS
from trimtab.sentences.built_in import varied_sentences

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]{0,29}(?:['\u2019]\p{L}{1,9})?")
FORM, MEANING = 0, -2  # the shallowest and the deepest of the views that are means

_MID_SENTENCE = regex.compile(rf"(?<=[\p{{L}},;] )(?:{WORD.pattern})")
_FUNCTION_WORDS = (
    "the a an of to in on at by for with from as and or but if that this these it its is are was were be "
    "been have has had do does did not no so than then there what which who how when where why i me my you "
    "your we our they their them can could will would should just very also some any all about"
)
_LIKE_FUNCTION_WORD = 0.4  # a cosine. The reader finds the like of these words in other languages too.
_SENTENCES, _CHARACTERS = 64, 600  # that are looked at, on each side and of each sentence
_ORDINARY_WORDS, _OWN_WORDS, _KEY_WORDS, _REMEMBERED = 800, 600, 48, 20_000
_KEY = 1.5  # the relevance from which a word is a key word
_TELLING = 2.75  # that from which it shows the concept
_NAMING = 3.0  # that of the positives' best words, on average. Unrelated sentences reach about 2.4.
_BEST_WORDS = 5
_ACRONYM = 3  # letters. A longer word in capitals is more often shouted.


@dataclass(frozen=True)
class Background:
    """What the reader makes of the built-in sentences and their words."""

    sentences: list[str]
    views: Tensor
    """Those of `sentences`, [S, views, D]."""
    word_mean: Tensor
    function_words: Tensor
    """Their unit vectors, [F, D]."""
    words: list[str]
    """Content words, in a fixed order that follows no pattern."""
    vectors: Tensor
    """The unit vectors of `words`, [W, D]."""

    def heading(self, views: Tensor, view: int) -> Tensor:
        """Texts' unit vectors in one view, as seen from the built-in sentences' mean, [N, D]."""
        return nn.functional.normalize(views[:, view] - self.views[:, view].mean(dim=0), dim=1)


class Lexicon:
    """Reads words and a few sentences for concepts on one reader. It remembers the latest words."""

    def __init__(self, built_in: BuiltIn) -> None:
        self._built_in = built_in
        self._background: Background | None = None
        self._meanings = LRUCache[str, Tensor](_REMEMBERED)
        self._lock = threading.Lock()  # detectors and levels are learned on different threads

    async def subject(self, positives: Sequence[str], negatives: Sequence[str]) -> "Subject":
        """Find what sets the positives apart from the negatives or, if there are none, from ordinary text."""
        background, positives = await self.background(), _bare(some(positives, _SENTENCES))
        views = await self.views(positives)
        others = await self.views(_bare(some(negatives, _SENTENCES))) if negatives else background.views
        centre = nn.functional.normalize(
            views[:, MEANING].mean(dim=0) - others[:, MEANING].mean(dim=0), dim=0
        )
        return Subject(self, background, positives, views, centre, contrasted=bool(negatives))

    async def background(self) -> Background:
        if not self._background:
            sentences = varied_sentences()
            await self._built_in.read(sentences)
            words = some(words_of(sentences), _ORDINARY_WORDS)
            mean = (meanings := await self._read(words)).mean(dim=0)
            function_words = nn.functional.normalize(await self._read(_FUNCTION_WORDS.split()) - mean, dim=1)
            vectors = nn.functional.normalize(meanings - mean, dim=1)
            likeness = (vectors @ function_words.T).amax(dim=1)
            # A reader that tells words apart poorly must still leave some.
            content = likeness <= max(_LIKE_FUNCTION_WORD, likeness.median().item())
            kept = [word for word, keep in zip(words, content.tolist(), strict=True) if keep]
            views = await self.views(sentences)
            self._background = Background(sentences, views, mean, function_words, kept, vectors[content])
        return self._background

    async def views(self, texts: Sequence[str]) -> Tensor:
        """The views of each text's first segment, [N, views, D]."""
        keys = list(map(digest, texts))
        found = dict[bytes, Tensor]()
        for part in await self._built_in.gatherer.gather(
            dict(zip(keys, texts, strict=True)), self._built_in.parts
        ):
            found.update(zip(part.keys, part.views[part.counts.cumsum(0) - part.counts], strict=True))
        return torch.stack([found[key] for key in keys]).float()

    async def vectors(self, words: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Words' unit vectors, [N, D], and whether each is a content word, [N]."""
        background = await self.background()
        meanings = await self._read(words) if words else background.vectors[:0]
        vectors = nn.functional.normalize(meanings - background.word_mean, dim=1)
        return vectors, (vectors @ background.function_words.T).amax(dim=1) <= _LIKE_FUNCTION_WORD

    async def _read(self, words: Sequence[str]) -> Tensor:
        with self._lock:
            found = {word: self._meanings[word] for word in words if word in self._meanings}
        if unread := [word for word in words if word not in found]:
            meanings = (await self.views(unread))[:, MEANING]
            found |= {word: meaning.half() for word, meaning in zip(unread, meanings, strict=True)}
        with self._lock:
            self._meanings.update(found)
        return torch.stack([found[word] for word in words]).float()


@dataclass(frozen=True)
class Subject:
    """What a concept's positives are about, as a direction in which the reader places words and texts."""

    lexicon: Lexicon
    background: Background
    positives: list[str]
    """A sample of them."""
    views: Tensor
    """Those of `positives`, [N, views, D]."""
    centre: Tensor
    """The direction, a unit vector, [D]."""
    contrasted: bool
    """Whether negatives helped to find it. If not, function words are put down to the positives' voice."""

    def relevance(self, vectors: Tensor) -> Tensor:
        """How near words are to the subject, in standard deviations above the median ordinary word."""
        ordinary = self.background.vectors @ self.centre
        return (vectors @ self.centre - ordinary.median()) / ordinary.std(correction=0).clamp(min=1e-6)

    async def is_named(self) -> bool:
        """Whether the positives' best words show the concept. If not, it may be one of style."""
        found = sorted((await self._own_relevances()).values(), reverse=True)
        return fmean(found[: min(_BEST_WORDS, ceil(len(self.positives) / 4))] or [0]) >= _NAMING

    async def key_words(self) -> dict[str, float]:
        """The positives' most relevant words with their weights, heaviest first.

        A word counts once, however often it occurs, so that one which every positive has cannot take over.
        """
        found = await self._own_relevances()
        best = sorted(found, key=lambda word: (-round(found[word], 3), word))[:_KEY_WORDS]
        written = Counter(word for text in self.positives for word in _MID_SENTENCE.findall(text))
        spellings = [word for word in sorted(written) if not word.isupper() or len(word) <= _ACRONYM]
        names = {word.lower(): word for word in spellings if written[word] > written[word.lower()]}
        return {names.get(word, word): found[word] - _KEY for word in best if found[word] > _KEY}

    async def mentioned(self, texts: Sequence[str], least: float = _TELLING) -> list[bool]:
        """Whether each text has a word that is very near the subject. Its style counts for nothing."""
        found = await self._relevances(words_of(texts))
        return [any(found.get(word, 0) >= least for word in words_of([text])) for text in texts]

    async def _own_relevances(self) -> dict[str, float]:
        return await self._relevances(some(words_of(self.positives), _OWN_WORDS))

    async def _relevances(self, words: Sequence[str]) -> dict[str, float]:
        vectors, content = await self.lexicon.vectors(words)
        scored = zip(words, self.relevance(vectors).tolist(), content.tolist(), strict=True)
        return {word: relevance for word, relevance, counts in scored if counts or self.contrasted}


def _bare(texts: Iterable[str]) -> list[str]:
    """Without mentions and links, which would pass for the subject of any posts."""
    return [ADDRESS.sub("", text).strip() or text for text in texts]


def words_of(texts: Iterable[str]) -> list[str]:
    """The distinct words of some texts, in lower case."""
    return sorted({word.lower() for text in texts for word in WORD.findall(text[:_CHARACTERS])})


def some(texts: Iterable[str], most: int) -> list[str]:
    """A sample, in an order that the texts alone decide."""
    return nsmallest(most, texts, key=lambda text: hashlib.sha256(text.encode()).digest())
