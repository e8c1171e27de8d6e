"""Have a pile read, once, and gather the texts that a round on it scores."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice

import torch
from cachetools import LRUCache

from trimtab.detection.kinds.learned.gathering import Gatherer
from trimtab.detection.kinds.learned.readings import Readings, digest
from trimtab.engine.tasks import OnProgress
from trimtab.jobs.worker import Job
from trimtab.piles.index import Index, sketch
from trimtab.piles.round import Round, answers_in
from trimtab.sentences.labelled import Labelled
from trimtab.store.piles import Counted, PartKey, Pile, PileStore, part_keys
from trimtab.store.tensors import encode

_AT_ONCE = 62  # parts that are read, and then stored, together
_REMEMBERED = 250_000  # texts, of the piles that were last worked on
_LEAST_ROOM = 60_000  # that any pile takes of that, for the readings of its sample
_GUIDES = 64  # the most positives from outside a pile that its shortlist goes by


@dataclass
class _Open:
    """A pile that a process has in memory, with the texts and readings of its last round."""

    index: Index
    parts: list[PartKey]
    """The part that each text is in."""
    readings: Readings | None = None
    texts: dict[bytes, str] = field(default_factory=dict)


class Rounds:
    """Makes the rounds for the jobs of one process. Any of their threads may call it."""

    def __init__(self, store: PileStore, gatherer: Gatherer) -> None:
        self.store, self._gatherer = store, gatherer
        self._open = LRUCache[tuple[str, ...], _Open](
            _REMEMBERED, lambda one: min(max(len(one.parts), _LEAST_ROOM), _REMEMBERED)
        )
        self._lock = threading.Lock()

    async def round(
        self, job: Job, pile: Pile, sentences: Sequence[Labelled], on_progress: OnProgress
    ) -> Round:
        name = tuple(sorted(pile.sizes))
        with self._lock:
            opened = self._open.get(name)
        if not (opened and self.store.is_read(pile)):  # it may have been deleted, and uploaded again
            opened = await self._opened(job, pile, on_progress)
        index = opened.index
        answers = {index.places[key]: positive for key, positive in answers_in(index, sentences).items()}
        wanted = {*index.sample, *answers}
        if len(index.sample) < len(opened.parts):
            guides = await self._guides(index, sentences, answers)
            wanted.update(await asyncio.to_thread(index.shortlist, guides, answers))
        opened = await self._with_texts(job, opened, wanted)
        with self._lock:
            self._open[name] = opened
        assert opened.readings
        return Round(index, opened.readings, opened.texts, sentences)

    async def _opened(self, job: Job, pile: Pile, on_progress: OnProgress) -> _Open:
        keys, parts = part_keys(pile), list[PartKey]()
        index = Index.blank(pile.size, self._gatherer.reader.info.width)
        for start in range(0, len(keys), _AT_ONCE):
            on_progress(start / len(keys))
            for key, counted, readings in await self._parts(job, keys[start : start + _AT_ONCE]):
                index.add(readings, [copies for _, copies in counted])
                parts += [key] * len(counted)
        return _Open(index, parts)

    async def _with_texts(self, job: Job, opened: _Open, wanted: set[int]) -> _Open:
        places, found, texts = opened.index.places, list[Readings](), dict[bytes, str]()
        if opened.readings:
            found.append(opened.readings.where([places[key] in wanted for key in opened.readings.keys]))
            texts = {key: opened.texts[key] for key in found[0].keys}
        missing = wanted - {places[key] for key in texts}
        keys = sorted({opened.parts[at] for at in missing})
        for _, counted, readings in await self._parts(job, keys):
            chosen = [places[key] in missing for key in readings.keys]
            found.append(readings if all(chosen) else readings.where(chosen))
            texts.update(zip(found[-1].keys, compress((text for text, _ in counted), chosen), strict=True))
        return _Open(opened.index, opened.parts, Readings.join(found) if keys else found[0], texts)

    async def _parts(self, job: Job, keys: Sequence[PartKey]) -> list[tuple[PartKey, Counted, Readings]]:
        """Fetch some parts. Those that have no sound readings are read now, and stored."""
        texts, stored = await asyncio.to_thread(
            lambda: (dict(self.store.texts(keys)), dict(zip(keys, self.store.readings(keys), strict=True)))
        )
        found = {key: readings for key, readings in stored.items() if readings}
        if unread := [key for key in keys if key not in found]:
            wanted = {digest(text): text for key in unread for text, _ in texts[key]}
            read = Readings.join(await self._gatherer.gather(wanted))
            found.update(zip(unread, _split(read, [len(texts[key]) for key in unread]), strict=True))

            def store() -> None:
                blobs = {key: encode(vars(found[key])) for key in unread}
                with job.store.saving(job.claim) as connection:
                    self.store.write_readings(connection, blobs)

            await asyncio.to_thread(store)
        return [(key, texts[key], found[key]) for key in keys]

    async def _guides(
        self, index: Index, sentences: Sequence[Labelled], answers: dict[int, bool]
    ) -> torch.Tensor:
        """The sketches of the positives. Those from elsewhere serve until the pile has shown enough."""
        found = index.sketches[[at for at, positive in answers.items() if positive]].float()
        given = ((digest(text), text) for text, positive, _ in sentences if positive)
        outside = dict(
            islice((one for one in given if one[0] not in index.places), max(_GUIDES - len(found), 0))
        )
        return torch.cat([found, *map(sketch, await self._gatherer.gather(outside))])


def _split(readings: Readings, sizes: Sequence[int]) -> Iterator[Readings]:
    owners = torch.repeat_interleave(torch.tensor(sizes))
    return (readings.where((owners == at).tolist()) for at in range(len(sizes)))
