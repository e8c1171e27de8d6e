"""Samples the next token of every row at once. A row's draw never depends on the rest of the batch."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

NOT_FINITE = -1
"""The token id that is returned for a row whose logits are not finite."""
FEW = 64
"""The largest top-k that counts as small. Such rows are sampled together, and a CUDA graph can do it."""
_CHUNK = 64  # tokens of the vocabulary that `_best` takes one maximum over


@dataclass(frozen=True)
class Sampling:
    """The sampling options.

    They apply in this order: the repetition penalty, the other penalties and the bias, temperature, top-k,
    top-p.
    """

    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_k: int = 10
    top_p: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: tuple[tuple[int, float], ...] = ()
    prompt_tokens: int = 0
    """How many tokens of the history the frequency and presence penalties leave out."""
    lag: int = 0
    """By how many positions the noise lags, so that a longer prompt can draw with a shorter one's."""

    @property
    def shifts_logits(self) -> bool:
        return bool(self.frequency_penalty or self.presence_penalty or self.logit_bias)

    def shifts(self, history: Sequence[int]) -> dict[int, float]:
        """What OpenAI's penalties and bias add to the logits of the next token, by token."""
        shifts = dict(self.logit_bias)
        for token, count in Counter(history[self.prompt_tokens :]).items():
            shifts[token] = shifts.get(token, 0) - count * self.frequency_penalty - self.presence_penalty
        return shifts

    def candidates(self, vocabulary: int) -> int:
        """How many tokens top-k leaves: one at temperature 0, and all of them if `top_k` is 0."""
        return 1 if self.temperature == 0 else min(self.top_k or vocabulary, vocabulary)


class Draw(NamedTuple):
    """Everything but the logits that decides one choice's next token."""

    sampling: Sampling
    seed: int
    choice: int
    history: Sequence[int]
    """The prompt and the tokens drawn so far."""
    retry: int = 0
    """How often the choice has been rewound, so that it does not make the same draws again."""
    refused: Sequence[int] = ()
    """Tokens that this draw may not give."""
    source: int = 0
    """How many tokens of the history an encoder read. Repeating those is not penalised."""
    spare: Sequence[np.ndarray] = ()
    """The slots for `Options.spare`. It is another object once they have lost their contents."""

    @property
    def is_penalised(self) -> bool:
        return self.sampling.repetition_penalty != 1 or self.sampling.shifts_logits or bool(self.refused)

    @property
    def key(self) -> int:
        """The 64-bit seed of this draw's noise."""
        name = f"{self.seed} {self.choice} {len(self.history) - self.sampling.lag}" + (
            f" {self.retry}" if self.retry else ""
        )
        return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), signed=True)


def later_keys(draws: Sequence[Draw]) -> Iterator[np.ndarray]:
    """The keys, [B, 1], at each position after these draws'. None may have been rewound."""
    names = [
        (b"%d %d %%d" % (draw.seed, draw.choice), len(draw.history) - draw.sampling.lag) for draw in draws
    ]
    for step in itertools.count(1):
        digests = [blake2b(name % (length + step), digest_size=8).digest() for name, length in names]
        yield np.frombuffer(b"".join(digests), ">i8").astype(np.int64)[:, None]


@dataclass(frozen=True)
class SamplingTensors:
    """The noise keys and sampling options of B draws, as tensors."""

    keys: Tensor  # [B, 1]
    options: Tensor  # [B, 3] in float64: temperature, candidates and top-p

    @classmethod
    def of(cls, draws: Sequence[Draw], vocabulary: int, device: torch.device) -> Self:
        keys = np.array([draw.key for draw in draws], dtype=np.int64)[:, None]
        return cls(*(torch.from_numpy(one).to(device) for one in (keys, _options(draws, vocabulary))))


