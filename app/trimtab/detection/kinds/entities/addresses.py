"""Find email addresses and IP addresses."""

import ipaddress
from collections.abc import Iterator

import regex

from trimtab.detection.text.stems import UNSPACED

_LETTER = rf"[\w--[{UNSPACED}]]"
_AT, _DOT = r"(?:@| ?[\[(]at[\])] ?)", r"(?:\.| ?[\[(]dot[\])] ?)"
_EMAIL = regex.compile(
    rf"(?iV1)(?<!{_LETTER}){_LETTER}(?:[{_LETTER}%+'-]|{_DOT}(?=\w)){{0,63}}+{_AT}"
    rf"(?:[{_LETTER}-]{{1,63}}+{_DOT}(?=\w)){{1,8}}[{_LETTER}&&\pL]{{2,24}}+"
)
_HAS_AT = regex.compile(r"(?i)@|[\[(]at[\])]")
AMID_EMAIL = regex.compile(r"(?ir)(?:\w|[\[(](?:at|dot)[\])]) \Z")
_V4 = regex.compile(r"(?<![a-zA-Z\d]|\d\.|(?i:\bversion:? ))\d{1,3}(?:\.\d{1,3}){3}(?![a-zA-Z\d]|\.\d)")
_V6 = regex.compile(r"(?i)(?<![a-z\d]|::)[\da-f]{0,4}(?::[\da-f]{0,4}){2,7}(?:(?:\.\d{1,3}){3})?(?![a-z\d])")
_PADDING = regex.compile(r"\b0+(?=\d)")
_LIKE_V6 = regex.compile(r"(?i)(?=.*\d)(?=.*[\da-f]{3})")  # unlike a slice, or a name in C++


def emails(text: str) -> Iterator[tuple[int, int]]:
    if _HAS_AT.search(text, concurrent=False):
        yield from (one.span() for one in _EMAIL.finditer(text, concurrent=False))


def ips(text: str) -> Iterator[tuple[int, int]]:
    yield from (one.span() for one in _V4.finditer(text, concurrent=False) if _is_address(one[0]))
    for one in _V6.finditer(text, concurrent=False) if text.count(":") > 1 else ():
        found = one[0] if one[0].endswith("::") else one[0].removesuffix(":")
        if _LIKE_V6.match(found) and _is_address(found):
            yield one.start(), one.start() + len(found)


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(_PADDING.sub("", text))
    except ValueError:
        return False
    return True
