"""What requests for a completion and for a chat have in common."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic import Field, JsonValue, field_validator, model_validator

from trimtab.api.problems import documented
from trimtab.api.sampling import SamplingFields
from trimtab.api.schemas import STEERING_ERRORS, Body, ShortText, Text
from trimtab.api.streams import STREAMED
from trimtab.errors import ContrastNotFound, UnsupportedParameter
from trimtab.service.policies import Wishes

TAGS = ["OpenAI's protocol"]
RESPONSES = STREAMED | documented(*STEERING_ERRORS, ContrastNotFound, UnsupportedParameter, openai=True)


class OpenAiBody(Body):
    """As in OpenAI's protocol, null means the default."""

    only_at: ClassVar[Mapping[str, Sequence[JsonValue]]] = {}
    """Parameters that Trimtab cannot honour, each with the values at which it asks for nothing."""

    @model_validator(mode="before")
    @classmethod
    def _without_defaults(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        for name, harmless in cls.only_at.items():
            if body.get(name) is not None and body[name] not in harmless:
                raise UnsupportedParameter(
                    f"{name}: Trimtab cannot honour this parameter. Leave it out.", field=name
                )
        return {name: value for name, value in body.items() if value is not None and name not in cls.only_at}


class StreamOptions(OpenAiBody):
    only_at: ClassVar = {"include_obfuscation": [True, False]}  # padding, which no caller reads

    include_usage: bool = Field(False, description="End with a chunk that has `usage` and no choices")


class GenerationBody(OpenAiBody, SamplingFields):
    only_at: ClassVar[Mapping[str, Sequence[JsonValue]]] = {
        "frequency_penalty": [0],
        "presence_penalty": [0],
        "logit_bias": [{}],
    }

    model: ShortText = Field(description="The served model, or a policy")
    stream_options: StreamOptions = StreamOptions()
    user: Text | None = Field(None, description="Accepted, and not used")

    @field_validator("top_p", mode="before", json_schema_input_type=float)
    @classmethod
    def _zero_keeps_the_best_token(cls, top_p: object) -> object:
        return 1e-9 if top_p == 0 and top_p is not False else top_p

    def wishes(self, served: str, pinned: str | None) -> Wishes:
        return Wishes(self.parse(), None if self.model == served else self.model, pinned)
