"""Requests that share the engine never touch each other, and leave nothing behind."""

import asyncio
import random
from contextlib import closing

import pytest
import torch

from tests.driving import collect, eventually, finish, gated, generate, open_engine, random_steering
from tests.tiny import save_model
from trimtab.engine.edits import Edit
from trimtab.engine.generation import Options
from trimtab.engine.sampling import Sampling
from trimtab.engine.scheduler import Load
from trimtab.errors import ComputationFailed, ContextExceeded, EngineStopped, Overloaded
from trimtab.experts.responses import responses

POISON = Edit(torch.arange(96), torch.ones(96), torch.full([96], torch.nan))


def random_request(model, seed):
    rng = random.Random(seed)
    prompt = rng.choices(range(1, 300), k=rng.choice([1, 2, 5, 5, 17, 60, 270]))
    edit = rng.choice([None, *(random_steering(model, seed, k)[0] for k in (3, 20, 100))])
    sampling = Sampling(*(rng.choice(values) for values in ([1, 1.3], [0, 0.7, 1], [0, 3, 10], [0.8, 1])))
    return prompt, edit, Options(rng.randint(1, 30), seed, sampling, n=rng.choice([1, 1, 3]))


def tokens_by_choice(deltas):
    return [(delta.index, delta.token) for delta in sorted(deltas, key=lambda delta: delta.index)]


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
        batches.append(engine.load.running)
        return tokens_by_choice(deltas)

    async def crowd():
        return await asyncio.gather(*(client(request, index) for index, request in enumerate(requests)))

    assert asyncio.run(crowd()) == alone
    assert max(batches) > 1
    eventually(lambda: engine.load == Load(running=0, waiting=0, free_cache_tokens=1024))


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
        assert engine.load == Load(running=1, waiting=0, free_cache_tokens=1024 - 51)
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
        accepted.append(engine.generate([1], None, Options(2, 0), background=True))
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


def test_work_that_raises_fails_alone(engine):
    def broken(runner):
        yield 0
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        finish(engine, broken)
    assert len(generate(engine, [1], None, Options(3, 0))) == 3


def test_running_out_of_memory_fails_the_step_and_not_the_engine(engine):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    with engine.model.network.base_model.register_forward_hook(exhausted):
        with pytest.raises(ComputationFailed, match="memory"):
            generate(engine, [1], None, Options(3, 0))
        with pytest.raises(ComputationFailed, match="memory"):
            finish(engine, responses, sentences=[[1]])
    assert len(generate(engine, [1], None, Options(3, 0))) == 3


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
        engine.model.head.register_forward_hook(lambda *_: 1 / 0)
        assert [type(error) for error in asyncio.run(scenario(engine, gate))] == [EngineStopped] * 4
        with pytest.raises(EngineStopped, match="failed"):
            engine.check_alive()
