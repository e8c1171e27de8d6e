"""Find the text in the messages of OpenAI's protocol, including fields that only some servers have.

Every string counts as text unless its key marks it as a label. So a server's new field for reasoning is
judged without anyone having heard of it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeAlias

from trimtab.sentences.labelled import NOT_TEXT

Json: TypeAlias = Mapping[str, Any]
Path: TypeAlias = tuple[str | int, ...]
"""The keys that lead to a string. Items of a list share their path, except for tool calls."""

CALLS = ("tool_calls", "function_call")
SEALED = {"data", "encrypted_content", "signature", "thought_signature"}
"""Keys of what a provider has signed or encrypted, so that no caller can write in it."""
LABELS = {*SEALED, "channel", "format", "id", "name", "role", "tool_call_id", "type", "url"}
PROSE = {"arguments", "content", "input", "reasoning", "reasoning_content", "refusal", "text", "thinking"}
MEDIA = {"audio", "file", "image_url", "images", "input_audio", "source", "video_url"}
IDENTIFIER = re.compile(r"[!-~]*")
_PHRASE = re.compile(r"[A-Za-z]{1,20}(?:[-_.+][A-Za-z]{1,20}){2,}[.!?]?")
ARGUMENTS = {"arguments", "input", "parsed", "parsed_arguments"}  # OpenAI's client adds the last two
_BASE64_LINES = re.compile(r"(?:[!-~]{60,}+\r?\n)++[!-~]*+\s*")
_NUMBERED = re.compile(r"(?<!\\)\\++(u[0-9a-fA-F]{4})")
_OPENS_JSON = re.compile(r'\s*(?:\{\s*"|\[\s*["{\[]|"[^"\\]*\\)')
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)(?:"|\\?\Z)', re.DOTALL)  # the last may be cut off
_JSON_MARKS = str.maketrans("{}[]:,", " " * 6)


class Written(str):
    """A string of a JSON value, which knows where it stands."""

    holder: Any
    key: str | int

    def put(self, new: str) -> None:
        """Write another in its place."""
        self.holder[self.key] = new if isinstance(self.holder[self.key], str) else json.loads(new)


def strings(value: object, path: Path = ()) -> Iterator[tuple[Path, Written]]:
    """Yield the text within a JSON value. A label is left out only if it looks like one."""
    return strings_at([value], 0, path)


def strings_at(
    holder: Any, key: str | int, path: Path, labels: Set[str] = LABELS
) -> Iterator[tuple[Path, Written]]:
    """The same for one item of a list or an object, which may itself be a string."""
    value = holder[key]
    if isinstance(value, dict) and path and path[-1] in ARGUMENTS:  # its keys are the model's words too
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        if value and not (path and path[-1] in labels and _is_identifier(path, value)):
            text = Written(NOT_TEXT.sub("\ufffd", value))
            text.holder, text.key = holder, key
            yield path, text
    elif isinstance(value, dict):
        for name in value:
            yield from strings_at(value, name, (*path, name), labels)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            if path[-1:] == ("tool_calls",):
                index = item.get("index") if isinstance(item, dict) else None
                yield from strings_at(
                    value, place, (*path, index if isinstance(index, int) else place), labels
                )
            else:
                yield from strings_at(value, place, path, labels)


def prose(value: object, path: Path = ()) -> Iterator[tuple[Path, Written]]:
    """Yield the text within a field that is not known to hold any."""
    return only_prose(strings(value, path))


def only_prose(found: Iterable[tuple[Path, Written]]) -> Iterator[tuple[Path, Written]]:
    """A single word needs a key that says that it is text."""
    for path, text in found:
        if (path and path[-1] in PROSE) or not (_is_identifier(path, text) or _is_file(path, text)):
            yield path, text


def redactable(found: Iterable[tuple[Path, Written]]) -> Iterator[tuple[Path, Written]]:
    """Leave out the names, ids and files that a program needs as they are."""
    for path, text in found:
        if path[-1:] == ("transcript",) or not (LABELS.intersection(path[-1:]) or MEDIA.intersection(path)):
            yield path, text


def by_field(found: Iterable[tuple[Path, str]]) -> list[list[str]]:
    """The parts of each of a message's fields."""
    parts = defaultdict(list)
    for path, text in found:
        parts[path].append(text)
    return list(parts.values())


def as_said(found: Iterable[tuple[Path, str]]) -> list[str]:
    """A message's texts as a decision keeps them."""
    return list(dict.fromkeys(map("\n".join, by_field(found))))


def _is_identifier(path: Path, text: str) -> bool:
    """Within a call's arguments nothing is one, since the model chose it."""
    return bool(IDENTIFIER.fullmatch(text)) and not (ARGUMENTS.intersection(path) or _PHRASE.fullmatch(text))


def _is_file(path: Path, text: str) -> bool:
    return bool(MEDIA.intersection(path) and _BASE64_LINES.fullmatch(text))


def is_json(text: str) -> bool:
    return bool(_OPENS_JSON.match(text))


def readable(text: str) -> list[str]:
    """A text as the detector should read it. JSON becomes its phrases without their escapes, and the rest."""
    texts = _phrases(text) if is_json(text) else [text]
    return texts + [plain for one in texts for plain in without_escapes(one)]


def without_escapes(text: str) -> list[str]:
    """A copy of a text that spells characters by their numbers, as JSON within prose or within JSON does."""
    return [_unescaped(_NUMBERED.sub(r"\\\1", text))] if _NUMBERED.search(text) else []


def _phrases(text: str) -> list[str]:
    phrases, rest = list[str](), list[str]()
    for place, part in enumerate(_JSON_STRING.split(text)):
        decoded = _unescaped(part) if place % 2 else part.translate(_JSON_MARKS)
        if place % 2 and not IDENTIFIER.fullmatch(decoded):
            phrases.append(decoded)
        else:
            rest += decoded.split()
    return [*phrases, "\n".join(rest)]


def _unescaped(string: str) -> str:
    def character(escapes: re.Match[str]) -> str:
        with suppress(ValueError):
            return NOT_TEXT.sub("\ufffd", json.loads(f'"{escapes[0]}"'))
        return escapes[0]

    return re.sub(r"(?:\\u[0-9a-fA-F]{4})+|\\.", character, string)


def whole_texts(found: Iterable[tuple[Path, str]]) -> list[str]:
    """The texts of one message. Servers join a field's parts with a line break, or with nothing."""
    joined = dict.fromkeys(map("\n".join, parts := by_field(found)))
    for its in parts:
        if any(not (left[-1].isspace() or right[0].isspace()) for left, right in pairwise(its)):
            joined["".join(its)] = None
    return [text for whole in joined for text in readable(whole)]
