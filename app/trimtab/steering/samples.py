"""Sample text from the model under an edit, and measure what the edit costs in fluency."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from math import exp
from statistics import fmean

import torch
from torch import nn

from trimtab.engine.edits import Edit
from trimtab.engine.reader import JOBS, LOGIT_ROWS, Forward, Row, Task
from trimtab.engine.writer import Options, Writer


@dataclass(frozen=True)
class Continuation:
    """What the model wrote after one prompt."""

    tokens: list[int]
    text: str


async def write(
    writer: Writer,
    requests: Iterable[tuple[Sequence[int], Edit | None, Options]],
    on_each: Callable[[], None] = lambda: None,
) -> list[Continuation]:
    """Generate one continuation for each prompt, edit and options, as a background job."""
    places = asyncio.Semaphore(max(writer.max_batch // 2, 1))  # half stays free for users

    async def one(prompt: Sequence[int], edit: Edit | None, options: Options) -> Continuation:
        async with places:
            generation = writer.generate(prompt, edit, replace(options, stream=False), caller=JOBS)
            with closing(generation):
                deltas = [delta async for delta in generation]
        on_each()
        return Continuation([d.token for d in deltas if d.token is not None], "".join(d.text for d in deltas))

    return await asyncio.gather(*(one(*request) for request in requests))


def losses(
    forward: Forward, prompts: Sequence[Sequence[int]], continuations: Sequence[Sequence[int]]
) -> Task[list[list[float]]]:
    """The negative log-probability of each token of each continuation, under the unsteered model."""
    rows = [Row([*prompt, *rest[:-1]]) for prompt, rest in zip(prompts, continuations, strict=True)]
    found: dict[int, list[float]] = {}
    for batch in forward.batches([len(row.tokens) for row in rows]):
        members = [rows[index] for index in batch]
        hidden = forward.hidden_states(members).split([len(row.tokens) for row in members])
        before = torch.cat([states[len(prompts[i]) - 1 :] for i, states in zip(batch, hidden, strict=True)])
        drawn = torch.tensor([token for i in batch for token in continuations[i]], device=before.device)
        parts = [
            nn.functional.cross_entropy(forward.logits(states), tokens, reduction="none")
            for states, tokens in zip(before.split(LOGIT_ROWS), drawn.split(LOGIT_ROWS), strict=True)
        ]
        texts = torch.cat(parts).cpu().split([len(continuations[index]) for index in batch])
        found.update((index, text.tolist()) for index, text in zip(batch, texts, strict=True))
        yield len(found) / len(rows)
    return [found[index] for index in range(len(rows))]


def perplexity(losses: Sequence[float]) -> float:
    return exp(min(fmean(losses), 100))


def drift(
    forward: Forward, texts: Sequence[Sequence[int]], edits: Sequence[Edit | None]
) -> Task[list[float]]:
    """The factor by which each edit is expected to raise the perplexity of text that the model writes.

    It is exp of the mean KL divergence after each token of `texts`, which is far less noisy than measuring
    the perplexity of samples.
    """
    totals, done = [0.0] * len(edits), 0
    edited = [index for index, edit in enumerate(edits) if edit]
    for batch in forward.batches([len(text) for text in texts]):
        states = []
        for edit in (None, *filter(None, edits)):
            yield done / len(texts)
            states.append(forward.hidden_states([Row(texts[index], edit) for index in batch]))
        for plain, *steered in zip(*(its.split(LOGIT_ROWS // 2) for its in states), strict=True):
            expected = forward.logits(plain).log_softmax(dim=1)
            for index, hidden in zip(edited, steered, strict=True):
                yield done / len(texts)
                found = forward.logits(hidden).log_softmax(dim=1)
                totals[index] += nn.functional.kl_div(
                    found, expected, reduction="sum", log_target=True
                ).item()
        done += len(batch)
    return [exp(min(total / sum(map(len, texts)), 100)) for total in totals]


def variety(continuations: Sequence[Sequence[int]]) -> float:
    """The mean share of a text's trigrams that are distinct. It catches loops, which perplexity rewards."""
    trigrams = [list(zip(text, text[1:], text[2:], strict=False)) for text in continuations]
    return fmean(len(set(found)) / len(found) if found else 1 for found in trigrams)
