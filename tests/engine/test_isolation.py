"""Requests that share the engine never touch each other, and leave nothing behind."""

import asyncio
from contextlib import ExitStack, closing
from dataclasses import replace
from operator import attrgetter
from unittest.mock import Mock

import pytest
import torch

from tests.driving import (
    collect,
    eventually,
    finish,
    gated,
    generate,
    open_engine,
    random_request,
    random_steering,
    tokens_by_choice,
)
from tests.tiny import save_model
from trimtab.engine.edits import Edit
from trimtab.engine.sampling import Sampling
from trimtab.engine.tasks import JOBS
from trimtab.engine.writer import Load, Options
from trimtab.errors import ComputationFailed, ContextExceeded, EngineStopped, LimitExceeded, Overloaded
from trimtab.experts.ranking import rank

POISON = Edit(torch.arange(96), torch.ones(96), torch.full([96], torch.nan))


@pytest.mark.parametrize("seed", range(3))
def test_each_request_in_a_changing_batch_gets_the_tokens_that_it_gets_alone(engine, seed):
    requests = [random_request(engine.model, 100 * seed + index) for index in range(24)]
    alone = [tokens_by_choice(generate(engine, *request)) for request in requests]
    batches = []

    async def client(request, index):
        if index % 3 == 0:
            with pytest.raises(ComputationFailed):
                await collect(engine, [5] * 40, POISON, Options(9, 0))
        if index % 3 == 1:
            with closing(engine.generate([7, 8], requests[index - 1][1], Options(200, 0))) as abandoned:
                await abandoned.receive()
        deltas = await collect(engine, *request)
        batches.append(engine.status.load.running)
        return tokens_by_choice(deltas)

    async def crowd():
        return await asyncio.gather(*(client(request, index) for index, request in enumerate(requests)))

    assert asyncio.run(crowd()) == alone
    assert max(batches) > 1
    eventually(lambda: engine.status.load == Load(running=0, waiting=0, free_cache_tokens=1024))


def test_a_nan_left_in_the_cache_reaches_nobody(tiny_gpt2):
    requests = [([3] * length, None, Options(4, length)) for length in (4, 5, 6, 7)]

    async def together(engine):
        return await asyncio.gather(*(collect(engine, *request) for request in requests))

    with open_engine(tiny_gpt2, cache_tokens=64) as engine:
        clean = asyncio.run(together(engine))
        with pytest.raises(ComputationFailed):
            generate(engine, [5] * 63, POISON, Options(1, 0))
        assert asyncio.run(together(engine)) == clean


def test_a_cancelled_request_is_gone_at_the_next_step(engine):
    async def scenario(gate):
        stays, leaves = (engine.generate([1], None, Options(50, seed)) for seed in (0, 1))
        gate.allow(1)
        gate.wait(2)
        assert gate.sizes[1] == 2
        leaves.close()
        gate.allow(1)
        gate.wait(3)
        assert gate.sizes[2] == 1
        assert engine.status.load == Load(running=1, waiting=0, free_cache_tokens=1024 - 51)
        stays.close()

    with gated(engine) as gate:
        asyncio.run(scenario(gate))


def test_a_full_queue_refuses_users_but_not_the_servers_own_work(tiny_gpt2):
    async def scenario(engine, gate):
        accepted = [engine.generate([1], None, Options(2, 0))]
        gate.wait()
        accepted += [engine.generate([1], None, Options(2, 0)) for _ in range(2)]
        with pytest.raises(Overloaded):
            engine.generate([1], None, Options(2, 0))
        accepted.append(engine.generate([1], None, Options(2, 0), caller=JOBS))
        gate.allow()
        assert [len([delta async for delta in generation]) for generation in accepted] == [2] * 4

    with open_engine(tiny_gpt2, max_batch=1, max_queue=2) as engine, gated(engine) as gate:
        asyncio.run(scenario(engine, gate))


