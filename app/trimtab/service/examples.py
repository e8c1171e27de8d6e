"""Give the reasons for `/detect`'s scores: each concept's own sentences that are nearest to a text."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from cachetools import LRUCache

from trimtab.detection.kinds.learned.examples import Example, ExampleIndex
from trimtab.detection.kinds.learned.kind import Learned
from trimtab.detection.kinds.learned.readings import Readings, digest
from trimtab.errors import DatabaseUnavailable, VersionGone, check_limit
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Version
from trimtab.store.results import write_readings
from trimtab.store.tensor_store import TensorStore
from trimtab.store.tensors import encode

_REMEMBERED = 200_000  # sentences, of the versions that were last asked for
_MOST_EXAMPLES = 20_000  # in an answer


@dataclass(frozen=True)
class Examples:
    """Finds examples among the sentences that a detector learned from. Use it on one event loop."""

    learned: Learned
    catalogue: Catalogue
    store: TensorStore
    _known: LRUCache[int, ExampleIndex] = field(
        default_factory=lambda: LRUCache(_REMEMBERED, lambda index: min(len(index.sentences), _REMEMBERED))
    )

    def check_count(self, count: int) -> None:
        check_limit("texts * concepts * examples", count, _MOST_EXAMPLES)

    async def nearest(
        self, texts: Sequence[str], versions: Sequence[Version], count: int, caller: str
    ) -> list[list[list[Example]]]:
        """For each version, the examples for each text. A blank text has none."""
        keys, found = list(map(digest, texts)), []
        filled = {key: text for key, text in zip(keys, texts, strict=True) if text.strip()}
        read = await self.learned.gatherer.gather(filled, caller=caller)
        for version in versions:
            by_key = dict[bytes, list[Example]]()
            with suppress(VersionGone):  # since it scored the texts, which then have no examples
                if version.taught:
                    index = self._known.get(version.id) or await self._gather(version, caller)
                    self._known[version.id] = index
                    for part in read:
                        by_key |= await asyncio.to_thread(index.nearest, part, count)
            found.append([by_key.get(key, []) for key in keys])
        return found

    async def _gather(self, version: Version, caller: str) -> ExampleIndex:
        """Sentences without a stored reading, such as an imported version's, are read now and stored."""

        def own_sentences() -> dict[bytes, tuple[str, bool]]:
            every = self.catalogue.labelled(version.id)
            return {digest(every[at][0]): every[at][:2] for at in self.learned.chosen(every)}

        def keep(readings: Readings) -> None:
            blob = encode(vars(readings))
            with suppress(DatabaseUnavailable), self.store.database.write() as connection:
                write_readings(connection, version.id, blob)

        sentences = await asyncio.to_thread(own_sentences)
        texts = {key: text for key, (text, _) in sentences.items()}
        stored = Readings.among(self.store.readings(version))
        parts = await self.learned.gatherer.gather(texts, stored, keep, caller=caller)
        return await asyncio.to_thread(ExampleIndex.of, sentences, parts)
