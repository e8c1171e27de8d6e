"""What a chat's messages hold: the text that guards judge, and whatever they cannot judge.

A template may print any string in a request, even a key or a role, so all of them are read.
"""

import re
from collections.abc import Iterable, Iterator

from trimtab.detection.text.parts import Names
from trimtab.guards.specs import Unjudged
from trimtab.guards.texts import (
    ARGUMENTS,
    IDENTIFIER,
    MEDIA,
    PROSE,
    SEALED,
    Json,
    prose,
    strings,
    whole_texts,
)
from trimtab.sentences.labelled import NOT_TEXT

_OPERATORS = ("system", "developer")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "thinking", "reasoning")
_IDS = ("call_id", "id", "tool_call_id")
_SPELLED = re.compile(r"\b(?:(?:[A-Z]?[a-z]{2,}+|[AIa])++|[A-Z]++)\b")  # unlike the random part of an id
_ANY_STRING = {*SEALED, *_IDS, *PROSE, "name", "role", "summary", "title"}
_LONGEST_LABEL = 128
# The words of the protocol and of JSON Schema, which say nothing.
_KEYWORDS = {
    *PROSE, *SEALED, *_IDS, *_OPERATORS, *_TEXT_PARTS, "$defs", "$ref", "$schema", "additionalProperties",
    "allOf", "annotations", "anyOf", "array", "assistant", "audio", "auto", "boolean", "cache_control",
    "const", "default", "description", "enable_thinking", "enum", "ephemeral", "format", "function",
    "function_call", "high", "image_url", "index", "integer", "items", "json_object", "json_schema", "low",
    "maximum", "medium", "minimal", "minimum", "name", "none", "null", "number", "object", "oneOf",
    "parameters", "parsed", "parsed_arguments", "properties", "required", "role", "schema", "strict",
    "string", "title", "tool", "tool_calls", "type", "user",
}  # fmt: skip


def message_texts(message: Json) -> list[str]:
    texts = whole_texts(prose(message)) + _labels(message)
    if message.get("role") == "user":  # templates print the name, which a user may have chosen
        texts += [text.replace("_", " ") for _, text in strings(message.get("name"))]
    return texts


def field_texts(value: object) -> list[str]:
    """The texts of a field beside the messages, such as its tools. Each is judged by itself."""
    found = (text for key, text in _keys_and_strings(value) if key in PROSE or not IDENTIFIER.fullmatch(text))
    return [its for text in found for its in whole_texts([((), text)])] + _labels(value, sealed=False)


def _labels(value: object, sealed: bool = True) -> list[str]:
    """The keys and the single words in a value, one to a line, and each key that is a phrase."""
    words, phrases = dict[str, None](), []
    for key, text in _keys_and_strings(value):
        if not IDENTIFIER.fullmatch(text):
            phrases += [text] if key is None else []
        elif key in _IDS:
            words[" ".join(_SPELLED.findall(text.removeprefix("call_").replace("_", " ")))] = None
        elif not (text in _KEYWORDS or key in PROSE or (sealed and (key in SEALED or key in MEDIA))):
            words[text] = None
    return [*phrases, Names(lines)] if (lines := "\n".join(filter(None, words))) else phrases


def _keys_and_strings(value: object, key: str | None = "") -> Iterator[tuple[str | None, str]]:
    """Yield each string after its key, and each key after None."""
    if isinstance(value, str):
        yield key, NOT_TEXT.sub("\ufffd", value)
    elif isinstance(value, list):
        for item in value:
            yield from _keys_and_strings(item, key)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _keys_and_strings(name, None)
            yield from _keys_and_strings(inner, key if key in MEDIA else name)


def unjudged_in(messages: Iterable[Json]) -> Iterator[Unjudged]:
    """Yield each thing in some messages that is not text."""
    for message in messages:
        yield from _other_keys(message)
        yield from _parts(message.get("content"))


def _parts(content: object) -> Iterator[Unjudged]:
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            kind = part.get("type") or ("text" if "text" in part else next(iter(part), "text"))
            if kind in _TEXT_PARTS:
                yield from unjudged_in([part])
            else:
                yield _medium(str(kind))
        elif not isinstance(part, str | None):
            yield Unjudged("content", "tokens", ("prompt",))


def _other_keys(fields: Json) -> Iterator[Unjudged]:
    for key, value in fields.items():
        if key != "content" and not _is_text(value, key):
            yield _medium(key)


def _is_text(value: object, key: str, cited: bool = False) -> bool:
    """Whether all of a value can be read: it has no medium, list of numbers, address or encoded file."""
    cited |= key == "annotations"  # the addresses of an answer's sources, which no server fetches
    if key in ARGUMENTS or key in MEDIA:
        return key in ARGUMENTS or not value
    if isinstance(value, dict):
        return all(_is_text(inner, name, cited) for name, inner in value.items())
    if isinstance(value, list):
        return all(not isinstance(item, int | float) and _is_text(item, key, cited) for item in value)
    if isinstance(value, str) and IDENTIFIER.fullmatch(value) and not (cited or key in _ANY_STRING):
        return len(value) <= _LONGEST_LABEL and not re.match(r"[a-zA-Z]+:", value)
    return True


def _medium(name: str) -> Unjudged:
    kind = "images" if "image" in name.lower() else "audio" if "audio" in name.lower() else "files"
    return Unjudged(name, kind, ("prompt",))