def test_an_exclusive_request_replays_to_the_last_bit_in_a_crowd(engine):
    request = [4, 5, 6], random_steering(engine.model, 0)[0], Options(15, 1, n=2, logprobs=5, exclusive=True)
    others = [random_request(engine.model, seed) for seed in range(6)]

    async def crowd():
        return await asyncio.gather(*(collect(engine, *one) for one in [*others[:3], request, *others[3:]]))

    assert asyncio.run(crowd())[3] == generate(engine, *request)


def test_a_request_larger_than_the_cache_is_refused_and_not_left_waiting(tiny_gpt2):
    with open_engine(tiny_gpt2, cache_tokens=20) as engine:
        assert len(generate(engine, [1] * 5, None, Options(15, 0, n=3))) == 45
        with pytest.raises(ContextExceeded, match="cache holds 20"):
            generate(engine, [1] * 5, None, Options(16, 0))


def test_the_end_token_finishes_a_choice_and_is_not_text(tmp_path):
    with open_engine(save_model(tmp_path, ends=True)) as engine:
        deltas = generate(engine, [1], None, Options(100, 0, Sampling(temperature=5, top_k=0), n=16))
    ends = [delta for delta in deltas if delta.token == 0]
    assert ends
    assert ends == [delta for delta in deltas if delta.finish_reason == "stop"]
    assert not any("endoftext" in delta.text for delta in ends)


def test_generation_flows_beside_endless_work_and_cancelling_that_ends_it(engine):
    state = []

    def endless(runner):
        try:
            while True:
                yield 0.5
        finally:
            state.append("dropped")

    async def scenario():
        work = asyncio.create_task(engine.run(endless, state.append))
        await asyncio.sleep(0)
        assert len(await collect(engine, [1], None, Options(10, 0))) == 10
        assert 0.5 in state
        work.cancel()

    asyncio.run(scenario())
    eventually(lambda: state[-1] == "dropped")


@pytest.mark.parametrize(("caller", "share"), [(JOBS, 4), ("user", 1)])
def test_the_servers_own_work_goes_in_smaller_slices_while_a_user_waits(engine, caller, share):
    def first_slice(runner):
        yield 0
        return len(next(runner.batches([1] * 10_000)))

    async def scenario():
        alone = await engine.run(first_slice, caller=caller)
        with closing(engine.generate([1], None, Options(300, 0))):
            return alone, await engine.run(first_slice, caller=caller)

    alone, beside = asyncio.run(scenario())
    assert alone == share * beside


def test_work_that_raises_fails_alone(engine):
    def broken(runner):
        yield 0
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        finish(engine, broken)
    assert len(generate(engine, [1], None, Options(3, 0))) == 3


def test_running_out_of_memory_fails_the_largest_request_and_its_neighbours_go_on(engine):
    requests = [([length] * length, None, Options(5, 0, n=2)) for length in (3, 60, 4)]
    alone = [generate(engine, *asked, replace(options, exclusive=True)) for *asked, options in requests]

    def exhausted(module, args, kwargs):
        if kwargs["input_ids"].shape[1] > 50:
            raise torch.OutOfMemoryError

    async def together(gate):
        tasks = [asyncio.create_task(collect(engine, *request)) for request in requests]
        await asyncio.sleep(0)
        gate.allow()
        return await asyncio.gather(*tasks, return_exceptions=True)

    network = engine._runner.weights.network.base_model
    with gated(engine) as gate, network.register_forward_pre_hook(exhausted, with_kwargs=True):
        first, failed, last = asyncio.run(together(gate))
        assert list(map(tokens_by_choice, (first, last))) == list(map(tokens_by_choice, alone[::2]))
        assert "out of memory" in str(failed)
        with pytest.raises(ComputationFailed, match="memory"):
            finish(engine, rank, positives=[[1] * 60], negatives=[[2]], keep=1)
    assert tokens_by_choice(generate(engine, *requests[1])) == tokens_by_choice(alone[1])