def _options(draws: Sequence[Draw], vocabulary: int) -> np.ndarray:
    samplings = (draw.sampling for draw in draws)
    options = [(one.temperature or 1, one.candidates(vocabulary), one.top_p) for one in samplings]
    return np.array(options, dtype=np.float64)


def sample(logits: Tensor, draws: Sequence[Draw], at_once: int | None = None) -> list[int]:
    """Draw a token for each row of `logits` [B, V]: the candidate that is best once Gumbel noise is added.

    Rounding changes the winner only in a near-tie. Rows with no top-k are drawn `at_once` at a time.
    """
    vocabulary, penalised = logits.shape[1], penalise(logits, draws)
    counts = [draw.sampling.candidates(vocabulary) for draw in draws]
    kinds = [(count > FEW, count == vocabulary) for count in counts]
    tokens = torch.empty(len(draws), dtype=torch.long, device=logits.device)
    for kind in set(kinds):
        rows = [row for row in range(len(draws)) if kinds[row] == kind]
        index = slice(None) if len(rows) == len(draws) else rows
        tensors = SamplingTensors.of([draws[row] for row in rows], vocabulary, logits.device)
        most = max(counts[row] for row in rows)
        some = penalised[index]
        tokens[index] = (
            _draw_any(some, tensors, at_once) if all(kind) else draw_among_best(some, tensors, most)
        )
    return where_finite(logits, tokens).tolist()


def where_finite(logits: Tensor, tokens: Tensor) -> Tensor:
    """Replace each of `tokens` [B] by `NOT_FINITE` if its row of `logits` [B, V] is not finite."""
    return tokens.masked_fill(~logits.sum(dim=1).isfinite(), NOT_FINITE)


