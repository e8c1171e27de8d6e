"""Rewinding and halting, under controllers that follow a script."""

import asyncio

import pytest
import torch

from tests.driving import collect, eventually, gated, generate, random_steering, tokens_by_choice
from trimtab.engine.sampling import Sampling
from trimtab.engine.serving.choice import Choice
from trimtab.engine.writer import Accept, Halt, Options, Rewind
from trimtab.errors import ComputationFailed

PROMPT = [5, 6, 7]


class Script:
    """At each review whose number is in `rulings`, gives or raises that; otherwise settles nothing."""

    def __init__(self, rulings=()):
        self.rulings, self.reviews = dict(rulings), 0

    def review(self, pieces, finished):
        self.reviews += 1
        return self.judge

    def judge(self):
        ruling = self.rulings.get(self.reviews, Accept(0))
        if isinstance(ruling, Exception):
            raise ruling
        return ruling


def tokens(deltas):
    return [delta.token for delta in deltas]


def test_after_a_rewind_the_model_is_as_if_the_dropped_tokens_had_never_been(engine, stock):
    edit, settings = random_steering(engine.model, 1)
    options = Options(12, 3, logprobs=0)
    plain = tokens(generate(engine, PROMPT, edit, options))
    deltas = generate(engine, PROMPT, edit, options, [Script({7: Rewind(3, 5), 16: Rewind(8, 11)})])
    assert (len(deltas), tokens(deltas)[:3]) == (12, plain[:3])
    assert tokens(deltas)[3:6] != plain[3:6]
    assert [delta.finish_reason for delta in deltas] == [None] * 11 + ["length"]
    logprobs = stock.logprobs(PROMPT + tokens(deltas), settings)
    expected = [logprobs[2 + at, delta.token].item() for at, delta in enumerate(deltas)]
    assert [delta.logprobs.drawn for delta in deltas] == pytest.approx(expected, abs=1e-3)
    assert "".join(delta.text for delta in deltas) == engine.model.tokenizer.decode(tokens(deltas))


def test_a_greedy_choice_takes_the_next_best_token_in_place_of_a_refused_one(engine, stock):
    options = Options(5, 0, Sampling(temperature=0))
    plain = tokens(generate(engine, PROMPT, None, options))
    again = tokens(generate(engine, PROMPT, None, options, [Script({4: Rewind(0, 2), 7: Rewind(1, 2)})]))
    assert again[:3] == [*plain[:2], stock.logprobs(PROMPT + plain[:2])[-1].topk(3).indices[2].item()]


def test_a_halt_sends_the_kept_tokens_and_frees_its_slots(engine):
    plain = tokens(generate(engine, PROMPT, None, Options(9, 0)))
    deltas = generate(engine, PROMPT, None, Options(9, 0), [Script({3: Accept(2), 6: Halt(4)})])
    assert tokens(deltas) == [*plain[:4], None]
    assert deltas[-1].finish_reason == "content_filter"
    eventually(lambda: engine.status.load.free_cache_tokens == 1024)


@pytest.mark.parametrize(
    "fault",
    [
        ValueError("broken"),
        Rewind(2, 9),
        Rewind(3, 1),
        Accept(9),
        Halt(-1),
        Accept("1"),
        None,
    ],
    ids=str,
)
def test_a_controller_that_fails_withholds_its_text_and_spares_its_neighbour(engine, fault):
    script = Script({4: fault})

    async def both():
        failing = engine.generate(PROMPT, None, Options(9, 0), [script])
        neighbour = await collect(engine, PROMPT, None, Options(9, 0))
        with pytest.raises(ComputationFailed, match="could not be checked"):
            await failing.receive()
        return neighbour

    assert len(asyncio.run(both())) == 9


def test_a_review_that_runs_out_of_memory_fails_its_own_request(engine):
    async def both():
        scripts = Script(), Script({3: torch.OutOfMemoryError()})
        requests = (collect(engine, PROMPT, None, Options(9, 0), [script]) for script in scripts)
        return await asyncio.gather(*requests, return_exceptions=True)

    neighbour, failed = asyncio.run(both())
    assert len(neighbour) == 9
    assert "out of memory" in str(failed)


def test_a_preempted_choice_goes_on_as_if_it_had_not_been(engine, monkeypatch):
    edit, options = random_steering(engine.model, 3)[0], Options(12, 0, n=8, logprobs=0)  # the whole batch

    def scripts():
        return [Script({4: Rewind(1, 2)}) for _ in range(8)]

    async def interrupted(gate):
        whole = asyncio.create_task(collect(engine, PROMPT, edit, options, theirs))
        await asyncio.sleep(0)
        gate.allow(8)
        gate.wait(9)
        small = engine.generate([1], None, Options(2, 0), caller="another")
        gate.allow()
        assert len([delta async for delta in small]) == 2
        return await whole

    ours, theirs = scripts(), scripts()
    alone = generate(engine, PROMPT, edit, options, ours)
    preempted, forget = [], Choice.forget_cache
    monkeypatch.setattr(Choice, "forget_cache", lambda choice: preempted.append(choice) or forget(choice))
    with gated(engine) as gate:
        beside = asyncio.run(interrupted(gate))
    assert len(preempted) == 1
    assert tokens_by_choice(beside) == tokens_by_choice(alone)
