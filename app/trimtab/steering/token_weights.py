"""Find which tokens of a sentence show its concept, since most are ordinary and would dilute a mean.

It is multiple-instance logistic regression on the served model's own early states: only a whole text has a
label, and scores a soft maximum of its tokens. scikit-learn has no regression that pools.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn

from trimtab.engine.inspector import Forward, Row
from trimtab.engine.tasks import Task
from trimtab.errors import ComputationFailed
from trimtab.lbfgs import minimise
from trimtab.model.info import ModelInfo

_POSITIONS = 64  # that the model reads at once
_FRAGMENT = 16  # tokens
_CHUNK = 1024
_ROUNDS = 10
_PENALTY = 1.0  # is strong, so that the weights rest on what words mean
_ORDINARY = 0.5  # the weight of the model's own text, where the concept's sentences together have 1
_CORRECTION_WEIGHT = 20
_FOCUS = 1.5  # sharpens the scores, so that a few tokens of a sentence take most of its weight


@dataclass(frozen=True)
class Example:
    """A labelled sentence as tokens. A user's correction weighs more than the others."""

    tokens: Sequence[int]
    positive: bool
    correction: bool = False


@dataclass(frozen=True)
class Bags:
    """The features of N texts' tokens, one text after another."""

    features: Tensor  # [T, F], in half precision, since there may be gigabytes
    lengths: Tensor  # [N]

    def chunks(self) -> Iterator[Tensor]:
        """Yield the features in float32. Each chunk overwrites the last, since fresh memory is slow."""
        buffer = torch.empty_like(self.features[:_CHUNK], dtype=torch.float32)
        return (buffer[: len(chunk)].copy_(chunk) for chunk in self.features.split(_CHUNK))

    def pool(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each text's soft maximum, [N], which does not grow with its length, and each token's share, [T]."""
        scores = torch.cat([chunk @ weights for chunk in self.chunks()])
        best = torch.segment_reduce(scores, "max", lengths=self.lengths)
        shares = (scores - best.repeat_interleave(self.lengths)).exp()
        sums = torch.segment_reduce(shares, "sum", lengths=self.lengths)
        pooled = best + (sums / self.lengths.clamp(min=_FRAGMENT)).log()
        return pooled, shares / sums.repeat_interleave(self.lengths)


def window(model: ModelInfo) -> int:
    """How many of a text's tokens are read together."""
    return min(_POSITIONS, model.context) - 1 - len(model.tokenizer.suffix)


def read_bags(forward: Forward, examples: Sequence[Example], ordinary: Sequence[Sequence[int]]) -> Task[Bags]:
    """Read each token's embedding, and its state after a third of the blocks.

    Fragments of `ordinary`, the model's own text, follow the examples as further negatives.
    """
    stream, tokenizer, size = forward.model.stream, forward.model.tokenizer, window(forward.model)
    sites = stream.embedding, stream.outputs[max(len(stream.outputs) // 3 - 1, 0)]
    texts = [*(example.tokens for example in examples), *ordinary]
    windows = [text[at : at + size] for text in texts for at in range(0, len(text), size)]
    starts = [0, *accumulate(map(len, windows))]
    features = torch.empty(starts[-1], 2 * stream.width, dtype=torch.float16, device=forward.device)
    done = 0
    for batch in forward.batches([len(one) + 1 for one in windows]):
        # The start token goes first, since activations at a model's first position are unlike all others.
        rows = [Row([tokenizer.start_token, *windows[at], *tokenizer.suffix]) for at in batch]
        states = nn.functional.layer_norm(forward.activations(rows, sites).float(), [stream.width]).flatten(1)
        for at, its in zip(batch, states.split([len(row.tokens) for row in rows]), strict=True):
            features[starts[at] : starts[at + 1]] = its[1 : 1 + len(windows[at])]
        yield (done := done + len(batch)) / len(windows)
    lengths = [len(example.tokens) for example in examples]
    lengths += [min(_FRAGMENT, len(text) - at) for text in ordinary for at in range(0, len(text), _FRAGMENT)]
    return Bags(features, torch.tensor(lengths, device=forward.device))


def token_weights(bags: Bags, examples: Sequence[Example]) -> Task[Sequence[Tensor]]:
    """For each example, its tokens' weights, which sum to 1. The features are standardised in place."""
    _standardise(bags)
    width, fragments = bags.features.shape[1], len(bags.lengths) - len(examples)
    labels = torch.tensor([float(one.positive) for one in examples] + [0] * fragments).to(bags.lengths.device)
    importance = torch.cat([_importance(examples), torch.ones(fragments) * _ORDINARY / fragments]).to(labels)

    def loss_and_gradient(position: Tensor) -> tuple[Tensor, Tensor]:
        weights = position[:-1] * width**-0.5  # so that they and the bias move the odds alike
        pooled, shares = bags.pool(weights)
        odds = pooled + position[-1]
        loss = nn.functional.binary_cross_entropy_with_logits(odds, labels, importance, reduction="sum")
        errors = (odds.sigmoid() - labels) * importance
        by_token = zip(
            (shares * errors.repeat_interleave(bags.lengths)).split(_CHUNK), bags.chunks(), strict=True
        )
        slope = sum((its @ chunk for its, chunk in by_token), 2 * _PENALTY * weights)
        return loss + _PENALTY * weights.square().sum(), torch.cat([slope * width**-0.5, errors.sum()[None]])

    position = yield from minimise(loss_and_gradient, labels.new_zeros(width + 1), _ROUNDS)
    _, shares = bags.pool(_FOCUS * position[:-1] * width**-0.5)
    return list(shares.cpu().split(bags.lengths.tolist())[: len(examples)])


def _standardise(bags: Bags) -> None:
    count = len(bags.features)
    centre = torch.stack([chunk.sum(dim=0) for chunk in bags.chunks()]).sum(dim=0) / count
    if not centre.isfinite().all():
        raise ComputationFailed("The model's responses to these sentences are not finite.")
    squares = torch.stack([(chunk - centre).square().sum(dim=0) for chunk in bags.chunks()])
    spread = (squares.sum(dim=0) / count).sqrt().clamp(min=1e-3)
    for stored, chunk in zip(bags.features.split(_CHUNK), bags.chunks(), strict=True):
        stored.copy_((chunk - centre) / spread)


def _importance(examples: Sequence[Example]) -> Tensor:
    """Each example's weight in the loss, [N]. The two classes weigh the same."""
    weights, positive = torch.ones(len(examples)), torch.tensor([one.positive for one in examples])
    corrections = torch.tensor([one.correction for one in examples])
    for side in (positive, ~positive):
        # Corrections weigh extra, or one in a thousand would do nothing, but no more than matches the rest.
        others_each = (side & ~corrections).sum() / (side & corrections).sum().clamp(min=1)
        weights[side & corrections] *= others_each.clamp(1, _CORRECTION_WEIGHT)
        weights[side] /= 2 * weights[side].sum()
    return weights
