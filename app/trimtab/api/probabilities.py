"""`/probabilities`: what the model expects after a prompt, exactly, without sampling."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from trimtab.api.access import Caller, Pinned
from trimtab.api.bounds import AtMost
from trimtab.api.dependencies import TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import documented
from trimtab.api.schemas import (
    STEERING_ERRORS,
    Body,
    InterventionBody,
    Interventions,
    Many,
    Prompt,
    ShortText,
    Word,
)
from trimtab.service.policies import Wishes
from trimtab.store.records import Policy

router = APIRouter(tags=["Generation"], route_class=JsonRoute)

_Words = Annotated[Many[Word], Field(min_length=1), AtMost("max_words")]
_EXAMPLE: dict[str, JsonValue] = {
    "prompts": ["The nurse said that"],
    "groups": {"female": ["she", "her"], "male": ["he", "his"]},
    "interventions": [{"concept": "man", "k": 10}],
}


class ProbabilitiesBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompts: Annotated[Many[Prompt], AtMost("max_prompts")] = Field(min_length=1)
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
    logprob: float = Field(description="Summed over the prompt's tokens after the first, whatever `top_k` is")
    prompt_tokens: int
    top: list[LikelyToken]


class ProbabilitiesAnswer(BaseModel):
    results: list[PromptProbabilities] = Field(description="In the order of `prompts`")
    interventions: list[InterventionBody] = Field(description="As applied")


@router.post("/probabilities", responses=documented(*STEERING_ERRORS))
async def probabilities(
    body: ProbabilitiesBody, service: TheService, pinned: Pinned, caller: Caller
) -> ProbabilitiesAnswer:
    """A word of several tokens has the product of their probabilities."""
    wishes = Wishes(Policy(tuple(one.parse() for one in body.interventions)), body.policy, pinned, caller)
    results, applied = await service.prediction.probabilities(
        body.prompts, body.groups, wishes, body.top_k, body.top
    )
    decode = service.engine.model.tokenizer.decode
    return ProbabilitiesAnswer(
        results=[
            PromptProbabilities(
                groups=result.groups,
                logprob=result.logprob,
                prompt_tokens=result.prompt_tokens,
                top=[LikelyToken(token=decode([token]), id=token, probability=p) for token, p in result.top],
            )
            for result in results
        ],
        interventions=[InterventionBody.of(one) for one in applied],
    )
