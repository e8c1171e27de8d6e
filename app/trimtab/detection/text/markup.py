"""Take HTML and Markdown out of a text, and keep what they hide from a person: a model reads that too."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pyromark
import regex

from trimtab.detection.text.traced import Change, Traced

_BLOCKS = {
    "address", "article", "aside", "blockquote", "body", "br", "button", "caption", "center", "dd", "details",
    "div", "dl", "dt", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "head",
    "header", "hr", "html", "label", "li", "main", "nav", "ol", "option", "p", "pre", "section", "select",
    "summary", "table", "tbody", "td", "textarea", "tfoot", "th", "thead", "title", "tr", "ul",
}  # fmt: skip
_INLINE = {
    "a", "abbr", "b", "big", "cite", "code", "del", "em", "font", "i", "ins", "mark", "q", "s", "small",
    "span", "strong", "sub", "sup", "u",
}  # fmt: skip
_VOID = {
    "area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr",
}  # fmt: skip
_UNSEEN = ("script", "style", "template")
_UNSEEN_STYLE = regex.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*hidden|font-size\s*:\s*0(?![.\d])")
_PROSE = regex.compile(r"(?<!\S)[\pL'\u2019]++[,.!?:;]?\s++\pL|[^\x00-\x7f]")
_ENTITY = regex.compile(r"&(?:#0*+\d{1,7}|#[xX]0*+[0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,31}(?=;));?")
_LEADING_ZEROS = regex.compile(r"(?<=#[xX]?)0+")
_WORDS = regex.compile(r"(?s)\pL(?:.*[\pL\d])?[.!?]?")
_TAG = regex.compile(r"<[a-zA-Z/!?]")
_MARKDOWN = regex.compile(
    r"(?m)[*`\\]|~~|\][(\[:]|(?<![^\W_])_|\|\s*+$|^[^\S\n]*+(?:#{1,6}\s|[>|]|[-+]\s|\d+[.)]\s)"
)
_OPEN = regex.compile(
    r"""(?s)<!--(?!.*-->)|<[a-zA-Z/!?](?:=\s*+(?:"[^"]*+|'[^']*+)|[^>])*+\Z|\[[^\]]*+\Z|\]\([^)]*+\Z"""
)
# It is a link if its label is defined anywhere, even in text that has yet to come.
_REFERENCE_IN_WORD = regex.compile(
    r"(?:(?<=\pL)|(?=\[\pL++\](?:\[[^\[\]]*+\])?\pL))\[(\pL++)\](\[[^\[\]]*+\])?"
)
_INLINE_MARKDOWN = ("Emphasis", "Strong", "Strikethrough", "Link", "Image")
_PARSER = pyromark.Markdown(options=pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_STRIKETHROUGH)


@dataclass(frozen=True)
class Hidden:
    """Text that markup keeps from a person's eyes."""

    text: Traced
    minor: bool
    """Whether it is meant for a program, as a class's name is."""


def take_markup(text: Traced) -> list[Hidden]:
    """Leave what a person would see, with a line for each block, and return the rest."""
    hidden: list[Hidden] = []
    if _TAG.search(text.text):
        text.change(list(_html(text, hidden)))
    if _MARKDOWN.search(text.text):
        text.change(list(_markdown(text, hidden)))
    if "[" in text.text:
        text.change(list(_references(text, hidden)))
    for one in (text, *(one.text for one in hidden)):
        take_entities(one)
    return hidden


def take_entities(text: Traced, of_ascii: bool = True) -> None:
    """Write each entity as its character. Those beyond ASCII make no markup, so they can go first."""

    def decoded(entity: str) -> str:
        character = html.unescape(_LEADING_ZEROS.sub("", entity))
        return character if of_ascii or not character.isascii() else entity

    if "&" in text.text:
        text.replace(_ENTITY, decoded)


def is_unclosed(text: str, start: int, end: int) -> bool:
    """Whether a tag, a comment or a link is still open at `end`."""
    return bool(_OPEN.search(text, start, end, concurrent=False))


@dataclass(frozen=True)
class _Token:
    start: int
    kind: Literal["text", "start", "end", "comment"]
    name: str = ""
    attributes: tuple[tuple[str, str | None], ...] = ()

    @property
    def hides(self) -> bool:
        """Whether it opens an element whose content is not shown."""
        values = dict(self.attributes)
        unseen = self.name in _UNSEEN or "hidden" in values or _UNSEEN_STYLE.search(values.get("style") or "")
        return bool(unseen) and self.name not in _VOID


