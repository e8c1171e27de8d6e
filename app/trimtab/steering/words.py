"""Measure what a concept's key words do to the model, beside ordinary words. The method `words` adds that.

A word that is read alone has no voice and no form, so nothing of the positives' style gets into the result.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trimtab.engine.inspector import LOGIT_ROWS, Forward, Row, last_places
from trimtab.engine.tasks import Task
from trimtab.errors import ComputationFailed
from trimtab.steering.methods import shifts

# Right after its start token, a chat model expects the name of a role, and makes little of any other word.
_LEAD_IN = "Talk about"
_WORD_TOKENS = 6
_SPLIT_WORD = 0.1  # the weight of a word of several tokens, which the model seldom writes
_COMMON_TOKENS = 4096
_PROBE_TEXTS, _PROBE_SIZE = 4, 0.05
_LONGEST_PUSH = 0.5  # of a hidden state's length


@dataclass(frozen=True)
class Ordinary:
    """What ordinary words and texts do to a model. It is the same for every concept."""

    norms: Tensor
    """The words' mean input to attention, [blocks, D]."""
    head: Tensor
    """The mean of their rows of the output head, [D]."""
    covariance: Tensor
    """That of the head's rows, each weighted by how often the model writes its token, [D, D]."""
    probes: Sequence[Sequence[int]]
    """A few of the texts."""


def measure_ordinary(forward: Forward, words: Sequence[str], texts: Sequence[str]) -> Task[Ordinary]:
    tokenizer = forward.model.tokenizer
    rows = [tokenizer.encode_prompt(text)[: forward.model.context] for text in texts]
    chances = torch.zeros(())
    for batch in forward.batches([len(row) for row in rows]):
        for states in forward.hidden_states([Row(rows[index]) for index in batch]).split(LOGIT_ROWS):
            chances = chances + forward.logits(states).softmax(dim=1).sum(dim=0).cpu()
            yield 0
    if not chances.isfinite().all():
        raise ComputationFailed("The model's responses to ordinary sentences are not finite.")
    often, common = chances.topk(min(_COMMON_TOKENS, len(chances)))
    spelled, weights = _spell(forward, dict.fromkeys(words, 1.0))
    head = yield from _head_rows(forward, [*(word[0] for word in spelled), *common.tolist()])
    return Ordinary(
        norms=(yield from _mean_norms(forward, spelled, weights)),
        head=weights @ head[: len(words)],
        covariance=head[len(words) :].T.cov(correction=0, aweights=often),
        probes=rows[:_PROBE_TEXTS],
    )


def measure_words(
    forward: Forward, ordinary: Ordinary, words: Mapping[str, float]
) -> Task[tuple[Tensor, Tensor]]:
    """Return the `word_difference` and the `word_push` of `Statistics`, for words with their weights."""
    spelled, weights = _spell(forward, words)
    difference = (yield from _mean_norms(forward, spelled, weights)) - ordinary.norms
    head = weights @ (yield from _head_rows(forward, [word[0] for word in spelled])) - ordinary.head
    # Dividing by the covariance spares common tokens, whose logits would otherwise all move with the words'.
    ridge = (ordinary.covariance.diagonal().mean() + 1e-12) * torch.eye(len(head))
    heading = nn.functional.normalize(torch.linalg.solve(ordinary.covariance + ridge, head), dim=0)
    return difference, heading * _length_of_one_nat(forward, ordinary.probes, heading, head)


def _spell(forward: Forward, words: Mapping[str, float]) -> tuple[list[list[int]], Tensor]:
    """Each word's tokens, and its share of the weight."""
    tokenizer = forward.model.tokenizer
    spelled = [tokenizer.encode(f" {word}")[:_WORD_TOKENS] or [tokenizer.start_token] for word in words]
    weights = torch.tensor([*words.values()]) * torch.tensor([_SPLIT_WORD ** (len(w) > 1) for w in spelled])
    return spelled, weights / weights.sum()


def _mean_norms(forward: Forward, spelled: Sequence[Sequence[int]], weights: Tensor) -> Task[Tensor]:
    """The weighted mean of the inputs of attention at the words' last tokens, [blocks, D]."""
    model = forward.model
    lead_in = [model.tokenizer.start_token, *model.tokenizer.encode(_LEAD_IN)]
    rows = [Row([*lead_in, *word][-model.context :]) for word in spelled]
    total = torch.zeros(len(model.stream.norms), model.stream.width)
    for batch in forward.batches([len(row.tokens) for row in rows]):
        members = [rows[index] for index in batch]
        found = forward.activations(members, model.stream.norms)[last_places(members)]
        total += torch.einsum("n,nbd->bd", weights[batch], found.float().cpu())
        yield 0
    return total


def _head_rows(forward: Forward, tokens: Sequence[int]) -> Task[Tensor]:
    """The tokens' rows of the output head, [N, D], read from the logits of unit vectors."""
    axes = torch.eye(forward.model.stream.width, dtype=forward.dtype, device=forward.device)
    bias, columns = forward.logits(0 * axes[:1])[:, tokens], []
    for some in axes.split(LOGIT_ROWS):
        columns.append((forward.logits(some)[:, tokens] - bias).cpu())
        yield 0
    return torch.cat(columns).T


def _length_of_one_nat(
    forward: Forward, probes: Sequence[Sequence[int]], heading: Tensor, head: Tensor
) -> float:
    """How far along `heading` the last block's output must move, to add 1 to the logits that `head` reads."""
    last, plain = forward.model.stream.outputs[-1:], [Row(text) for text in probes]
    length: float = forward.activations(plain, last).float().norm(dim=2).median().item()
    edit = shifts(last, _PROBE_SIZE * length * heading)
    moved = forward.hidden_states([Row(text, edit) for text in probes]).float() - forward.hidden_states(plain)
    rise: float = (moved.mean(dim=0).cpu() @ head).item()
    return length * _PROBE_SIZE / max(rise, _PROBE_SIZE / _LONGEST_PUSH)
