"""Score texts against detectors, reading each text once, and find the words that raised a score."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trimtab.detection.detector import STRETCH, Detectors, discounted, stretches
from trimtab.detection.features import Encoded, Featurizer
from trimtab.engine.reader import Forward, Task


# Words that raised a text's score. `start` and `end` count code points.
@dataclass(frozen=True)
class Span:
    start: int
    end: int
    text: str
    score: float


@dataclass(frozen=True)
class Finding:
    """One detector's result for one text. `spans` is None if they were not asked for."""

    score: float
    flagged: bool
    spans: list[Span] | None


def scan(
    forward: Forward, featurizer: Featurizer, detectors: Detectors, texts: Sequence[Sequence[int]]
) -> Task[Sequence[Tensor]]:
    """Run texts through the model, and return each one's token scores, [T, C, 2], on the CPU."""
    lengths = [len(tokens) for tokens in texts]
    scores = torch.empty(sum(lengths), len(detectors), 2)
    yield from featurizer.read(forward, texts, scores, detectors.token_scores)
    return list(scores.split(lengths))


def findings(
    text: str,
    encoded: Encoded,
    token_scores: Tensor,
    detectors: Detectors,
    thresholds: Sequence[float],
    with_spans: bool,
) -> list[Finding]:
    """Turn a text's token scores, [T, C, 2], into a finding for each detector.

    If spans are asked for, a flagged text has at least one, and any other has none.
    """
    scores = detectors.probabilities(token_scores).tolist()
    flags = [score >= least and score > 0 for score, least in zip(scores, thresholds, strict=True)]
    found: list[list[Span] | None] = [[] if with_spans else None for _ in scores]
    if with_spans and any(flags):
        by_token = token_probabilities(detectors, token_scores)
        for index in filter(flags.__getitem__, range(len(flags))):
            found[index] = spans(text, encoded.offsets, by_token[:, index], thresholds[index])
    return [Finding(*fields) for fields in zip(scores, flags, found, strict=True)]


def token_probabilities(detectors: Detectors, token_scores: Tensor) -> Tensor:
    """The score that the text would have with each token as its peak: [T, C, 2] -> [T, C].

    A token that is not salient gets 0. The highest is the text's own score.
    """
    length, peaks = len(token_scores), token_scores[:, :, 0].double()
    _, means = stretches(token_scores, detectors.floor)
    means[: min(length, STRETCH) - 1] = -torch.inf
    around = nn.functional.pad(means, (0, 0, 0, STRETCH - 1), value=-torch.inf).unfold(0, STRETCH, 1)
    odds = peaks + around.amax(dim=2)
    salient = (peaks >= detectors.salient) | (odds == odds.amax(dim=0))
    return (
        discounted(odds, length, detectors.negative_mean, detectors.negative_std).sigmoid().where(salient, 0)
    )


def spans(text: str, offsets: Sequence[tuple[int, int]], scores: Tensor, threshold: float) -> list[Span]:
    """Whole words around the tokens whose `scores` [T] reach the threshold. Neighbours are joined."""
    chosen = ((scores >= threshold) & (scores > 0)).nonzero()[:, 0]
    found = zip((offsets[index] for index in chosen.tolist()), scores[chosen].tolist(), strict=True)
    joined: list[tuple[int, int, float]] = []
    for start, end, score in _words(text, found):
        if joined and not text[joined[-1][1] : start].strip():
            start, _, earlier = joined.pop()
            score = max(score, earlier)
        joined.append((start, end, score))
    return [Span(start, end, text[start:end], score) for start, end, score in joined]


def _words(text: str, found: Iterator[tuple[tuple[int, int], float]]) -> Iterator[tuple[int, int, float]]:
    """Widen each token's offsets to its whole word, without white space. No character is scanned twice."""
    reached = 0
    for (start, end), score in found:
        if trimmed := text[start:end].strip():
            start = text.index(trimmed, start)
            end = start + len(trimmed)
        end = max(end, reached)
        while start > reached and _same_word(text[start - 1], text[start]):
            start -= 1
        while end < len(text) and _same_word(text[end - 1], text[end]):
            end += 1
        reached = end
        yield start, end, score


def _same_word(left: str, right: str) -> bool:
    """Whether two adjacent characters belong to one word.

    Letters of scripts without case never do, because some of those scripts put no spaces between words.
    """
    kinds = unicodedata.category(left), unicodedata.category(right)
    return kinds[1][0] == "M" or all(kind in ("Lu", "Ll", "Lt", "Nd", "Mn", "Cf") for kind in kinds)
