"""The texts that a fit sees beside a concept's own: ordinary ones, stand-ins for negatives, and hints."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field

import torch

from trimtab.detection.kinds.learned.fitting import Labels
from trimtab.detection.kinds.learned.gathering import BuiltIn
from trimtab.detection.kinds.learned.lexicon import Lexicon
from trimtab.detection.kinds.learned.readings import Readings, digest
from trimtab.detection.kinds.learned.stand_ins import lacks_negatives, stand_ins
from trimtab.detection.kinds.learned.traffic import Traffic
from trimtab.sentences.built_in import background_sentences, hints_of_abuse
from trimtab.sentences.labelled import Labelled

_MATCHED = 40  # the fewest decoys, and the fewest neighbours, that stand in for negatives
_FEWEST_ORDINARY = 100  # of a pile's texts, to do without the built-in ones
_ROUGH, _YOUNG = 5, 50  # positives
_ABUSE = ("insult", "hate", "offensive", "abusive", "racist")
_NAMES_ABUSE = 3.5  # the relevance of one of those to a description


@dataclass
class Supplement:
    """Readings, with the keys of those among them that have a special part."""

    parts: list[Readings] = field(default_factory=list)
    matched: Set[bytes] = frozenset()
    """The negatives that resemble the concept's texts."""
    hints: dict[bytes, bool] = field(default_factory=dict)
    """Model-written sentences, each with whether it is abusive, for a concept that is described as abuse."""

    def labels(self, own: Sequence[Labelled], has_pile: bool) -> Labels:
        """Of a concept's own sentences, and then of these."""
        keys, found = [key for part in self.parts for key in part.keys], sum(one[1] for one in own)
        before, after = [False] * len(own), [False] * len(keys)
        begun = has_pile or any(source == "description" for *_, source in own)
        return Labels(
            positive=torch.tensor([one[1] for one in own] + [self.hints.get(key, False) for key in keys]),
            correction=torch.tensor([source == "correction" for *_, source in own] + after),
            background=torch.tensor(before + [True] * len(keys)),
            matched=torch.tensor(before + [key in self.matched for key in keys]),
            hint=torch.tensor(before + [key in self.hints for key in keys]),
            hard_negatives=any(source == "starter" for *_, source in own),
            young=begun and found < _YOUNG,
            rough=begun and found < _ROUGH,
        )


@dataclass(frozen=True)
class Supplier:
    """Finds and reads them."""

    built_in: BuiltIn
    lexicon: Lexicon

    async def supplement(
        self, own: Sequence[Labelled], traffic: Traffic | None, classified: bool
    ) -> Supplement:
        """A concept that is `classified` builds on a classifier's label, and so needs no stand-ins."""
        ordinary = set(traffic.ordinary.keys if traffic else ())
        found, taken = (
            Supplement([traffic.ordinary] if traffic else []),
            {digest(one[0]) for one in own} | ordinary,
        )
        if not classified and await self._is_of_abuse(own):
            hints = {text: abusive for text, abusive in hints_of_abuse().items() if digest(text) not in taken}
            found.hints = {digest(text): abusive for text, abusive in hints.items()}
            found.parts += await self.built_in.read(hints)
            taken |= found.hints.keys()
        if len(ordinary) >= _FEWEST_ORDINARY:
            found.matched = set() if classified else ordinary
            return found
        texts, decoys, matched = background_sentences(), list[str](), list[str]()
        if not classified and lacks_negatives(own):
            subject = await self.lexicon.subject([text for text, positive, _ in own if positive], [])
            matched = texts
            if its := await stand_ins(subject, count := max(_MATCHED, 2 * len(subject.positives))):
                decoys, matched = its.decoys, its.decoys + its.neighbours[:count]
                texts = texts + its.neighbours
        found.parts += await self.built_in.read(text for text in texts if digest(text) not in taken)
        found.parts += await self.built_in.gatherer.gather(
            {digest(text): text for text in decoys if digest(text) not in taken}
        )
        found.matched = {digest(text) for text in matched} - taken
        return found

    async def _is_of_abuse(self, own: Sequence[Labelled]) -> bool:
        """Whether its description names abuse, and it has too few positives to do without hints."""
        described = [text for text, _, source in own if source == "description"]
        if not described or sum(positive for _, positive, _ in own) >= _YOUNG:
            return False
        return any(await (await self.lexicon.subject(described, [])).mentioned(_ABUSE, _NAMES_ABUSE))
