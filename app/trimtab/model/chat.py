"""Turns a conversation into the prompt for its next answer. No message can fake the end of a turn."""

import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import tokenizers
from jinja2 import TemplateError
from transformers import TokenizersBackend
from transformers.utils.chat_template_utils import render_jinja_template

from trimtab.errors import InvalidRequest
from trimtab.model.tokenizer import Tokenizer, prompt_ids

Role: TypeAlias = Literal["system", "user", "assistant"]
Variables: TypeAlias = Mapping[str, bool | int | float | str | None]
"""Values for a chat template's own variables, such as `enable_thinking`."""

# transformers takes variables as keyword arguments, beside its own. One of those is another template to run.
_RESERVED = {
    *inspect.signature(TokenizersBackend.apply_chat_template).parameters,
    *inspect.signature(render_jinja_template).parameters,
    *TokenizersBackend.SPECIAL_TOKENS_ATTRIBUTES,
    "messages",
}


@dataclass(frozen=True)
class Message:
    """One turn of a conversation. None of its fields may contain NUL, which `Template` uses as a marker."""

    role: Role
    content: str
    name: str | None = None


@dataclass(frozen=True)
class Chat:
    """A conversation to answer. A variable that the model's template does not use changes nothing."""

    messages: Sequence[Message]
    variables: Variables = field(default_factory=dict)

    def __post_init__(self) -> None:
        if reserved := _RESERVED.intersection(self.variables):
            detail = f"chat_template_kwargs: {min(reserved)} is the server's to set. Leave it out."
            raise InvalidRequest(detail, field="chat_template_kwargs")


class Transcript:
    """Formats a conversation as lines of "User: ..." and so on, for a model with no chat template."""

    stop = ("\nSystem:", "\nUser:", "\nAssistant:")
    """The stop strings, without which the model would go on to write the next turn itself."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def encode(
        self, messages: Sequence[Message], context: int = sys.maxsize, variables: Variables | None = None
    ) -> list[int]:
        """The prompt's tokens. A line of a message that looks like a new turn is indented by a space."""

        def turn(message: Message) -> str:
            said = f"({message.name}) {message.content}" if message.name else message.content
            return f"{message.role.title()}: " + re.sub(r"\n(?=(System|User|Assistant):)", "\n ", said)

        return self._tokenizer.encode_prompt("\n".join([*map(turn, messages), "Assistant:"]), context)


class Instruction(Transcript):
    """Formats a conversation for an encoder-decoder. Its first turn goes as a bare instruction."""

    def encode(
        self, messages: Sequence[Message], context: int = sys.maxsize, variables: Variables | None = None
    ) -> list[int]:
        if any(message.role == "assistant" for message in messages):
            return super().encode(messages, context)
        return self._tokenizer.encode_prompt("\n".join(message.content for message in messages), context)


class Template:
    """Formats a conversation with the model's chat template, which transformers renders in Jinja's sandbox.

    A special token's name must become that token where the template wrote it, and stay text where a message
    did. So names in messages are split by a NUL, and those still whole after rendering are replaced by
    aliases that no message can contain.
    """

    def __init__(self, stock: TokenizersBackend, tokenizer: Tokenizer) -> None:
        self.stop = () if stock.eos_token_id in (None, *tokenizer.end_tokens) else (str(stock.eos_token),)
        """The end-of-turn token as a stop string, if the model's generation config leaves it out."""
        self._stock = stock
        self._backend = tokenizer.backend
        self._special = {
            token.content: (number, token)
            for number, token in self._backend.get_added_tokens_decoder().items()
            if token.special
        }
        names = "|".join(map(re.escape, sorted(self._special, key=len, reverse=True))) or "(?!)"
        self._opening = re.compile(f"(?={names})(.)", re.DOTALL)
        self._name_or_split = re.compile(f"{names}|\0")

    def encode(
        self, messages: Sequence[Message], context: int = sys.maxsize, variables: Variables | None = None
    ) -> list[int]:
        def split(values: Variables) -> dict[str, Any]:
            return {
                name: self._opening.sub("\\1\0", value) if isinstance(value, str) else value
                for name, value in values.items()
                if value is not None
            }

        turns, given = [split(vars(one)) for one in messages], split(variables or {})
        try:
            rendered = self._stock.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True, **given
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InvalidRequest(f"The model's chat template refuses these messages: {error}") from error
        text = self._name_or_split.sub(lambda found: self._alias(found[0]), str(rendered))
        backend, numbers = self._aliased
        if not (tokens := prompt_ids(backend, text, context)):
            raise InvalidRequest("The model's chat template makes nothing of these messages. Add a user's.")
        return [numbers.get(token, token) for token in tokens]

    def _alias(self, name: str) -> str:
        return f"\0{self._special[name][0]}\0" if name in self._special else ""

    @cached_property
    def _aliased(self) -> tuple[tokenizers.Tokenizer, dict[int, int]]:
        """A tokenizer that knows the aliases, and the special token that each stands for."""
        backend, numbers = deepcopy(self._backend), {}
        backend.encode_special_tokens = True
        for name, (number, token) in self._special.items():
            spacing = {"lstrip": token.lstrip, "rstrip": token.rstrip}
            backend.add_tokens([tokenizers.AddedToken(self._alias(name), normalized=False, **spacing)])
            numbers[backend.encode(self._alias(name), add_special_tokens=False).ids[0]] = number
        return backend, numbers
