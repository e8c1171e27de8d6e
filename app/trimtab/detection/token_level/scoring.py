"""Score texts against token-level detectors, and find the words that raised a score."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trimtab.detection.findings import Finding, Span, spans
from trimtab.detection.token_level.detector import STRETCH, TokenDetectors, discounted, stretches
from trimtab.detection.token_level.features import Encoded, Featurizer
from trimtab.engine.reader import Forward, Task


def scan(
    forward: Forward, featurizer: Featurizer, detectors: TokenDetectors, texts: Sequence[Sequence[int]]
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
    detectors: TokenDetectors,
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
            found[index] = token_spans(text, encoded.offsets, by_token[:, index], thresholds[index])
    return [Finding(*fields) for fields in zip(scores, flags, found, strict=True)]


def token_probabilities(detectors: TokenDetectors, token_scores: Tensor) -> Tensor:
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


def token_spans(
    text: str, offsets: Sequence[tuple[int, int]], scores: Tensor, threshold: float
) -> list[Span]:
    """Whole words around the tokens whose `scores` [T] reach the threshold. Neighbours are joined."""
    chosen = ((scores >= threshold) & (scores > 0)).nonzero()[:, 0]
    found = zip((offsets[index] for index in chosen.tolist()), scores[chosen].tolist(), strict=True)
    return spans(text, found)
