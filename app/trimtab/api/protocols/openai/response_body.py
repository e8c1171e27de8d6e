"""The body of `/v1/responses`, which may have tools if an upstream answers it as a chat."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Discriminator, Field, JsonValue, Tag, field_validator, model_validator

from trimtab.api.protocols.openai.requests import (
    MOST_MESSAGES,
    MOST_PARTS,
    ChatFields,
    MessageBody,
    OpenAiBody,
    TextPart,
)
from trimtab.api.schemas.fields import Many, PromptText, ShortText
from trimtab.api.schemas.generation import MaxTokens
from trimtab.errors import UnsupportedParameter
from trimtab.model.chat import Message

_EXAMPLE: dict[str, JsonValue] = {
    "model": "openai-community/gpt2",
    "input": "What shall we do this weekend?",
    "max_output_tokens": 30,
    "seed": 1,
}


class InputPart(TextPart):
    text_types: ClassVar = ("input_text", "output_text")

    type: Literal["input_text", "output_text"]  # type: ignore[assignment]


class InputItem(MessageBody):
    part_type: ClassVar = "input_text"

    content: Annotated[Many[InputPart], Field(max_length=MOST_PARTS)]  # type: ignore[assignment]

    @model_validator(mode="before")
    @classmethod
    def _only_messages(cls, item: object) -> object:
        if isinstance(item, dict) and isinstance(kind := item.get("type"), str) and kind != "message":
            raise UnsupportedParameter(
                f"input: Trimtab reads only messages, and an item has the type {kind[:40]!a}. It stores no "
                "responses, so set store to false, and your client will send their text.",
                field="input",
            )
        return item


_Items = Annotated[Many[InputItem], Field(min_length=1, max_length=MOST_MESSAGES)]


class ResponseBody(ChatFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    only_at: ClassVar = {
        "access_programs": [],
        "background": [False],
        "background_options": [],
        "context_management": [[]],
        "conversation": [],
        "image": [],
        "include": [[], ["reasoning.encrypted_content"]],
        "moderation": [],
        "parallel_tool_calls": [True, False],
        "previous_response_id": [],
        "prompt": [],
        "reasoning": [{}, {"effort": "none"}, {"effort": "medium"}],
        "text": [{}, {"format": {"type": "text"}}],
        "tool_choice": ["none", "auto"],
        "tools": [[]],
        "top_logprobs": [0],
        "truncation": ["disabled"],
    }
    unused: ClassVar = [*ChatFields.unused, "max_tool_calls", "storage_routing", "store"]
    switched_off_by: ClassVar = {"tools": "tool_choice"}

    input: _Items
    instructions: PromptText | None = Field(None, description="A system message before the input")
    max_output_tokens: MaxTokens | None = Field(None, description="Left out, the limit `chat_tokens`")
    n: Literal[1] = 1

    @field_validator("input", mode="before", json_schema_input_type=PromptText | _Items)
    @classmethod
    def _text_or_items(cls, given: object) -> object:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def messages(self) -> list[Message]:
        opening = [Message("system", self.instructions)] if self.instructions else []
        return opening + [item.parse() for item in self.input]


class _Call(OpenAiBody):
    model_config = ConfigDict(extra="ignore")

    call_id: ShortText
    name: ShortText
    arguments: PromptText


class _Result(OpenAiBody):
    model_config = ConfigDict(extra="ignore")

    call_id: ShortText
    output: Annotated[Many[InputPart], Field(max_length=MOST_PARTS)]

    @field_validator("output", mode="before")
    @classmethod
    def _text_or_parts(cls, output: object) -> object:
        return [{"type": "input_text", "text": output}] if isinstance(output, str) else output


def _kind(item: object) -> str:
    kind = item.get("type") if isinstance(item, dict) else None
    return kind if kind in ("function_call", "function_call_output") else "message"


_AnyItem = Annotated[
    Annotated[InputItem, Tag("message")]
    | Annotated[_Call, Tag("function_call")]
    | Annotated[_Result, Tag("function_call_output")],
    Discriminator(_kind),
]


class _Function(OpenAiBody):
    """A tool, or the choice of one."""

    only_at: ClassVar = {"allowed_callers": [["direct"]], "async": [False], "defer_loading": [False]}
    unused: ClassVar = ["output_schema"]

    type: Literal["function"]
    name: ShortText
    description: PromptText | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_functions(cls, tool: object) -> object:
        if isinstance(tool, dict) and tool.get("type") != "function":
            detail = f"tools: a chat has only functions, and one has the type {str(tool.get('type'))[:40]!a}."
            raise UnsupportedParameter(detail, field="tools")
        return tool

    def as_chat(self) -> dict[str, Any]:
        return {"type": "function", "function": self.model_dump(exclude={"type"}, exclude_unset=True)}


class _TextOptions(OpenAiBody):
    format: dict[str, Any] = Field({"type": "text"})
    verbosity: ShortText | None = None

    def as_chat(self) -> dict[str, Any]:
        rest = dict(self.format)
        kind = rest.pop("type", "text")
        wanted = {"type": kind, "json_schema": rest} if kind == "json_schema" else self.format
        return {"response_format": None if kind == "text" else wanted, "verbosity": self.verbosity}


class _Reasoning(OpenAiBody):
    unused: ClassVar = ["generate_summary", "summary"]  # a model may always leave a summary out

    effort: ShortText | None = None


_RELAYED = ("parallel_tool_calls", "reasoning", "text", "tool_choice", "tools")


class RelayedResponseBody(ResponseBody):
    only_at: ClassVar = {name: its for name, its in ResponseBody.only_at.items() if name not in _RELAYED}

    input: Many[_AnyItem] = Field(min_length=1, max_length=MOST_MESSAGES)  # type: ignore[assignment]
    tools: Many[_Function] = Field([], max_length=MOST_PARTS)
    tool_choice: Literal["none", "auto", "required"] | _Function | None = None
    parallel_tool_calls: bool | None = None
    text: _TextOptions = _TextOptions()
    reasoning: _Reasoning = _Reasoning()

    def as_chat(self) -> dict[str, Any]:
        """The same request in the protocol of `/v1/chat/completions`, with no default filled in."""
        own = {"input", "instructions", "max_output_tokens", "stream_options", "metadata", *_RELAYED}
        choice = self.tool_choice.as_chat() if isinstance(self.tool_choice, _Function) else self.tool_choice
        with_tools = {
            "tools": [tool.as_chat() for tool in self.tools],
            "tool_choice": choice,
            "parallel_tool_calls": self.parallel_tool_calls,
        }
        changed = {
            "messages": self._chat_messages(),
            "max_tokens": self.max_output_tokens,
            "reasoning_effort": self.reasoning.effort,
            "stream_options": {"include_usage": True} if self.stream else None,
            **self.text.as_chat(),
            **(with_tools if self.tools else {}),
        }
        given = {name: value for name, value in changed.items() if value is not None}
        return self.model_dump(include=self.model_fields_set - own) | given

    def _chat_messages(self) -> list[dict[str, Any]]:
        """Calls that follow each other, or the assistant's text, are one turn of a chat."""
        messages: list[dict[str, Any]] = []
        if self.instructions:
            messages.append({"role": "system", "content": self.instructions})
        for item in self.input:
            if isinstance(item, _Call):
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item.name, "arguments": item.arguments}
                call = {"id": item.call_id, "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            elif isinstance(item, _Result):
                content = "\n".join(part.text for part in item.output)
                messages.append({"role": "tool", "tool_call_id": item.call_id, "content": content})
            else:
                messages.append({"role": (message := item.parse()).role, "content": message.content})
        return messages
