"""Exact probabilities after a prompt: of groups of words, of the likeliest tokens, and of the prompt."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import torch
from torch import Tensor

from trimtab.engine.attention import Row
from trimtab.engine.edits import Edit
from trimtab.engine.runner import Runner, Slices
from trimtab.errors import LimitExceeded, OutputNotFinite
from trimtab.model.tokenizer import Tokenizer

Tokens: TypeAlias = tuple[int, ...]
_MAX_WORD_TOKENS = 32  # each beginning of a word is kept and read, so the cost is quadratic
_HEAD_ROWS = 128  # logits are as wide as the vocabulary, so only this many rows exist at once


@dataclass(frozen=True)
class Words:
    """Groups of words, as tokens."""

    groups: Mapping[str, Sequence[Tokens]]
    following: Mapping[Tokens, Sequence[int]]
    """For each proper beginning of a word, the empty one included, the tokens that may come next."""


@dataclass(frozen=True)
class Query:
    prompt: Tokens
    words: Words


@dataclass(frozen=True)
class Probabilities:
    groups: dict[str, float]
    logprob: float
    prompt_tokens: int
    top: list[tuple[int, float]]


def encode_words(groups: Mapping[str, Sequence[str]], tokenizer: Tokenizer, before: str) -> Words:
    """Within a group, a word that begins with all of another's tokens is already counted, and is left out."""
    encoded = {}
    following: dict[Tokens, set[int]] = defaultdict(set, {(): set()})
    for name, texts in groups.items():
        words = {tuple(tokenizer.encode(before + text)) for text in texts}
        if any(len(word) > _MAX_WORD_TOKENS for word in words):
            raise LimitExceeded(f"groups.{name} has a word of more than {_MAX_WORD_TOKENS} tokens.")
        encoded[name] = sorted(w for w in words if not any(w[:end] in words for end in range(1, len(w))))
        for word in encoded[name]:
            for end, token in enumerate(word):
                following[word[:end]].add(token)
    return Words(encoded, {beginning: sorted(tokens) for beginning, tokens in following.items()})


def probabilities(
    runner: Runner, queries: Sequence[Query], edit: Edit | None, top_k: int, top: int
) -> Slices[list[Probabilities]]:
    """A word's probability is the product over its tokens, so each beginning of a word gets a row."""
    readings = [_Reading(query, top_k, top) for query in queries]
    texts = [
        (reading, reading.query.prompt + beginning)
        for reading in readings
        for beginning in reading.query.words.following
    ]
    done = 0
    for batch in runner.slices([len(tokens) for _, tokens in texts]):
        members = [texts[index] for index in batch]
        hidden = runner.forward([Row(tokens, edit) for _, tokens in members])
        packed = [(reading, tokens, at) for reading, tokens in members for at in range(len(tokens))]
        needed = [place for place, (reading, tokens, at) in enumerate(packed) if reading.needs(tokens, at)]
        for start in range(0, len(needed), _HEAD_ROWS):
            yield done / len(texts)
            places = needed[start : start + _HEAD_ROWS]
            logprobs = runner.model.head(hidden[places]).log_softmax(dim=1).cpu()
            if logprobs[:, 0].isnan().any():
                raise OutputNotFinite
            for place, row in zip(places, logprobs, strict=True):
                reading, tokens, at = packed[place]
                reading.note(tokens, at, row)
        done += len(batch)
    return [reading.result() for reading in readings]


class _Reading:
    """Collects what one query needs from the next-token distributions of its rows."""

    def __init__(self, query: Query, top_k: int, top: int) -> None:
        self.query = query
        self._top_k = top_k
        self._listed = min(top, top_k or top)
        self._logprob = 0.0
        self._top: list[tuple[int, float]] = []
        self._chances: dict[Tokens, float] = {}  # of the last token, given the ones before it

    def needs(self, tokens: Tokens, at: int) -> bool:
        """Every position of the bare prompt, for its log-probability; of a longer row, only the last."""
        return len(tokens) == len(self.query.prompt) or at == len(tokens) - 1

    def note(self, tokens: Tokens, at: int, logprobs: Tensor) -> None:
        """`logprobs` [V] are for the token that follows `tokens[at]`."""
        if at + 1 < len(tokens):
            self._logprob += logprobs[tokens[at + 1]].item()
            return
        chances = logprobs.exp()
        if self._top_k:
            best, kept = logprobs.topk(min(self._top_k, len(logprobs)))
            chances = torch.zeros_like(chances).index_put_((kept,), best.softmax(dim=0))
        beginning = tokens[len(self.query.prompt) :]
        following = self.query.words.following[beginning]
        for token, chance in zip(following, chances[list(following)].tolist(), strict=True):
            self._chances[*beginning, token] = chance
        if not beginning:
            best, likeliest = chances.topk(min(self._listed, len(chances)))
            self._top = list(zip(likeliest.tolist(), best.tolist(), strict=True))

    def result(self) -> Probabilities:
        groups = {
            name: sum(prod(self._chances[word[: end + 1]] for end in range(len(word))) for word in words)
            for name, words in self.query.words.groups.items()
        }
        return Probabilities(groups, self._logprob, len(self.query.prompt), self._top)
