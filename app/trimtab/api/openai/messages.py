"""A chat's messages, and the parts that a message or a text to moderate is made of."""

from typing import ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from trimtab.api.openai.requests import OpenAiBody
from trimtab.api.schemas import Many, ShortText, Text
from trimtab.errors import UnsupportedParameter
from trimtab.model.chat import Message


class TextPart(OpenAiBody):
    type: Literal["text"]
    text: Text

    @model_validator(mode="before")
    @classmethod
    def _only_text(cls, part: object) -> object:
        if isinstance(part, dict) and isinstance(kind := part.get("type"), str) and kind != "text":
            raise UnsupportedParameter(f"Trimtab reads only text, and a part has the type {kind[:40]!a}.")
        return part


class MessageBody(OpenAiBody):
    only_at: ClassVar = {
        "annotations": [[]],
        "audio": [],
        "function_call": [],
        "refusal": [],
        "tool_calls": [[]],
    }

    role: Literal["system", "developer", "user", "assistant"]
    content: Many[TextPart]
    name: ShortText | None = Field(None, description="Many chat templates leave it out")

    @field_validator("content", mode="before", json_schema_input_type=str | list[TextPart])
    @classmethod
    def _text_or_parts(cls, content: object) -> object:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def parse(self) -> Message:
        content = "\n".join(part.text for part in self.content)
        return Message("system" if self.role == "developer" else self.role, content, self.name)
