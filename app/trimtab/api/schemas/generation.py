"""The body of `/generate`, with the sampling fields that OpenAI's routes share."""

import secrets
from typing import Annotated

from pydantic import ConfigDict, Field, JsonValue, field_validator

from trimtab.api.schemas.fields import Many, PromptText, ShortText, User
from trimtab.api.schemas.policies import PolicyFields
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Options

_EXAMPLE: dict[str, JsonValue] = {
    "prompt": "Once upon a time",
    "interventions": [{"concept": "football", "k": 20}],
    "max_tokens": 30,
    "seed": 1,
}

MaxTokens = Annotated[int, Field(ge=1, lt=2**31)]
_Stops = Annotated[Many[ShortText], Field(max_length=16)]
_TokenKey = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]
_Bias = Annotated[dict[_TokenKey, Annotated[float, Field(ge=-100, le=100)]], Field(max_length=1024)]


class SamplingFields(PolicyFields):
    temperature: float = Field(1.0, ge=0, le=100, description="0 is greedy")
    top_k: int = Field(10, ge=0, lt=2**31, description="0 is off")
    top_p: float = Field(1.0, gt=0, le=1)
    repetition_penalty: float = Field(1.0, ge=0.01, le=100, description="As in transformers; 1 is off")
    frequency_penalty: float = Field(
        0, ge=-2, le=2, description="Taken from a token's logit for each time that it is in the answer"
    )
    presence_penalty: float = Field(0, ge=-2, le=2, description="Taken from it once")
    logit_bias: _Bias = Field({}, description="Added to logits, by the tokens' numbers")
    seed: int | None = Field(None, ge=-(2**63), lt=2**64, description="Left out, one is drawn and returned")
    n: int = Field(1, ge=1, description="How many choices")
    stop: _Stops = Field([], description="Text ends before the first of these")
    stream: bool = Field(False, description="Answer with server-sent events")
    exclusive: bool = Field(False, description="Run alone, so that a replay is the same to the last bit")
    user: User = None

    @field_validator("stop", mode="before", json_schema_input_type=_Stops | ShortText | None)
    @classmethod
    def _one_or_many(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else [] if stop is None else stop

    def options(self, max_tokens: int, logprobs: int | None) -> Options:
        return Options(
            max_tokens=max_tokens,
            seed=secrets.randbits(31) if self.seed is None else self.seed,
            sampling=Sampling(
                self.repetition_penalty,
                self.temperature,
                self.top_k,
                self.top_p,
                self.frequency_penalty,
                self.presence_penalty,
                tuple((int(token), bias) for token, bias in self.logit_bias.items()),
            ),
            n=self.n,
            stop=tuple(self.stop),
            logprobs=logprobs,
            exclusive=self.exclusive,
            stream=self.stream,
        )


class GenerateBody(SamplingFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompt: PromptText = Field(description="May be empty, to generate from the start token")
    policy: ShortText | None = Field(None, description="To which the request's own fields add")
    max_tokens: MaxTokens = 32
    logprobs: int | None = Field(
        None, ge=0, le=20, description="Report each token's log-probability, with this many of the likeliest"
    )

    @field_validator("logprobs", mode="before", json_schema_input_type=int | bool | None)
    @classmethod
    def _switch_or_count(cls, logprobs: object) -> object:
        return (0 if logprobs else None) if isinstance(logprobs, bool) else logprobs
