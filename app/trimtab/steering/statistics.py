"""Measures how a concept changes the residual stream. All methods but do(c, k) are built on that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from trimtab.engine.inspector import Forward, Row
from trimtab.engine.tasks import Task
from trimtab.errors import ComputationFailed

NORMS, OUTPUTS = 0, 1


@dataclass(frozen=True)
class Statistics:
    """Means and variances of the residual stream over a concept's sentences.

    The first four are [2, blocks, D]. Their first axis is `NORMS`, the inputs of attention, or `OUTPUTS`, the
    blocks' outputs. The rest are empty for a version that lacks them.
    """

    difference: Tensor
    """The positives' mean less the negatives'."""
    weighted_difference: Tensor
    """The same, with tokens weighted by how much they show the concept, since most are ordinary."""
    negative_mean: Tensor
    negative_variance: Tensor
    """The variance over the negatives' tokens, with a floor that makes it safe to divide by."""
    word_difference: Tensor = field(default_factory=partial(torch.empty, 0))
    """The key words' mean input to attention less that of ordinary words, [blocks, D]."""
    word_push: Tensor = field(default_factory=partial(torch.empty, 0))
    """The shift of the last block's output that adds 1 to the key words' logits, [D]."""
    own_text: Tensor = field(default_factory=partial(torch.empty, 0))
    """`gates` again, from text that the model wrote."""
    own_push: Tensor = field(default_factory=partial(torch.empty, 0))
    """`word_push` again, for the words with which the model shows the concept."""

    @property
    def gates(self) -> Tensor:
        """The weighted difference, and the negatives' mean and variance, at the outputs: [3, blocks, D]."""
        if self.own_text.numel():
            return self.own_text
        return torch.stack([self.weighted_difference, self.negative_mean, self.negative_variance])[:, OUTPUTS]

    @property
    def has_words(self) -> bool:
        return bool(self.word_push.numel())


@dataclass(frozen=True)
class WeightedSentence:
    """A labelled sentence, with how much each of its tokens shows the concept."""

    tokens: Sequence[int]
    positive: bool
    token_weights: Tensor
    """The tokens' weights, [T], which sum to 1."""


def gather(forward: Forward, sentences: Sequence[WeightedSentence]) -> Task[Statistics]:
    """Run the sentences through the model and compute their statistics. Both classes must be present."""
    model, tokenizer = forward.model, forward.model.tokenizer
    sites = [*model.stream.norms, *model.stream.outputs]
    # [side, (mean, weighted mean, mean square), sites, D], with every sentence counting once
    sums = torch.zeros(2, 3, len(sites), model.stream.width, device=forward.device)
    done = 0
    for batch in forward.batches([len(sentence.tokens) + 1 for sentence in sentences]):
        members = [sentences[index] for index in batch]
        rows = [Row([tokenizer.start_token, *member.tokens, *tokenizer.suffix]) for member in members]
        shares = torch.cat([_shares(member, len(tokenizer.suffix)) for member in members], dim=2)
        moments = partial(_moments, shares.to(forward.device))
        sums += forward.activations(rows, sites, moments).unflatten(0, (2, 3))
        done += len(batch)
        yield done / len(sentences)
    if not sums.isfinite().all():
        raise ComputationFailed("The model's responses to these sentences are not finite.")

    positives = sum(sentence.positive for sentence in sentences)
    on = (sums[1] / positives).unflatten(1, (2, -1)).cpu()
    off = (sums[0] / (len(sentences) - positives)).unflatten(1, (2, -1)).cpu()
    variance = (off[2] - off[0].square()).clamp(min=0)
    floor = 0.01 * variance.median(dim=2, keepdim=True).values + 1e-6  # `projection` divides by it
    return Statistics(on[0] - off[0], on[1] - off[1], off[0].clone(), variance.maximum(floor))


def _shares(sentence: WeightedSentence, suffix: int) -> Tensor:
    """Each token's share of either side's mean and weighted mean, [2, 2, T]. Added tokens have none."""
    count = len(sentence.tokens)
    shares = torch.zeros(2, 2, 1 + count + suffix)
    own = shares[int(sentence.positive), :, 1 : 1 + count]
    own[0], own[1] = 1 / count, sentence.token_weights
    return shares


def _moments(shares: Tensor, z: Tensor) -> Tensor:
    """Each side's mean, weighted mean and mean square of one site's output: [T, D] -> [2 * 3, D]."""
    z = z.float()
    return torch.cat([shares @ z, shares[:, :1] @ z.square()], dim=1).flatten(0, 1)
