import asyncio
from functools import partial

import torch

from tests.driving import gated, random_steering
from trimtab.engine.inspector import Row


def test_tasks_share_a_pass_and_each_gets_its_own_logits_under_its_own_edit(engine, stock):
    steerings = [random_steering(engine.model, seed) for seed in range(engine.max_batch + 1)]
    texts = [list(range(1, 3 + seed)) for seed in range(len(steerings))]

    def hold(forward):
        yield 0
        return forward.hidden_states([Row([1])])

    def ask(row, forward):
        return forward.pooled_logits([row], [0, len(row.tokens) - 1])

    async def together(gate):
        held = asyncio.create_task(engine.run(hold))
        await asyncio.to_thread(gate.wait)
        tasks = [
            asyncio.create_task(engine.run(partial(ask, Row(text, edit))))
            for text, (edit, _) in zip(texts, steerings, strict=True)
        ]
        await asyncio.sleep(0)
        gate.allow()
        return (await asyncio.gather(held, *tasks))[1:]

    with gated(engine) as gate:
        found = asyncio.run(together(gate))
    assert gate.sizes[1:] == [sum(map(len, texts[:-1])), len(texts[-1])]  # a pass has room for so many edits
    for text, (_, settings), logits in zip(texts, steerings, found, strict=True):
        assert torch.allclose(
            logits.log_softmax(dim=1).cpu(), stock.logprobs(text, settings)[[0, -1]], atol=1e-3
        )


def test_a_cancelled_tasks_rows_are_left_out_of_the_shared_pass(engine):
    """A cancelled request's slots go to another at once, so its rows must never be written."""

    def hold(forward):
        yield 0
        return forward.hidden_states([Row([1])])

    def ask(tokens, forward):
        return forward.pooled_logits([Row(tokens)], [0])

    async def together(gate):
        first = asyncio.create_task(engine.run(hold))
        await asyncio.to_thread(gate.wait)
        # Each takes a turn to join the pool. In between, the second `hold` stops the engine again.
        second, kept, dropped = (
            asyncio.create_task(engine.run(task))
            for task in (hold, partial(ask, [1, 2]), partial(ask, [1, 2, 3, 4, 5]))
        )
        await asyncio.sleep(0)
        gate.allow(1)
        await asyncio.to_thread(gate.wait, 2)
        dropped.cancel()
        await asyncio.wait([dropped])
        gate.allow()
        await asyncio.gather(first, second, kept)

    with gated(engine) as gate:
        asyncio.run(together(gate))
    assert gate.sizes == [1, 1, 2]
