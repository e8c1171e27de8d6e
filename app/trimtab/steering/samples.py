"""Sample text from the model under an edit, and measure what the edit costs in fluency."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from math import exp
from statistics import fmean
from typing import NamedTuple

import torch
from torch import nn

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import LOGIT_ROWS, Forward, Row
from trimtab.engine.tasks import JOBS, Task
from trimtab.engine.writer import Controller, Delta, LogitsProcessor, Options, Writer

_SHARING = 8  # texts that share one reading of their prompt


class Asked(NamedTuple):
    """What `Writer.generate` takes."""

    prompt: Sequence[int]
    edit: Edit | None
    options: Options
    controllers: Sequence[Controller] = ()
    logits_processor: LogitsProcessor | None = None


@dataclass(frozen=True)
class Continuation:
    """What the model wrote in one choice.

    A guard that has `blocked` it refused its prompt or cut it short.
    """

    tokens: list[int]
    text: str
    blocked: bool = False


async def write(
    writer: Writer, requests: Sequence[Asked], on_each: Callable[[], None] = lambda: None
) -> list[Continuation]:
    """Generate each request's choices, in order, as a background job.

    Half of the batch stays free for users.
    """
    places = asyncio.Semaphore(
        max(writer.max_batch // 2 // max((one.options.n for one in requests), default=1), 1)
    )

    async def answer(asked: Asked) -> list[list[Delta]]:
        prompt, edit, options, controllers, processor = asked
        choices: list[list[Delta]] = [[] for _ in range(options.n)]
        async with places:
            unstreamed = replace(options, stream=False)
            started = writer.generate(
                prompt, edit, unstreamed, controllers, logits_processor=processor, caller=JOBS
            )
            with closing(started) as generation:
                async for delta in generation:
                    choices[delta.index].append(delta)
        on_each()
        return choices

    return [
        Continuation(
            [delta.token for delta in deltas if delta.token is not None],
            "".join(delta.text for delta in deltas),
            deltas[-1].finish_reason == "content_filter",
        )
        for choices in await asyncio.gather(*map(answer, requests))
        for deltas in choices
    ]


def losses(
    forward: Forward, prompts: Sequence[Sequence[int]], continuations: Sequence[Sequence[int]]
) -> Task[list[list[float]]]:
    """The negative log-probability of each token of each continuation, under the unsteered model."""
    found: dict[int, list[float]] = {}
    groups = list(_by_prompt(forward, prompts, continuations))
    for batch in forward.batches([sum(len(row.tokens) for row in group.values()) for group in groups]):
        rows = {index: row for at in batch for index, row in groups[at].items()}
        hidden = forward.hidden_states([*rows.values()]).split([len(row.tokens) for row in rows.values()])
        lengths = [len(continuations[index]) for index in rows]
        before = torch.cat([states[len(states) - n :] for states, n in zip(hidden, lengths, strict=True)])
        drawn = torch.tensor([token for i in rows for token in continuations[i]], device=before.device)
        parts = [
            nn.functional.cross_entropy(forward.logits(states), tokens, reduction="none")
            for states, tokens in zip(before.split(LOGIT_ROWS), drawn.split(LOGIT_ROWS), strict=True)
        ]
        texts = torch.cat(parts).cpu().split(lengths)
        found.update((index, text.tolist()) for index, text in zip(rows, texts, strict=True))
        yield len(found) / len(prompts)
    return [found[index] for index in range(len(prompts))]


def _by_prompt(
    forward: Forward, prompts: Sequence[Sequence[int]], continuations: Sequence[Sequence[int]]
) -> Iterator[dict[int, Row]]:
    """Group the texts' rows, by index, so that a decoder reads each prompt once for several of them."""
    alike, size = defaultdict(list), _SHARING if forward.model.is_causal else 1
    for index, prompt in enumerate(prompts):
        alike[tuple(prompt)].append(index)
    for prompt, indexes in alike.items():
        for start in range(0, len(indexes), size):
            first, *rest = indexes[start : start + size]
            yield {first: Row([*prompt, *continuations[first][:-1]])} | {
                index: Row([prompt[-1], *continuations[index][:-1]], shared=len(prompt) - 1) for index in rest
            }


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
    for batch in forward.batches([len(text) for text in texts]) if edited else ():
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