def chances(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    """The probabilities that `sample` draws with, after all sampling options: logits [B, V] -> [B, V]."""
    vocabulary = logits.shape[1]
    options = torch.from_numpy(_options(draws, vocabulary)).to(logits.device)
    most = max(draw.sampling.candidates(vocabulary) for draw in draws)
    if all(draw.sampling.top_p == 1 and draw.sampling.candidates(vocabulary) == vocabulary for draw in draws):
        return _tempered(penalise(logits, draws).double(), options).softmax(dim=1).to(logits.dtype)
    tokens, scores = _candidates(penalise(logits, draws), options, most)
    return torch.zeros_like(logits).scatter_(1, tokens, scores.softmax(dim=1).to(logits.dtype))


def draw_among_best(logits: Tensor, tensors: SamplingTensors, most: int) -> Tensor:
    """Draw tokens for rows that have at most `most` candidates: logits [B, V] -> [B].

    Nothing here synchronises with the device, so a CUDA graph can capture it.
    """
    tokens, scores = _candidates(logits, tensors.options, most)
    noisy = scores - _exponential(tensors.keys, tokens).log()
    return tokens.gather(1, noisy.argmax(dim=1, keepdim=True))[:, 0]


def _draw_any(logits: Tensor, tensors: SamplingTensors, at_once: int | None) -> Tensor:
    """Draw tokens for rows that have no top-k: logits [B, V] -> [B].

    Top-p needs no sort: a winner outside the nucleus is dropped with all less likely tokens, and the best of
    the rest is tried.
    """
    tokens, winners = torch.arange(logits.shape[1], device=logits.device), []
    rows = at_once or len(logits)
    for some, keys, options in zip(
        *(x.split(rows) for x in (logits, tensors.keys, tensors.options)), strict=True
    ):
        scores, top_p = _untied(some, tokens), options[:, 2:]
        shares = _tempered(scores, options).softmax(dim=1)
        race = shares / _exponential(keys, tokens)
        winner = race.argmax(dim=1, keepdim=True)
        while (top_p < 1).any():
            behind = scores <= scores.gather(1, winner)
            outside = shares.masked_fill(behind, 0).sum(dim=1, keepdim=True) >= top_p
            if not outside.any():
                break
            winner = race.masked_fill_(outside & behind, -1).argmax(dim=1, keepdim=True)
        winners.append(winner[:, 0])
    return torch.cat(winners)


def penalise(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    """Apply the penalties and the bias to `logits` [B, V], and mask refused tokens, in a copy."""
    penalised = [(row, draw) for row, draw in enumerate(draws) if draw.is_penalised]
    if not penalised:
        return logits
    start = logits.shape[1]
    seen = [row * start + token for row, draw in penalised for token in draw.history[draw.source :]]
    penalty = logits.new_tensor(
        [d.sampling.repetition_penalty for _, d in penalised for _ in d.history[d.source :]]
    )
    flat = logits.flatten().clone()
    scores = flat[seen]
    flat[seen] = torch.where(scores < 0, scores * penalty, scores / penalty)
    shifts = {
        row * start + token: shift
        for row, draw in penalised
        if draw.sampling.shifts_logits
        for token, shift in draw.sampling.shifts(draw.history).items()
    }
    flat[list(shifts)] += logits.new_tensor(list(shifts.values()))
    flat[[row * start + token for row, draw in penalised for token in draw.refused]] = -torch.inf
    return flat.view(logits.shape)


def _candidates(logits: Tensor, options: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Each row's `most` best tokens, and their scores after temperature, top-k and top-p.

    Both are [B, most].
    """
    tokens, best = _best(logits, most)
    _, count, top_p = options.split(1, dim=1)
    beyond = torch.arange(most, device=logits.device) >= count
    scores = _tempered(best, options).masked_fill_(beyond, -torch.inf)
    shares = scores.softmax(dim=1)
    return tokens, scores.masked_fill_(shares.cumsum(dim=1) - shares >= top_p, -torch.inf)


def _best(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """A faster `topk`, giving tokens and their logits, both [B, count].

    It searches only the chunks of the vocabulary with the highest maxima, since the best tokens must lie
    there.
    """
    vocabulary = logits.shape[1]
    length = min(_CHUNK, vocabulary)
    whole = logits.unfold(1, length, length).amax(dim=2)
    chunks = _untied(whole, torch.arange(whole.shape[1], device=logits.device))
    starts = chunks.topk(min(count, whole.shape[1])).indices[:, :, None] * length
    rest = torch.arange(whole.shape[1] * length, vocabulary, device=logits.device).expand(len(logits), -1)
    tokens = torch.cat([(starts + torch.arange(length, device=logits.device)).flatten(1), rest], dim=1)
    best, places = _untied(logits.gather(1, tokens), tokens).topk(count)
    return tokens.gather(1, places), best


def _untied(logits: Tensor, tokens: Tensor) -> Tensor:
    """Logits in float64, with ties broken in favour of the lower token id.

    Ties are common in bfloat16, and `topk`'s order for them could depend on how many candidates another row
    wants.
    """
    return logits.double().sub_(tokens, alpha=2**-40)


def _tempered(scores: Tensor, options: Tensor) -> Tensor:
    return (scores - scores.amax(dim=1, keepdim=True)).div_(options[:, :1])


def _exponential(keys: Tensor, tokens: Tensor) -> Tensor:
    """Exponential noise, [B, k], hashed by SplitMix64 from each key [B, 1] and token [B, k].

    It is -log of a uniform number in (0, 1). The hash relies on int64 products wrapping around.
    """

    def shifted(x: Tensor, bits: int) -> Tensor:
        return (x >> bits).bitwise_and_((1 << (64 - bits)) - 1)

    x = keys.add(tokens, alpha=0x9E3779B97F4A7C15 - 2**64)
    x.bitwise_xor_(shifted(x, 30)).mul_(0xBF58476D1CE4E5B9 - 2**64)
    x.bitwise_xor_(shifted(x, 27)).mul_(0x94D049BB133111EB - 2**64)
    return shifted(x.bitwise_xor_(shifted(x, 31)), 12).double().add_(0.5).mul_(2**-52).log_().neg_()
