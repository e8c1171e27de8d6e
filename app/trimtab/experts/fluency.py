"""What steering costs a text."""

from collections.abc import Sequence
from math import exp
from statistics import fmean

import torch
from torch import nn

from trimtab.engine.attention import Row
from trimtab.engine.edits import Edit
from trimtab.engine.runner import Runner, Slices
from trimtab.model.layers import HEAD_ROWS


def losses(
    runner: Runner, prompts: Sequence[Sequence[int]], continuations: Sequence[Sequence[int]]
) -> Slices[list[list[float]]]:
    """The negative log-probability of each token of each continuation, under the unsteered model."""
    rows = [Row([*prompt, *rest[:-1]]) for prompt, rest in zip(prompts, continuations, strict=True)]
    found: dict[int, list[float]] = {}
    for batch in runner.slices([len(row.tokens) for row in rows]):
        members = [rows[index] for index in batch]
        hidden = runner.forward(members).split([len(row.tokens) for row in members])
        before = torch.cat([states[len(prompts[i]) - 1 :] for i, states in zip(batch, hidden, strict=True)])
        drawn = torch.tensor([token for i in batch for token in continuations[i]], device=before.device)
        parts = [
            nn.functional.cross_entropy(runner.model.head(states), tokens, reduction="none")
            for states, tokens in zip(before.split(HEAD_ROWS), drawn.split(HEAD_ROWS), strict=True)
        ]
        texts = torch.cat(parts).cpu().split([len(continuations[index]) for index in batch])
        found.update((index, text.tolist()) for index, text in zip(batch, texts, strict=True))
        yield len(found) / len(rows)
    return [found[index] for index in range(len(rows))]


def perplexity(losses: Sequence[float]) -> float:
    return exp(min(fmean(losses), 100))


def drift(
    runner: Runner, texts: Sequence[Sequence[int]], edits: Sequence[Edit | None]
) -> Slices[list[float]]:
    """The factor by which each edit is expected to raise the perplexity of text that the model writes.

    That is exp of the mean KL divergence after each of the texts' tokens, which is far less noisy.
    """
    totals = [0.0] * len(edits)
    for done, text in enumerate(texts):
        yield done / len(texts)
        plain = runner.model.head(runner.forward([Row(text)])).log_softmax(dim=1)
        for index, edit in enumerate(edits):
            steered = runner.model.head(runner.forward([Row(text, edit)])).log_softmax(dim=1)
            totals[index] += nn.functional.kl_div(steered, plain, reduction="sum", log_target=True).item()
            yield done / len(texts)
    return [exp(min(total / sum(map(len, texts)), 100)) for total in totals]


def variety(continuations: Sequence[Sequence[int]]) -> float:
    """The mean share of a text's trigrams that are distinct. Text that loops has a low perplexity too."""
    trigrams = [list(zip(text, text[1:], text[2:], strict=False)) for text in continuations]
    return fmean(len(set(found)) / len(found) if found else 1 for found in trigrams)
