"""Give the reasons for `/detect`'s scores: each concept's own sentences that are nearest to a text."""

import asyncio
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from trimtab.concepts.detector import DetectorLearner
from trimtab.detection.neighbours import Example, Neighbours
from trimtab.detection.readings import Readings, digest
from trimtab.errors import DatabaseUnavailable, VersionGone, check_limit
from trimtab.store.catalogue import Catalogue
from trimtab.store.detectors import DetectorStore, encode
from trimtab.store.records import Version
from trimtab.store.results import write_readings

_REMEMBERED = 200_000  # sentences, of the versions that were last asked for
_MOST_EXAMPLES = 20_000  # in an answer


@dataclass(frozen=True)
class Examples:
    """Finds examples among the sentences that a detector learned from. Use it on one event loop."""

    learners: Mapping[str, DetectorLearner]
    default_reader: str
    """The fingerprint of the reader for versions that have none of their own."""
    catalogue: Catalogue
    store: DetectorStore
    _known: OrderedDict[int, Neighbours] = field(default_factory=OrderedDict)

    def check_count(self, count: int) -> None:
        check_limit("texts * concepts * examples", count, _MOST_EXAMPLES)

    async def nearest(
        self, texts: Sequence[str], versions: Sequence[Version], count: int, caller: str
    ) -> list[list[list[Example]]]:
        """For each version, the examples for each text. A blank text has none."""
        read, found = dict[str, list[Readings]](), []
        for version in versions:
            learner = self.learners[fingerprint := version.reader_fingerprint or self.default_reader]
            keys = list(map(digest, texts))
            if fingerprint not in read:
                filled = {key: text for key, text in zip(keys, texts, strict=True) if text.strip()}
                read[fingerprint] = await learner.reader.gather(filled, caller=caller)
            neighbours, by_key = (
                await self._neighbours(version, learner, caller),
                dict[bytes, list[Example]](),
            )
            for part in read[fingerprint]:
                by_key |= await asyncio.to_thread(neighbours.nearest, part, count)
            found.append([by_key.get(key, []) for key in keys])
        return found

    async def _neighbours(self, version: Version, learner: DetectorLearner, caller: str) -> Neighbours:
        if not (neighbours := self._known.pop(version.id, None)):
            neighbours = await self._gather(version, learner, caller)
        self._known[version.id] = neighbours
        while len(self._known) > 1 and sum(len(one.sentences) for one in self._known.values()) > _REMEMBERED:
            self._known.popitem(last=False)
        return neighbours

    async def _gather(self, version: Version, learner: DetectorLearner, caller: str) -> Neighbours:
        """Sentences without a stored reading, such as an imported version's, are read now and stored."""

        def own_sentences() -> dict[bytes, tuple[str, bool]]:
            if not (every := self.catalogue.labelled(version.id)):
                raise VersionGone
            return {digest(every[at][0]): every[at][:2] for at in learner.chosen(every)}

        def keep(readings: Readings) -> None:
            if version.reader_fingerprint:
                blob = encode(readings)
                with suppress(DatabaseUnavailable), self.store.database.write() as connection:
                    write_readings(connection, version.id, blob)

        sentences = await asyncio.to_thread(own_sentences)
        texts = {key: text for key, (text, _) in sentences.items()}
        parts = await learner.reader.gather(texts, self.store.readings(version), keep, caller=caller)
        return await asyncio.to_thread(Neighbours.of, sentences, parts)
