"""Run one batch whose requests are all steered differently, and compare each with stock transformers."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from trimtab.check.stock import Stock
from trimtab.concepts.starters import starter_sentences
from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Forward, Inspector, Row
from trimtab.engine.tasks import Task
from trimtab.engine.writer import Delta, Options, Writer
from trimtab.experts.do import do
from trimtab.experts.ranking import rank
from trimtab.steering.methods import combine, steer
from trimtab.steering.statistics import WeightedSentence, gather

_CONCEPT, _SENTENCES = "football", 12
_TOKENS, _ALTERNATIVES = 8, 10


@dataclass(frozen=True)
class Comparison:
    """How far one request's outputs are from those of stock transformers, as mean absolute differences."""

    name: str
    error: float
    """Under the request's own edit."""
    others: float
    """The least under any other edit that it was compared with."""

    def passes(self, tolerance: float) -> bool:
        """Rounding may hide a slight edit, but one that shows must be the request's own."""
        return self.error < tolerance and self.error <= max(2 * self.others, tolerance / 4)


async def learn_edits(inspector: Inspector, concept: str = _CONCEPT) -> dict[str, Edit | None]:
    """Learn a starter concept from a few of its sentences, and give an edit by each method, by name."""
    model, tokenizer = inspector.model, inspector.model.tokenizer
    most = model.context // 2
    on, off = (
        [tokenizer.encode(text)[:most] for text in side[:_SENTENCES]] for side in starter_sentences(concept)
    )
    experts = await inspector.run(partial(rank, positives=on, negatives=off, keep=30))
    sentences = [WeightedSentence(one, one in on, torch.full([len(one)], 1 / len(one))) for one in on + off]
    method = partial(steer, model.stream, await inspector.run(partial(gather, sentences=sentences)))
    edits = {
        "do(c, 10)": do(model.units, [(experts[:10], 1)]),
        "no edit": None,
        "direction": method("induce", "direction", 2),
        "norms": method("induce", "norms", 2),
        "projection": method("suppress", "projection", 1),
        "do(c, 30) at 0.7": do(model.units, [(experts, 0.7)]),
        "norms, suppressing": method("suppress", "norms", 1),
    }
    return edits | {"three at once": combine(edits[name] for name in ("do(c, 10)", "norms", "projection"))}


def prompts_for(inspector: Inspector, count: int) -> list[list[int]]:
    """Prompts about the concept, so that suppressing it shows. Their lengths differ."""
    texts, tokenizer = starter_sentences(_CONCEPT)[0][_SENTENCES:], inspector.model.tokenizer
    wanted = [" ".join(texts[at : at + 1 + at % 3]).split()[:-2] for at in range(count)]
    room = min(inspector.context // 2, 64)
    return [
        [*tokenizer.prefix, *tokenizer.encode(" ".join(words))[:room], *_ending(inspector)]
        for words in wanted
    ]


def _ending(inspector: Inspector) -> list[int]:
    tokenizer = inspector.model.tokenizer
    return [*tokenizer.suffix, *[tokenizer.start_token] * tokenizer.answers_apart]


async def compare(
    inspector: Inspector,
    writer: Writer,
    stock: Stock,
    prompts: Sequence[list[int]],
    edits: dict[str, Edit | None],
    every_rival: bool = False,
) -> list[Comparison]:
    """Run each prompt under its edit, all at once. Each is also compared under no edit, and under the next.

    What is compared is the likeliest tokens' log-probabilities at every step, or an encoder's last states.
    """
    own, texts = list(edits.values()), list(prompts)
    places: list[tuple[Tensor, ...]]
    if inspector.model.can_generate:
        options = (Options(_TOKENS, seed, logprobs=_ALTERNATIVES) for seed in range(len(own)))
        answers = await asyncio.gather(*map(partial(_write, writer), prompts, own, options))
        texts = [
            prompt + [one.token or 0 for one in its[:-1]]
            for prompt, its in zip(prompts, answers, strict=True)
        ]
        tops = [
            torch.tensor([one.logprobs.top for one in its if one.logprobs], dtype=torch.float64)
            for its in answers
        ]
        places = [(torch.arange(-len(top), 0)[:, None], top[..., 0].long()) for top in tops]
        found = [top[..., 1] for top in tops]
    else:
        found = await inspector.run(partial(_states, rows=list(map(Row, prompts, own))))
        places = [()] * len(found)

    def distances(applied: Sequence[Edit | None]) -> list[float]:
        outputs = stock.outputs(texts, applied)
        expected = (
            one.log_softmax(dim=1)[at] if at else one for one, at in zip(outputs, places, strict=True)
        )
        return [(ours - theirs).abs().mean().item() for ours, theirs in zip(found, expected, strict=True)]

    turned = [own[shift:] + own[:shift] for shift in range(len(own) if every_rival else 2)]
    unedited = [None if edit else other for edit, other in zip(own, turned[1], strict=True)]
    columns = zip(edits, *map(distances, [*turned, unedited]), strict=True)
    return [Comparison(name, error, min(others)) for name, error, *others in columns]


async def seconds_per_step(
    writer: Writer, prompt: list[int], edits: Sequence[Edit | None], tokens: int
) -> float:
    """The time that a batch with a request for each edit takes, over the steps of its longest."""
    started = time.perf_counter()
    options = [
        Options(min(tokens, writer.context - len(prompt)), seed, stream=False) for seed in range(len(edits))
    ]
    answers = await asyncio.gather(*map(partial(_write, writer, prompt), edits, options))
    return (time.perf_counter() - started) / max(map(len, answers))


async def wait_for_backend(writer: Writer) -> None:
    """An exclusive request waits until the step has been compiled."""
    await _write(writer, [0], None, Options(1, 0, exclusive=True))


async def _write(writer: Writer, prompt: list[int], edit: Edit | None, options: Options) -> list[Delta]:
    with closing(writer.generate(prompt, edit, options)) as generation:
        return [delta async for delta in generation]


def _states(forward: Forward, rows: Sequence[Row]) -> Task[list[Tensor]]:
    states = []
    for start in range(0, len(rows), forward.max_edits):
        yield start / len(rows)
        states.append(forward.hidden_states(rows[start : start + forward.max_edits]).float().cpu())
    return list(torch.cat(states).split([len(row.tokens) for row in rows]))
