"""What requests for a completion and for a chat have in common."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field, JsonValue, field_validator, model_validator

from trimtab.api.problems import documented
from trimtab.api.sampling import SamplingFields
from trimtab.api.schemas import STEERING_ERRORS, Body, Note, ShortText
from trimtab.api.streams import STREAMED
from trimtab.errors import ContrastNotFound, UnsupportedParameter
from trimtab.service.policies import Wishes

TAGS = ["OpenAI's protocol"]
RESPONSES = STREAMED | documented(*STEERING_ERRORS, ContrastNotFound, UnsupportedParameter, openai=True)
_Metadata = Annotated[dict[Note, Any], Field(max_length=1000)]


class OpenAiBody(Body):
    """As in OpenAI's protocol, null means the default."""

    only_at: ClassVar[Mapping[str, Sequence[JsonValue]]] = {}
    """Parameters that Trimtab cannot honour, each with the values at which it asks for nothing."""
    unused: ClassVar[Collection[str]] = ()
    """Those that change nothing in the answer, whatever their value."""
    switched_off_by: ClassVar[Mapping[str, str]] = {}
    """Those that ask for nothing where another parameter is "none"."""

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
    only_at: ClassVar[Mapping[str, Sequence[JsonValue]]] = {
        "frequency_penalty": [0],
        "presence_penalty": [0],
        "logit_bias": [{}],
    }
    # Hints about caching and cost.
    unused: ClassVar[Collection[str]] = [
        "cache_control",
        "prompt_cache_options",
        "prompt_cache_retention",
        "service_tier",
    ]

    model: ShortText = Field(description="The served model, or a policy")
    stream_options: StreamOptions = StreamOptions()
    user: Note | None = Field(None, description="Accepted, and not used")
    metadata: _Metadata | None = Field(None, description="The same")
    prompt_cache_key: Note | None = Field(None, description="The same")
    safety_identifier: Note | None = Field(None, description="The same")

    @field_validator("top_p", mode="before", json_schema_input_type=float)
    @classmethod
    def _zero_keeps_the_best_token(cls, top_p: object) -> object:
        return 1e-9 if top_p == 0 and top_p is not False else top_p

    def wishes(self, served: str, pinned: str | None, caller: str) -> Wishes:
        return Wishes(self.parse(), None if self.model == served else self.model, pinned, caller)
