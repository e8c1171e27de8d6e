"""Negatives for a concept that has only positives: texts in their voice and form, on other subjects.

Against any other text, what marks requests to a bank is that they are requests, and that would be learned.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import regex
from torch import Tensor

from trimtab.detection.kinds.learned.lexicon import FORM, MEANING, WORD, Subject, words_of
from trimtab.sentences.labelled import Labelled

_FAR_WORD = 0.5  # the most relevance that a decoy's words may have
_PART_OF_CONCEPT = 3.5  # the relevance from which a function word is replaced too, as "she" is for women
_FAR_SENTENCE = 0.7  # of the way from the median built-in sentence to the median positive
_FEWEST_FAR = 0.5  # of the built-in sentences
_DECOY_CHARACTERS = 600
# Scripts in which a whole clause would be taken for one word
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_LENDERS = 150  # neighbours whose words go into decoys


@dataclass(frozen=True)
class StandIns:
    """Texts that can serve as a concept's negatives."""

    decoys: list[str]
    """Positives in which each content word has been replaced by one that is about something else."""
    neighbours: list[str]
    """The built-in sentences that are about something else, beginning with the most alike in form."""


def lacks_negatives(sentences: Sequence[Labelled]) -> bool:
    """Whether a concept needs stand-ins. A few corrections must not become its only negatives."""
    sources = [source for _, positive, source in sentences if not positive and source != "model"]
    return set(sources) <= {"correction"} and len(sources) < sum(positive for _, positive, _ in sentences)


async def stand_ins(subject: Subject, decoys: int) -> StandIns | None:
    """Find the neighbours, and write up to `decoys` decoys.

    Positives that share no subject get none, since their form may be the very concept.
    """
    if not await subject.is_named():
        return None
    background, own = subject.background, set(subject.positives)
    form = background.heading(subject.views, FORM).mean(dim=0)
    order = (background.heading(background.views, FORM) @ form).argsort(descending=True, stable=True)
    nearness = _nearness(subject, background.views)
    far = nearness <= max(_FAR_SENTENCE, nearness.quantile(_FEWEST_FAR).item())
    neighbours = [text for at in order[far[order]].tolist() if (text := background.sentences[at]) not in own]
    return StandIns(
        [text for text in await _decoys(subject, decoys, neighbours) if text not in own], neighbours
    )


def _nearness(subject: Subject, views: Tensor) -> Tensor:
    """How near texts are to the subject: 0 for the median built-in sentence, 1 for the median positive."""
    texts, ordinary, positives = (
        subject.background.heading(its, MEANING) @ subject.centre
        for its in (views, subject.background.views, subject.views)
    )
    return (texts - ordinary.median()) / (positives.median() - ordinary.median()).clamp(min=1e-6)


async def _decoys(subject: Subject, count: int, neighbours: Sequence[str]) -> list[str]:
    background, words = subject.background, words_of(subject.positives)
    vectors, content = await subject.lexicon.vectors(words)
    content |= subject.relevance(vectors) >= _PART_OF_CONCEPT
    replaced = {word for word, counts in zip(words, content.tolist(), strict=True) if counts}
    is_far = (subject.relevance(background.vectors) <= _FAR_WORD).tolist()
    far = [word for word, keep in zip(background.words, is_far, strict=True) if keep]
    alike = set(words_of(neighbours[:_LENDERS]))  # in language and in register
    far = [word for word in far if word in alike] or far
    draws = random.Random(0)

    def other(found: regex.Match[str]) -> str:
        if (word := found[0]).lower() not in replaced:
            return word
        new = min(draws.choices(far, k=3), key=lambda one: abs(len(one) - len(word)))
        return new.upper() if word[1:].isupper() else new.capitalize() if word[0].isupper() else new

    spaced = [text for text in subject.positives if 2 * len(_UNSPACED.findall(text)) < len(text)]
    originals = islice(cycle(spaced), count)
    return list(dict.fromkeys(WORD.sub(other, text[:_DECOY_CHARACTERS]) for text in originals))
