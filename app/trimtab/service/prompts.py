"""A request's prompt becomes tokens here, or is refused before a huge one is read."""

from collections.abc import Sequence
from typing import TypeAlias

from trimtab.errors import ContextExceeded
from trimtab.model.chat import Message
from trimtab.model.model import Model

Prompt: TypeAlias = str | Sequence[Message]


def encode_prompt(model: Model, field: str, prompt: Prompt) -> list[int]:
    if isinstance(prompt, str):
        characters = len(prompt)
    else:
        characters = sum(len(one.role) + len(one.name or "") + len(one.content) for one in prompt)
    if characters > model.tokenizer.most_characters(model.context):
        raise ContextExceeded(
            f"{field} has {characters} characters; the model's context is {model.context} tokens.",
            context_length=model.context,
        )
    return model.tokenizer.encode_prompt(prompt) if isinstance(prompt, str) else model.chat.encode(prompt)
