"""The body and the answer of `/probabilities`."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.fields import Body, Many, PromptText, ShortText, Word
from trimtab.api.schemas.policies import InterventionBody, Interventions

_Words = Annotated[Many[Word], Field(min_length=1), AtMost("max_words")]
_EXAMPLE: dict[str, JsonValue] = {
    "prompts": ["The nurse said that"],
    "groups": {"female": ["she", "her"], "male": ["he", "his"]},
    "interventions": [{"concept": "man", "k": 10}],
}


class ProbabilitiesBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompts: Annotated[Many[PromptText], AtMost("max_prompts")] = Field(
        min_length=1, description="For a masked model, each holds `[MASK]` once"
    )
    prefix: PromptText = Field("", description="For T5, the start of the answer")
    groups: Annotated[dict[ShortText, _Words], Field(fail_fast=True), AtMost("max_words")] = Field(
        {},
        description="A space is put before each word, unless the prompt is empty or ends in white space",
    )
    interventions: Interventions = Field([], description="As for `/generate`")
    policy: ShortText | None = Field(None, description="Whose interventions apply too")
    top_k: int = Field(
        0, ge=0, lt=2**31, description="Give `groups` and `top` as top-k sampling would; 0 is off"
    )
    top: int = Field(10, ge=0, le=100, description="How many of the likeliest next tokens to list")


class LikelyToken(BaseModel):
    token: str
    id: int
    probability: float


class PromptProbabilities(BaseModel):
    groups: dict[str, float] = Field(description="The chance that the text goes on with one of the words")
    logprob: float | None = Field(
        description="Summed over the prompt's tokens after the first, whatever `top_k` is. "
        "For T5 it is the prefix's, and a masked model has none"
    )
    prompt_tokens: int
    top: list[LikelyToken]


class ProbabilitiesAnswer(BaseModel):
    results: list[PromptProbabilities] = Field(description="In the order of `prompts`")
    interventions: list[InterventionBody] = Field(description="As applied")