def test_a_prompt_is_read_once_for_all_choices_even_if_they_take_turns(engine):
    prompt = list(range(1, 281))
    with gated(engine) as gate:
        gate.allow()
        deltas = generate(engine, prompt, None, Options(1, 0, n=20))
    assert len(deltas) == 20
    assert sum(gate.sizes) == 256 + 3 * 23 + 20  # each of three turns reads the last page's part again


def test_an_answer_that_is_not_streamed_has_the_same_deltas(engine):
    options = Options(70, 0, n=2, stream=False)
    bursts = generate(engine, [1, 2], None, options)
    assert [delta.index for delta in bursts[:34]] == [0, 1] + [0] * 32
    streamed = generate(engine, [1, 2], None, replace(options, stream=True))
    assert sorted(bursts, key=attrgetter("index")) == sorted(streamed, key=attrgetter("index"))


def test_a_fatal_error_reaches_every_waiter_and_the_liveness_check(tiny_gpt2):
    def endless(runner):
        while True:
            yield 0

    async def scenario(engine, gate):
        waiters = [asyncio.create_task(collect(engine, [1], None, Options(5, 0))) for _ in range(3)]
        waiters.append(asyncio.create_task(engine.run(endless)))
        await asyncio.sleep(0)
        gate.allow()
        return await asyncio.gather(*waiters, return_exceptions=True)

    with open_engine(tiny_gpt2, max_batch=1) as engine, gated(engine) as gate:
        engine._runner.weights.head.register_forward_hook(lambda *_: 1 / 0)
        assert [type(error) for error in asyncio.run(scenario(engine, gate))] == [EngineStopped] * 4
        with pytest.raises(EngineStopped, match="failed"):
            engine.check_alive()


def test_a_full_queue_still_takes_another_callers_requests_and_tasks(tiny_gpt2):
    def endless(runner):
        while True:
            yield 0

    def three_slices(runner):
        yield from [0] * 3

    async def scenario(engine):
        slices = []
        hogs = [asyncio.create_task(engine.run(endless, slices.append, caller="hog")) for _ in range(20)]
        await asyncio.sleep(0)
        with pytest.raises(Overloaded):
            await engine.run(endless, caller="hog")
        await engine.run(three_slices, lambda _: slices.append("other"), caller="other")
        first = slices.index("other")
        assert slices[first : first + 5] == ["other", 0, "other", 0, "other"]
        for hog in hogs:
            hog.cancel()

        with gated(engine) as gate, ExitStack() as stack:
            for _ in range(21):
                stack.enter_context(closing(engine.generate([1], None, Options(300, 0, n=1), caller="hog")))
                gate.wait()
            with pytest.raises(Overloaded):
                engine.check_room("hog")
            engine.check_room("other")

    with open_engine(tiny_gpt2, max_batch=1, max_queue=20) as engine:
        asyncio.run(scenario(engine))


def test_an_exclusive_request_may_hold_half_of_the_cache(tiny_gpt2):
    with open_engine(tiny_gpt2, cache_tokens=40) as engine:
        assert len(generate(engine, [1] * 5, None, Options(15, 0, exclusive=True))) == 15
        with pytest.raises(LimitExceeded, match="half of the cache"):
            generate(engine, [1] * 5, None, Options(16, 0, exclusive=True))


def test_a_device_that_a_task_finds_broken_fails_the_engine_and_not_the_task(tiny_gpt2, monkeypatch):
    def breaking(runner):
        yield 0
        monkeypatch.setattr(torch.Tensor, "item", Mock(side_effect=RuntimeError("illegal memory access")))
        torch.ones(1).item()

    with open_engine(tiny_gpt2) as engine:
        with pytest.raises(EngineStopped):
            finish(engine, breaking)
        with pytest.raises(EngineStopped, match="failed"):
            engine.check_alive()
