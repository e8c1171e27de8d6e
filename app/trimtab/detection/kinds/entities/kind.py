"""A concept that is some kinds of personal data, each of which has a finder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import regex

from trimtab.detection.findings import Match
from trimtab.detection.kinds.entities import addresses, numbers, secrets
from trimtab.detection.kinds.entities.people import People
from trimtab.detection.kinds.protocol import Tools
from trimtab.detection.matching import Matcher
from trimtab.errors import InvalidRequest


@dataclass(frozen=True)
class _Finder:
    """The `Matcher` of one kind of entity. `is_open` is true of a text that ends as one may begin."""

    label: str
    places: Callable[[str], Iterator[tuple[int, int]]]
    begun: Callable[[str], object]

    def find(self, texts: Sequence[str]) -> Iterable[Iterable[Match]]:
        return ((Match(*place, self.label) for place in self.places(text)) for text in texts)

    def is_open(self, text: str) -> bool:
        return bool(self.begun(text))


_NEVER = regex.compile("(?!)").search  # for what has no gap in it
_FINDERS = {
    one.label: one
    for one in (
        _Finder("card", numbers.cards, numbers.AMID_DIGITS.search),
        _Finder("email", addresses.emails, addresses.AMID_EMAIL.search),
        _Finder("phone", numbers.phones, numbers.AMID_DIGITS.search),
        _Finder("iban", numbers.ibans, numbers.AMID_IBAN.search),
        _Finder("ip", addresses.ips, _NEVER),
        _Finder("secret", secrets.secrets, secrets.is_amid_key),
    )
}
_NAMES = [*_FINDERS, "person"]


class Entities:
    """The `Matcher` of a list of kinds of entity."""

    def __init__(self, config: Any, tools: Tools) -> None:
        if not (isinstance(config, list) and config and all(name in _NAMES for name in config)):
            raise InvalidRequest(f"entities: give a list of any of: {', '.join(_NAMES)}.", field="entities")
        self._finders: list[Matcher] = [_FINDERS[name] for name in _FINDERS if name in config]
        if "person" in config:
            self._finders.append(People(tools))

    def find(self, texts: Sequence[str]) -> Iterable[Iterable[Match]]:
        return map(chain, *(finder.find(texts) for finder in self._finders))

    def is_open(self, text: str) -> bool:
        return any(finder.is_open(text) for finder in self._finders)
