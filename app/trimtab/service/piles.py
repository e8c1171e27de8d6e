"""Make a version's pile from what an upload names, give its questions, and delete it."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

from trimtab.datasets.dataset import tidy
from trimtab.errors import InvalidRequest, NoPile, check_limit
from trimtab.piles.questions import Questions
from trimtab.references import Reference
from trimtab.service.concepts import Concepts
from trimtab.service.library import again_if_deleted, check_ready, find
from trimtab.service.scans import Scans
from trimtab.store.catalogue import Catalogue
from trimtab.store.decisions import DecisionFilter, DecisionStore
from trimtab.store.paging import Paging
from trimtab.store.piles import Lot, Pile, PileStore, part_keys
from trimtab.store.records import Version


@dataclass(frozen=True)
class FromScan:
    scan: str


@dataclass(frozen=True)
class FromDecisions:
    policy: str


Unlabelled: TypeAlias = Sequence[str] | FromScan | FromDecisions


@dataclass(frozen=True)
class Piles:
    """The operations behind `unlabelled`, and `/concepts/{name}/questions`."""

    store: PileStore
    catalogue: Catalogue
    concepts: Concepts
    scans: Scans
    decisions: DecisionStore
    max_texts: int

    def pile(self, base: Version | None, more: Unlabelled | None) -> Pile:
        """A base's pile, with those of some texts that it lacks."""
        pile = self.store.pile(base.id) if base else Pile({})
        if more is None:
            return pile
        if not (texts := [tidied for text in self._texts(more) if (tidied := tidy(text))]):
            raise InvalidRequest("unlabelled has no text.", field="unlabelled")
        present = {text for _, counted in self.store.texts(part_keys(pile)) for text, _ in counted}
        check_limit("Texts in the pile", len(present.union(texts)), self.max_texts)
        new = [text for text in texts if text not in present]
        return Pile(pile.stored, Lot.of(new)) if new else pile

    async def questions(self, reference: Reference, wait: float) -> Questions:
        """If the newest answers are not learned in time, the questions before them serve, less those."""
        version = await asyncio.to_thread(self._asking, reference)
        await self.concepts.until_detector(version, wait)
        return await asyncio.to_thread(self._questions, reference)

    def delete(self, reference: Reference) -> None:
        if reference.number is not None:
            raise InvalidRequest("A concept's versions share their pile. Leave the version out.")
        if not self.store.delete(find(self.catalogue, reference).name):
            raise NoPile(reference.name)

    def _texts(self, source: Unlabelled) -> Iterator[str]:
        match source:
            case FromScan(scan_id):
                scan = self.scans.ready(scan_id)
                check_limit("Texts in the pile", scan.layout.rows, self.max_texts)
                return (row.text for rows in self.scans.store.scored(scan, Paging()) for row, _ in rows)
            case FromDecisions(policy):
                self.scans.policies.get(policy)
                parts = self.decisions.in_parts(DecisionFilter(policy=policy), Paging())
                return islice((one.text for part in parts for one in part), self.max_texts)
        check_limit("Texts in the pile", len(source), self.max_texts)
        return iter(source)

    def _asking(self, reference: Reference) -> Version:
        """A bare name means the version that the next answers would build on."""
        latest = self.catalogue.latest(reference.name) if reference.number is None else None
        if not (version := latest or find(self.catalogue, reference)).unlabelled:
            raise NoPile(str(reference))
        return version

    @again_if_deleted
    def _questions(self, reference: Reference) -> Questions:
        version = self._asking(reference)
        if not (found := self.store.questions(version)):
            check_ready(version, "detector")
            raise NoPile(str(reference))
        return found.without({text for text, *_ in self.catalogue.labelled(version.id)})
