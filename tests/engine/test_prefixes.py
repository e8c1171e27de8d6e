"""A prompt's start is computed once, and shared only under the same edit and key."""

import asyncio
from dataclasses import replace

import pytest
import torch

from tests.driving import gated, open_engine, random_steering
from trimtab.engine.edits import Gate
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Options

PROMPT = list(range(1, 41))


@pytest.fixture
def engine(folder):
    with open_engine(folder) as engine:
        yield engine


def ask(engine, prompt, edit, caller="ours", **options):
    """How many tokens its first pass ran, and its deltas."""

    async def written():
        generation = engine.generate(prompt, edit, Options(10, 0, logprobs=0, **options), caller=caller)
        return [delta async for delta in generation]

    with gated(engine) as gate:
        gate.allow()
        deltas = asyncio.run(written())
    return gate.sizes[0], deltas


def gated_edit(model, floor=0.0, block=0):
    push, probe = torch.randn(2, model.stream.width, generator=torch.manual_seed(0))
    gate = Gate(model.stream.outputs[block], push, probe, torch.tensor(floor))
    return replace(random_steering(model, 0)[0], gates=(gate,))


@pytest.mark.parametrize("n", [1, 2])
def test_a_second_turn_reads_only_what_is_new_and_equals_stock_transformers(engine, stock, n):
    edit, settings = random_steering(engine.model, 0)
    _, first = ask(engine, PROMPT, edit, sampling=Sampling(logit_bias=((0, -100),)))  # the gate ignores 0
    prompt = [*PROMPT, *(delta.token for delta in first), 7, 8]
    read, deltas = ask(engine, prompt, random_steering(engine.model, 0)[0], n=n)
    assert read == len(prompt) - 32
    its = [delta for delta in deltas if delta.index == n - 1]
    logprobs = stock.logprobs(prompt + [delta.token for delta in its], settings)[len(prompt) - 1 :]
    expected = [row[delta.token].item() for row, delta in zip(logprobs, its, strict=False)]
    assert [delta.logprobs.drawn for delta in its] == pytest.approx(expected, abs=1e-3)


def test_nothing_is_shared_across_edits_keys_or_tokens_or_with_an_exclusive_request(engine):
    edit = gated_edit(engine.model)
    ask(engine, PROMPT, edit)
    others = [
        None,
        gated_edit(engine.model, floor=0.1),
        gated_edit(engine.model, block=1),
        replace(edit, gates=()),
    ]
    others += [replace(edit, **{name: getattr(edit, name) + 1}) for name in ("units", "scale", "shift")]
    assert [ask(engine, PROMPT, other)[0] for other in others] == [40] * 7
    assert ask(engine, PROMPT, edit, caller="theirs")[0] == 40
    assert ask(engine, PROMPT, edit, exclusive=True)[0] == 40
    assert ask(engine, [9, *PROMPT[1:]], edit)[0] == 40
    assert ask(engine, [*PROMPT[:31], 9, *PROMPT[32:]], edit)[0] == 40
    assert ask(engine, [*PROMPT[:32], 9, *PROMPT[33:]], edit)[0] == 8
    assert ask(engine, PROMPT, gated_edit(engine.model))[0] == 8
