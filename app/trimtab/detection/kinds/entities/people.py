"""Find people's names, with a token classifier that the operator allows."""

import asyncio
from collections.abc import Iterable, Sequence

import regex

from trimtab.detection.findings import Match
from trimtab.detection.kinds.protocol import Tools
from trimtab.detection.text.sentences import sentences
from trimtab.engine.tasks import in_passes
from trimtab.errors import InvalidRequest

_LABELS = {"PER", "PERSON"}
_CHARACTERS_A_TOKEN = 4
_AMID_NAME = regex.compile(r"(?r)\b(?:\p{Lu}[\pL'-]*|\p{Lu}\p{Ll}?\.|van|von|de[rl]?|al|bin)[^\S\n]\Z")


class People:
    """The `Matcher` of names. It reads a sentence at a time, on the reader's thread."""

    def __init__(self, tools: Tools) -> None:
        self._reader = tools.reader
        if not (able := [one for one in tools.classifiers.taggers() if _LABELS & one.labels]):
            raise InvalidRequest(
                "entities: person needs a token classifier with the label PER. The operator can add one, "
                "such as dslim/bert-base-NER, to TRIMTAB_CLASSIFIERS.",
                field="entities",
            )
        self._tagger = able[0]

    def find(self, texts: Sequence[str]) -> Iterable[Iterable[Match]]:
        cut = [[(start, text[start:reach].rstrip()) for start, _, reach in sentences(text)] for text in texts]
        distinct = list({sentence for its in cut for _, sentence in its if sentence})
        found: dict[str, list[tuple[int, int, str]]] = {"": []}

        def read(batch: list[int]) -> None:
            some = [distinct[at] for at in batch]
            found.update(zip(some, self._tagger.tag(some), strict=True))

        lengths = [len(one) // _CHARACTERS_A_TOKEN + 1 for one in distinct]
        asyncio.run(self._reader.run(in_passes(lengths, self._reader.batch_tokens, read)))
        return [
            [
                Match(at + start, at + end, "person")
                for at, sentence in its
                for start, end, label in found[sentence]
                if label in _LABELS
            ]
            for its in cut
        ]

    def is_open(self, text: str) -> bool:
        return bool(_AMID_NAME.search(text))
