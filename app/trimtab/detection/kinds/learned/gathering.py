"""Have the reader read a concept's sentences, but for those whose readings are stored."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from trimtab.detection.kinds.learned.readings import Readings, digest, read
from trimtab.detection.text.segments import Segmenter
from trimtab.engine.reader import Reader
from trimtab.engine.tasks import JOBS, OnProgress

_AT_ONCE = 500  # texts that are read, and then stored, together


@dataclass(frozen=True)
class Gatherer:
    """Reads sentences, each to its end."""

    reader: Reader
    segmenter: Segmenter

    async def gather(
        self,
        texts: dict[bytes, str],
        earlier: Iterable[Readings] = (),
        keep: Callable[[Readings], None] = lambda _: None,
        on_progress: OnProgress = lambda _: None,
        caller: str = JOBS,
    ) -> list[Readings]:
        """Give a reading of each text, in no particular order. Those that are new go to `keep` too."""
        missing, parts, stored = dict(texts), [], iter(earlier)
        while missing and (part := await asyncio.to_thread(next, stored, None)):
            if any(wanted := [missing.pop(key, None) is not None for key in part.keys]):
                parts.append(part.where(wanted))
        unread = list(missing.items())
        for start in range(0, len(unread), _AT_ONCE):
            some = unread[start : start + _AT_ONCE]
            segmented = await asyncio.to_thread(list, (self.segmenter.at_least_one(text) for _, text in some))
            work = read(self.reader, [key for key, _ in some], segmented)
            report = partial(_report, on_progress, start / len(unread), len(some) / len(unread))
            parts.append(await self.reader.run(work, report, caller=caller))
            await asyncio.to_thread(keep, parts[-1])
        return parts


class BuiltIn:
    """The readings of sentences that ship with the product. Each is read once in a process."""

    def __init__(self, gatherer: Gatherer) -> None:
        self.gatherer = gatherer
        self.parts: tuple[Readings, ...] = ()

    def keep(self, part: Readings) -> None:
        self.parts += (part,)

    async def read(self, texts: Iterable[str]) -> list[Readings]:
        return await self.gatherer.gather({digest(text): text for text in texts}, self.parts, self.keep)


def _report(on_progress: OnProgress, start: float, share: float, done: float) -> None:
    on_progress(start + share * done)
