"""A request's prompt becomes tokens here, or is refused before a huge one is read."""

from collections.abc import Sequence
from typing import TypeAlias

from trimtab.engine.engine import Engine
from trimtab.errors import ContextExceeded
from trimtab.model.chat import Message

Prompt: TypeAlias = str | Sequence[Message]


def encode_prompt(engine: Engine, field: str, prompt: Prompt) -> list[int]:
    model, context = engine.model, engine.context
    if isinstance(prompt, str):
        characters = len(prompt)
    else:
        characters = sum(len(one.role) + len(one.name or "") + len(one.content) for one in prompt)
    if characters > model.tokenizer.most_characters(context):
        raise ContextExceeded(context, f"{field} has {characters} characters, which make more.")
    if isinstance(prompt, str):
        return model.tokenizer.encode_prompt(prompt, context)
    return model.chat.encode(prompt, context)