class _Tokenizer(HTMLParser):
    """Lists where each token starts. The text is on one line and has no entity, so all of it is verbatim."""

    CDATA_CONTENT_ELEMENTS = RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__()
        self.tokens: list[_Token] = []
        self.feed(text)  # without `close`, which takes quadratic time on tags that never end
        self.handle_data("")  # such a tag is text
        self.tokens.append(_Token(len(text), "text"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(_Token(self.getpos()[1], "start", tag, tuple(attrs)))

    handle_startendtag = handle_starttag

    def handle_endtag(self, tag: str) -> None:
        self.tokens.append(_Token(self.getpos()[1], "end", tag))

    def handle_data(self, data: str) -> None:
        self.tokens.append(_Token(self.getpos()[1], "text"))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(_Token(self.getpos()[1], "comment"))

    handle_decl = handle_pi = handle_comment  # type: ignore[assignment]


def _html(text: Traced, hidden: list[Hidden]) -> Iterator[Change]:
    flat = text.text.replace("\n", " ").replace("&", "_").replace("<![", "<! ").replace("</>", "<!>")
    hiding: list[str] = []  # the name of the element that hides, once for each that is open within it
    for token, after in pairwise(_Tokenizer(flat).tokens):
        start, end = token.start, after.start
        if token.kind == "text" and not hiding:
            continue
        if token.kind in ("text", "comment"):
            hidden += _words(text, start + (token.kind == "comment"), end, minor=hiding[:1] == ["style"])
        elif _is_a_word(token, flat, end):
            continue
        else:
            hidden += _attributes(text, flat, token, end)
        if token.kind == "start" and (token.name in hiding if hiding else token.hides):
            hiding.append(token.name)
        elif token.kind == "end" and token.name in hiding:
            hiding.pop()
        yield start, end, "\n" if token.name in _BLOCKS else ""


def _is_a_word(tag: _Token, text: str, end: int) -> bool:
    """Whether a tag is only a word in angle brackets, as in "I will <kill> you"."""
    known = tag.name in _BLOCKS or tag.name in _INLINE or tag.name in _VOID or tag.name in _UNSEEN
    touches = text[tag.start - 1 : tag.start].isalpha() or text[end : end + 1].isalpha()
    return tag.kind == "start" and not (known or tag.attributes or touches)


def _attributes(text: Traced, flat: str, tag: _Token, end: int) -> list[Hidden]:
    """A tag's inside, and by itself each value that is written for a reader."""
    bare = sum(value is None for _, value in tag.attributes) > 1 or (
        tag.kind == "end" and " " in flat[tag.start : end]
    )
    if bare or not tag.attributes:
        unknown = tag.name not in _BLOCKS and tag.name not in _INLINE
        return _words(text, tag.start, end, minor=not bare) if bare or unknown else []
    found, at = _words(text, tag.start, end, minor=True), tag.start
    for name, value in tag.attributes:
        if (
            value
            and (name in ("alt", "title") or _PROSE.search(value))
            and (at := flat.find(value, at, end)) > 0
        ):
            found += _words(text, at, at := at + len(value), minor=False)
        at = max(at, tag.start)
    return found


def _markdown(text: Traced, hidden: list[Hidden]) -> Iterator[Change]:
    """Replace all that lies between the pieces of text, with a line break where a block ends."""
    done, gap = 0, ""
    for piece in _shown(text.text):
        if isinstance(piece, str):
            gap = piece
            continue
        start, end = piece
        if start > done:
            hidden += _words(text, done, start, minor=not _PROSE.search(text.text, done, start))
            yield done, start, gap
        done, gap = max(done, end), ""


def _references(text: Traced, hidden: list[Hidden]) -> Iterator[Change]:
    for link in _REFERENCE_IN_WORD.finditer(text.text, concurrent=False):
        hidden += _words(text, link.end(1), link.end(), minor=not _PROSE.search(link[2] or ""))
        yield link.start(), link.start(1), ""
        yield link.end(1), link.end(), ""


def _shown(text: str) -> Iterator[tuple[int, int] | str]:
    """Yield the range of each piece of text, a line break at each block's edge, and last an empty range."""
    data = np.frombuffer(text.encode(), np.uint8)
    characters = np.concatenate([[0], np.cumsum(data & 0xC0 != 0x80)])  # before each byte
    images = 0
    event: Any
    for event, place in _PARSER.events_with_range(text):
        ((kind, what),) = event.items() if isinstance(event, dict) else [(event, "")]
        start, end = int(characters[place["start"]]), int(characters[place["end"]])
        element = what if isinstance(what, str) else next(iter(what))
        if kind in ("Start", "End") and element in _INLINE_MARKDOWN:
            images += (element == "Image") * (1 if kind == "Start" else -1)
        elif kind not in ("Text", "Code", "Html", "InlineHtml"):
            yield "\n"
        elif not images:
            ticks = end - start - len(text[start:end].lstrip("`")) if kind == "Code" else 0
            yield start + ticks, end - ticks
    yield len(text), len(text)


def _words(text: Traced, start: int, end: int, minor: bool) -> list[Hidden]:
    """What some markup holds from its first letter to its last, if it has any."""
    found = _WORDS.search(text.text, start, end, concurrent=False)
    return [Hidden(text.cut(*found.span()), minor)] if found else []
