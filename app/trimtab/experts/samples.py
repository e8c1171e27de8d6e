"""Text that a job has the model write."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from trimtab.engine.edits import Edit
from trimtab.engine.engine import Engine
from trimtab.engine.generation import JOBS, Options


@dataclass(frozen=True)
class Written:
    tokens: list[int]
    text: str


async def write(
    engine: Engine,
    requests: Iterable[tuple[Sequence[int], Edit | None, Options]],
    on_each: Callable[[], None] = lambda: None,
) -> list[Written]:
    """One choice for each prompt, edit and options."""
    places = asyncio.Semaphore(max(engine.max_batch // 2, 1))  # half stays free for users

    async def one(prompt: Sequence[int], edit: Edit | None, options: Options) -> Written:
        async with places:
            generation = engine.generate(prompt, edit, replace(options, stream=False), caller=JOBS)
            with closing(generation):
                deltas = [delta async for delta in generation]
        on_each()
        return Written([d.token for d in deltas if d.token is not None], "".join(d.text for d in deltas))

    return await asyncio.gather(*(one(*request) for request in requests))
