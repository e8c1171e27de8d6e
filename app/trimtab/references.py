"""`football` names a concept's active version, and `football@2` pins one."""

import re
from dataclasses import dataclass
from typing import Self

from trimtab.errors import InvalidRequest


@dataclass(frozen=True)
class Reference:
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
