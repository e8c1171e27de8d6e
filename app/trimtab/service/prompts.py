"""The kinds of prompt that the served model takes, and their tokens."""

from dataclasses import dataclass
from typing import TypeAlias

from trimtab.engine.inspector import Inspector
from trimtab.engine.writer import Writer
from trimtab.errors import ContextExceeded, InvalidRequest
from trimtab.model.chat import Chat


@dataclass(frozen=True)
class TokenIds:
    """A prompt that its caller has tokenized. It is read as it is, with no start token added."""

    tokens: list[int]


Prompt: TypeAlias = str | Chat | TokenIds


def encode_prompt(backend: Inspector | Writer, field: str, prompt: Prompt) -> list[int]:
    """Tokenize a prompt or a chat. One that cannot fit the context is refused before all of it is read."""
    model, context = backend.model, backend.context
    if isinstance(prompt, TokenIds):
        if len(prompt.tokens) > context:
            raise ContextExceeded(context, f"{field} has {len(prompt.tokens)} tokens.")
        if (last := max(prompt.tokens)) >= model.vocabulary:
            detail = f"{field} has the token {last}, and the model's tokens end at {model.vocabulary - 1}."
            raise InvalidRequest(detail, field=field)
        if not model.tokenizer.answers_apart:
            return prompt.tokens
        if (start := model.tokenizer.start_token) in prompt.tokens:
            raise InvalidRequest(f"{field} has the token {start}, which only begins an answer.", field=field)
        return [*prompt.tokens, start]
    if isinstance(prompt, str):
        characters = len(prompt)
    else:
        characters = sum(len(one.role) + len(one.name or "") + len(one.content) for one in prompt.messages)
    if characters > model.tokenizer.most_characters(context):
        raise ContextExceeded(context, f"{field} has {characters} characters, which make more.")
    if isinstance(prompt, str):
        return model.tokenizer.encode_prompt(prompt, context)
    return model.chat.encode(prompt.messages, context, prompt.variables)
