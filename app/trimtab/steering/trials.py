"""Sample text at several settings in one batch, and measure the effect and the cost of each."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from statistics import fmean
from typing import NamedTuple, TypeAlias

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Inspector
from trimtab.engine.tasks import JOBS
from trimtab.engine.writer import Options, Writer
from trimtab.steering.levels import Point
from trimtab.steering.samples import Asked, losses, perplexity, variety, write

Judge: TypeAlias = Callable[[Sequence[str]], Awaitable[list[bool]]]
"""A function that says for each of some texts whether it shows the concept."""


class Setting(NamedTuple):
    """An edit to try, and on how many samples."""

    edit: Edit | None
    samples: int


@dataclass(frozen=True)
class Outcome:
    """What was written at one setting, and all that can be measured of it without knowing the concept."""

    texts: list[str]
    perplexity: float
    distinct_trigrams: float
    mean_tokens: float

    async def point(self, judge: Judge, strength: float = 0, k: int | None = None) -> Point:
        rate = fmean(await judge(self.texts))
        return Point(strength, rate, self.perplexity, self.distinct_trigrams, self.mean_tokens, None, k)


async def try_out(
    inspector: Inspector,
    writer: Writer,
    prompts: Sequence[Sequence[int]],
    settings: Sequence[Setting],
    tokens: int,
) -> list[Outcome]:
    """Continue the prompts in turn at each setting. All settings get the same prompts and seeds."""
    room = max(writer.context // 2, 1)
    requests = [
        Asked(prompts[seed % len(prompts)][-room:], edit, Options(min(tokens, room), seed))
        for edit, samples in settings
        for seed in range(samples)
    ]
    written = await write(writer, requests)
    work = partial(
        losses, prompts=[prompt for prompt, *_ in requests], continuations=[one.tokens for one in written]
    )
    scored = zip(written, await inspector.run(work, caller=JOBS), strict=True)
    return [
        Outcome(
            texts=[one.text for one, _ in its],
            perplexity=perplexity([loss for _, lost in its for loss in lost]),
            distinct_trigrams=variety([one.tokens for one, _ in its]),
            mean_tokens=fmean(len(one.tokens) for one, _ in its),
        )
        for its in (list(islice(scored, samples)) for _, samples in settings)
    ]
