"""How a concept is named: `football` means its active version, and `football@2` an exact one."""

import re
from dataclasses import dataclass
from typing import Self

from trimtab.errors import InvalidRequest


@dataclass(frozen=True)
class Reference:
    """A concept's name, with a version's number or else None for the active version."""

    name: str
    number: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        name, at, number = text.partition("@")
        if at and not re.fullmatch(r"[0-9]{1,9}", number):
            raise InvalidRequest(f"In the concept {text!r}, '@' must be followed by a version's number.")
        return cls(name, int(number) if at else None)

    def __str__(self) -> str:
        return self.name if self.number is None else f"{self.name}@{self.number}"
