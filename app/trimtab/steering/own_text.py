"""Learn to suppress a concept from what the served model itself writes, as its detector labels that.

Users' sentences show how people put a concept. Suppression has to stop the ways in which the model does.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import torch

from trimtab.engine.sampling import Sampling
from trimtab.engine.tasks import OnProgress
from trimtab.engine.writer import Options, Writer
from trimtab.model.tokenizer import Tokenizer
from trimtab.steering.samples import Asked, Continuation, write
from trimtab.steering.statistics import WeightedSentence

Scores: TypeAlias = Callable[[Sequence[str]], Awaitable[list[float]]]
"""A detector's score for each of some texts."""

SURE = 0.8
"""The score from which a text or a word shows the concept."""
_CLEAN = 0.3
_AT_ONCE, _ROUNDS, _TOKENS = 64, 6, 24
_ENOUGH, _FEWEST = 40, 8  # texts that show it
_WIDELY = Sampling(top_k=40)
_ORDINARY_WEIGHT = 0.01


@dataclass(frozen=True)
class OwnText:
    """Continuations that surely show a concept, and ones that surely do not."""

    positives: list[Continuation]
    negatives: list[Continuation]


async def elicit(
    writer: Writer, openings: Sequence[Sequence[int]], scores: Scores, on_progress: OnProgress
) -> OwnText | None:
    """Have the model go on from texts that show the concept. Give None if it hardly ever takes it up."""
    found, room = OwnText([], []), min(_TOKENS, writer.context // 2)
    for first in range(0, _ROUNDS * _AT_ONCE if openings else 0, _AT_ONCE):
        on_progress(max(first / _AT_ONCE / _ROUNDS, len(found.positives) / _ENOUGH))
        asked = [
            Asked(
                writer.model.tokenizer.begun_with(openings[seed % len(openings)])[-room:],
                None,
                Options(room, seed, _WIDELY),
            )
            for seed in range(first, first + _AT_ONCE)
        ]
        written = [one for one in await write(writer, asked) if one.text.strip()]
        for one, score in zip(written, await scores([one.text for one in written]), strict=True):
            if not _CLEAN < score < SURE:
                (found.positives if score >= SURE else found.negatives).append(one)
        if not 0 < len(found.positives) < _ENOUGH and (found.positives or first):
            break
    return found if len(found.positives) >= _FEWEST else None


def words_in(tokenizer: Tokenizer, tokens: Sequence[int]) -> list[tuple[str, int, int]]:
    """Each word of a text, with its first token and its stop."""
    pieces = [tokenizer.bytes_of(token) for token in tokens]
    starts = [at for at, (last, piece) in enumerate(pairwise([b"", *pieces])) if not _joins(last, piece)]
    spelled = (
        (b"".join(pieces[first:stop]), first, stop) for first, stop in pairwise([*starts, len(tokens)])
    )
    return [
        (word, first, stop)
        for data, first, stop in spelled
        if (word := data.decode(errors="ignore").strip()).isalpha()
    ]


def weighted(
    tokenizer: Tokenizer, tokens: Sequence[int], positive: bool, scores: Mapping[str, float]
) -> WeightedSentence:
    """Weigh the words that show the concept alone, and the token before each, where the model chose it."""
    weights = torch.full([len(tokens)], _ORDINARY_WEIGHT)
    for word, first, stop in words_in(tokenizer, tokens):
        weights[max(first - 1, 0) : stop] += scores.get(word, 0) ** 3
    return WeightedSentence(tokens, positive, weights / weights.sum())


def _joins(left: bytes, right: bytes) -> bool:
    return all(edge.isalpha() or edge > b"\x7f" for edge in (left[-1:], right[:1]))
