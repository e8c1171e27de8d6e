"""The fields that every route for generation takes."""

import secrets
from typing import Annotated

from pydantic import Field, field_validator

from trimtab.api.policies import PolicyFields
from trimtab.api.schemas import Many, ShortText
from trimtab.engine.generation import Options
from trimtab.engine.sampling import Sampling

MaxTokens = Annotated[int, Field(ge=1, lt=2**31)]
_Stops = Annotated[Many[ShortText], Field(max_length=16)]


class SamplingFields(PolicyFields):
    temperature: float = Field(1.0, ge=0, le=100, description="0 is greedy")
    top_k: int = Field(10, ge=0, lt=2**31, description="0 is off")
    top_p: float = Field(1.0, gt=0, le=1)
    repetition_penalty: float = Field(1.0, ge=0.01, le=100, description="As in transformers; 1 is off")
    seed: int | None = Field(None, ge=-(2**63), lt=2**64, description="Left out, one is drawn and returned")
    n: int = Field(1, ge=1, description="How many choices")
    stop: _Stops = Field([], description="Text ends before the first of these")
    stream: bool = Field(False, description="Answer with server-sent events")
    exclusive: bool = Field(False, description="Run alone, so that a replay is the same to the last bit")

    @field_validator("stop", mode="before", json_schema_input_type=_Stops | ShortText | None)
    @classmethod
    def _one_or_many(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else [] if stop is None else stop

    def options(self, max_tokens: int, logprobs: int | None) -> Options:
        return Options(
            max_tokens=max_tokens,
            seed=secrets.randbits(31) if self.seed is None else self.seed,
            sampling=Sampling(self.repetition_penalty, self.temperature, self.top_k, self.top_p),
            n=self.n,
            stop=tuple(self.stop),
            logprobs=logprobs,
            exclusive=self.exclusive,
            stream=self.stream,
        )
