"""What OpenAI's request bodies have in common: unsupported parameters, messages and their parts."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, JsonValue, field_validator, model_validator

from trimtab.api.problems import STEERING_ERRORS, documented
from trimtab.api.responses import STREAMED
from trimtab.api.schemas.fields import Body, Many, Note, PromptText, ShortText, Text, UserName
from trimtab.api.schemas.generation import SamplingFields
from trimtab.errors import ContrastNotFound, UnsupportedParameter, UpstreamFailed, UpstreamTimeout
from trimtab.model.chat import Message
from trimtab.policy import PolicyRequest

TAGS = ["OpenAI's protocol"]
RESPONSES = STREAMED | documented(
    *STEERING_ERRORS,
    ContrastNotFound,
    UnsupportedParameter,
    UpstreamFailed,
    UpstreamTimeout,
    protocol="openai",
)
MOST_MESSAGES = 10_000
_Variable = bool | int | float | Annotated[Text, Field(max_length=4096)] | None
_Metadata = Annotated[dict[Note, Any], Field(max_length=1000)]


class OpenAiBody(Body):
    """As in OpenAI's protocol, null means the default."""

    only_at: ClassVar[Mapping[str, Sequence[JsonValue]]] = {}
    """Parameters that Trimtab cannot honour, each with the values at which it asks for nothing."""
    unused: ClassVar[Collection[str]] = ()
    """Parameters that change nothing in the answer, whatever their value."""
    switched_off_by: ClassVar[Mapping[str, str]] = {}
    """Parameters that ask for nothing when another is "none", each with the name of that other."""

    @model_validator(mode="before")
    @classmethod
    def _without_defaults(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        off = {name for name, switch in cls.switched_off_by.items() if body.get(switch) == "none"}
        for name, harmless in cls.only_at.items():
            if body.get(name) is not None and body[name] not in harmless and name not in off:
                raise UnsupportedParameter(
                    f"{name}: Trimtab cannot honour this parameter. Leave it out.", field=name
                )
        dropped = {*cls.only_at, *cls.unused}
        return {name: value for name, value in body.items() if value is not None and name not in dropped}


class StreamOptions(OpenAiBody):
    unused: ClassVar = ["include_obfuscation"]  # padding, which no caller reads

    include_usage: bool = Field(False, description="End with a chunk that has `usage` and no choices")


class GenerationBody(OpenAiBody, SamplingFields):
    # Hints about caching and cost.
    unused: ClassVar[Collection[str]] = [
        "cache_control",
        "prompt_cache_options",
        "prompt_cache_retention",
        "service_tier",
    ]

    model: ShortText = Field(description="The served model, or a policy")
    stream_options: StreamOptions = StreamOptions()
    safety_identifier: UserName | None = Field(None, description="The newer name of `user`")
    metadata: _Metadata | None = Field(None, description="Accepted, and not used")
    prompt_cache_key: Note | None = Field(None, description="The same")

    @field_validator("top_p", mode="before", json_schema_input_type=float)
    @classmethod
    def _zero_keeps_the_best_token(cls, top_p: object) -> object:
        return 1e-9 if top_p == 0 and top_p is not False else top_p

    def policy_request(self, served: str, key_policy: str | None, caller: str) -> PolicyRequest:
        """Build the `PolicyRequest`. A `model` other than the served one names a policy."""
        named = None if self.model == served else self.model
        return PolicyRequest(self.parse(), named, key_policy, caller, self.user or self.safety_identifier)


class ChatFields(GenerationBody):
    chat_template_kwargs: Annotated[dict[ShortText, _Variable], Field(max_length=32)] = Field(
        {}, description="Values for the chat template's variables, such as `enable_thinking`"
    )


# Clients send a history back with keys of their own, such as `id`, `reasoning_content` and `cache_control`.
_WITH_OTHER_KEYS = ConfigDict(extra="ignore")


class TextPart(OpenAiBody):
    model_config = _WITH_OTHER_KEYS
    text_types: ClassVar[Collection[str]] = ["text"]

    type: Literal["text"]
    text: PromptText

    @model_validator(mode="before")
    @classmethod
    def _only_text(cls, part: object) -> object:
        if (
            isinstance(part, dict)
            and isinstance(kind := part.get("type"), str)
            and kind not in cls.text_types
        ):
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
    part_type: ClassVar[str] = "text"

    role: Literal["system", "developer", "user", "assistant"]
    content: _Parts
    name: ShortText | None = Field(None, description="Many chat templates leave it out")

    @field_validator("content", mode="before", json_schema_input_type=PromptText | _Parts)
    @classmethod
    def _text_or_parts(cls, content: object) -> object:
        return [{"type": cls.part_type, "text": content}] if isinstance(content, str) else content

    def parse(self) -> Message:
        content = "\n".join(part.text for part in self.content)
        return Message("system" if self.role == "developer" else self.role, content, self.name)
