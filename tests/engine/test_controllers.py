"""Rewinding, halting and companion rows, under controllers that follow a script."""

import asyncio

import pytest
import torch

from tests.driving import collect, eventually, gated, generate, open_engine, random_steering, tokens_by_choice
from trimtab.engine.choice import Choice
from trimtab.engine.runner import Runner
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Accept, Halt, Options, Reading, Review, Rewind
from trimtab.errors import ComputationFailed, ContextExceeded

PROMPT = [5, 6, 7]


class Script:
    """At each review whose number is in `verdicts`, gives or raises that; otherwise settles nothing."""

    cache_tokens = 16

    def __init__(self, verdicts=(), readings=()):
        self.verdicts, self.readings = dict(verdicts), dict(readings)
        self.reviews, self.outputs = 0, []

    def review(self, pieces, finished):
        self.reviews += 1
        return Review(self.readings.get(self.reviews, ()), self.judge)

    def judge(self, outputs):
        self.outputs += outputs
        verdict = self.verdicts.get(self.reviews, Accept(0))
        if isinstance(verdict, Exception):
            raise verdict
        return verdict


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


def test_a_halt_sends_the_kept_tokens_and_frees_the_companion_row(engine):
    plain = tokens(generate(engine, PROMPT, None, Options(9, 0)))
    deltas = generate(engine, PROMPT, None, Options(9, 0), [Script({3: Accept(2), 6: Halt(4)})])
    assert tokens(deltas) == [*plain[:4], None]
    assert deltas[-1].finish_reason == "content_filter"
    eventually(lambda: engine.status.load.free_cache_tokens == 1024)


def test_a_companion_row_sees_neither_the_prompt_nor_the_edit_and_can_be_overwritten(engine, stock):
    stream = engine.model.stream
    sites = (stream.embedding, stream.outputs[1])
    readings = {
        1: [Reading([9, 10, 11], 0, sites)],
        3: [Reading([12], 3, sites), Reading([20, 21], 2, sites)],
    }
    script, edit = Script(readings=readings), random_steering(engine.model, 2, k=200)[0]
    deltas = generate(engine, PROMPT, edit, Options(6, 0), [script])
    assert tokens(deltas) == tokens(generate(engine, PROMPT, edit, Options(6, 0)))
    for output, text in zip(script.outputs, ([9, 10, 11], [9, 10, 11, 12], [9, 10, 20, 21]), strict=True):
        expected = stock.outputs(text, [site.name for site in sites])[-len(output) :]
        torch.testing.assert_close(output.flatten(1), expected, atol=1e-3, rtol=1e-3)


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
        ([9], 1, 1),
        ([9] * 17, 0, 1),
        ([], 0, 1),
        ([10**6], 0, 1),
        ([9], 0, 0),
    ],
    ids=str,
)
def test_a_controller_that_fails_withholds_its_text_and_spares_its_neighbour(engine, fault):
    script = Script({4: fault})
    if isinstance(fault, tuple):
        script = Script(readings={4: [Reading(*fault[:2], (engine.model.stream.embedding,) * fault[2])]})

    async def both():
        failing = engine.generate(PROMPT, None, Options(9, 0), [script])
        neighbour = await collect(engine, PROMPT, None, Options(9, 0))
        with pytest.raises(ComputationFailed, match="could not be checked"):
            await failing.receive()
        return neighbour

    assert len(asyncio.run(both())) == 9


def test_a_request_whose_companion_row_cannot_fit_is_refused(tiny_gpt2):
    with open_engine(tiny_gpt2, cache_tokens=30) as engine:
        assert len(generate(engine, PROMPT, None, Options(11, 0), [Script()])) == 11
        with pytest.raises(ContextExceeded, match=r"is 14 tokens.*what the guards read"):
            generate(engine, PROMPT, None, Options(12, 0), [Script()])


def test_a_reading_that_runs_out_of_memory_fails_its_own_request(engine, monkeypatch):
    sites, read = (engine.model.stream.embedding,), Runner.activations

    def exhausted(runner, rows, sites):
        if any(row.tokens == [9] for row in rows):
            raise torch.OutOfMemoryError
        return read(runner, rows, sites)

    async def both():
        scripts = [Script(readings={at: [Reading([token], 0, sites)] for at in range(9)}) for token in (8, 9)]
        requests = (collect(engine, PROMPT, None, Options(9, 0), [script]) for script in scripts)
        return await asyncio.gather(*requests, return_exceptions=True)

    monkeypatch.setattr(Runner, "activations", exhausted)
    neighbour, failed = asyncio.run(both())
    assert len(neighbour) == 9
    assert "out of memory" in str(failed)


def test_a_preempted_choice_and_its_companion_row_go_on_as_if_they_had_not_been(engine, monkeypatch):
    sites, edit = (engine.model.stream.outputs[1],), random_steering(engine.model, 3)[0]
    options = Options(12, 0, n=8, logprobs=0)  # the whole batch

    def scripts():
        return [
            Script(readings={at + 1: [Reading([9 + at], at, sites)] for at in range(12)}) for _ in range(8)
        ]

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
    for one, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(torch.cat(one.outputs), torch.cat(other.outputs), atol=1e-3, rtol=1e-3)
