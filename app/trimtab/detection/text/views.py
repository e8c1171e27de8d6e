"""The ways in which a text can be read letter for letter, which is what the exact kinds need."""

import json
import unicodedata

import regex

from trimtab.detection.text.folding import BOXED, unboxed
from trimtab.detection.text.parts import shown_and_hidden
from trimtab.detection.text.traced import Traced

JSON_ESCAPE = regex.compile(
    r"(?i:\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u(?!d[89a-f]|0000)[0-9a-f]{4})|\\[\"\\/bfnrt]"
)
_PERCENT_ESCAPE = regex.compile(r"%[2-7][0-9A-Fa-f]")
_OTHER_FORM = regex.compile(r"(?![\x00-\x7f])[\p{Nd}\p{Pd}\p{Zs}\p{NFKC_QC=N}\u2212]")


def views(text: str) -> list[Traced]:
    """The text as it was sent, as a person would see it, and whatever it hides from one."""
    (decoded := Traced(text)).replace(JSON_ESCAPE, unescaped)
    decoded.replace(_PERCENT_ESCAPE, lambda escape: chr(int(escape[1:], 16)))
    shown, hidden = shown_and_hidden(decoded.cut())
    others = [decoded, shown, *(one.text for one in hidden)]
    for one in others:
        if not one.text.isascii():
            one.replace(BOXED, unboxed)
            one.replace(_OTHER_FORM, _usual_form)
    if shown.text == decoded.text:
        del others[0]
    return [Traced(text), *(one for one in others if one.text != text)]


def unescaped(escape: str) -> str:
    return str(json.loads(f'"{escape}"'))


def _usual_form(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if character in "\u2014\u2015":  # these part clauses, and join nothing
        return character
    is_dash = character == "\u2212" or unicodedata.category(character) == "Pd"
    return "-" if is_dash else unicodedata.normalize("NFKC", character.replace("\u2122", " "))
