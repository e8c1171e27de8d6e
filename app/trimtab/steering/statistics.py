"""Measures how a concept changes the residual stream. All methods but do(c, k) are built on that."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trimtab.engine.reader import Forward, Row, Task
from trimtab.errors import ComputationFailed

NORMS, OUTPUTS = 0, 1


@dataclass(frozen=True)
class Statistics:
    """Means and variances of the residual stream over a concept's sentences.

    Each is [2, blocks, D]. The first axis is `NORMS`, the inputs of attention, or `OUTPUTS`, the blocks'
    outputs.
    """

    difference: Tensor
    """The positives' mean less the negatives'."""
    weighted_difference: Tensor
    """The same, with tokens weighted by how much the detector relies on them, since most are ordinary."""
    negative_mean: Tensor
    negative_variance: Tensor
    """The variance over the negatives' tokens, with a floor that makes it safe to divide by."""


@dataclass(frozen=True)
class WeightedSentence:
    """A labelled sentence, with how much the detector relies on each of its tokens."""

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
        outputs = forward.activations(rows, sites).split([len(row.tokens) for row in rows])
        for member, output in zip(members, outputs, strict=True):
            z = output[1 : 1 + len(member.tokens)].float()
            weighted = torch.tensordot(member.token_weights.to(z), z, dims=1)
            sums[int(member.positive)] += torch.stack([z.mean(dim=0), weighted, z.square().mean(dim=0)])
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
