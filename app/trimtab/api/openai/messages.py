"""A chat's messages, and the parts that a message or a text to moderate is made of."""

from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field, field_validator, model_validator

from trimtab.api.openai.requests import OpenAiBody
from trimtab.api.schemas import Many, Prompt, ShortText
from trimtab.errors import UnsupportedParameter
from trimtab.model.chat import Message

# Clients send a history back with keys of their own, such as `id`, `reasoning_content` and `cache_control`.
_WITH_OTHER_KEYS = ConfigDict(extra="ignore")


class TextPart(OpenAiBody):
    model_config = _WITH_OTHER_KEYS

    type: Literal["text"]
    text: Prompt

    @model_validator(mode="before")
    @classmethod
    def _only_text(cls, part: object) -> object:
        if isinstance(part, dict) and isinstance(kind := part.get("type"), str) and kind != "text":
            raise UnsupportedParameter(f"Trimtab reads only text, and a part has the type {kind[:40]!a}.")
        return part


MOST_PARTS = 10_000
_Parts = Annotated[Many[TextPart], Field(max_length=MOST_PARTS)]


class MessageBody(OpenAiBody):
    model_config = _WITH_OTHER_KEYS
    only_at: ClassVar = {
        "audio": [],
        "function_call": [],
        "images": [[]],
        "partial": [False],  # this and the next ask for the message itself to be continued
        "prefix": [False],
        "refusal": [""],
        "tool_calls": [[]],
    }

    role: Literal["system", "developer", "user", "assistant"]
    content: _Parts
    name: ShortText | None = Field(None, description="Many chat templates leave it out")

    @field_validator("content", mode="before", json_schema_input_type=Prompt | _Parts)
    @classmethod
    def _text_or_parts(cls, content: object) -> object:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def parse(self) -> Message:
        content = "\n".join(part.text for part in self.content)
        return Message("system" if self.role == "developer" else self.role, content, self.name)
