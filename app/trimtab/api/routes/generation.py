"""`/generate` continues a prompt, and `/probabilities` says exactly what the model expects after one."""

from fastapi import APIRouter, Response

from trimtab.api.dependencies import Caller, Cleanup, KeyPolicy, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import STEERING_ERRORS, documented
from trimtab.api.responses import STREAMED, event_stream
from trimtab.api.schemas.completion import Answer, Completion
from trimtab.api.schemas.generation import GenerateBody
from trimtab.api.schemas.policies import InterventionBody
from trimtab.api.schemas.probabilities import (
    LikelyToken,
    ProbabilitiesAnswer,
    ProbabilitiesBody,
    PromptProbabilities,
)
from trimtab.errors import ContrastNotFound
from trimtab.policy import Policy, PolicyRequest

router = APIRouter(tags=["Generation"], route_class=JsonRoute)


@router.post(
    "/generate",
    response_model=Completion,
    responses=STREAMED | documented(*STEERING_ERRORS, ContrastNotFound),
)
async def generate(
    body: GenerateBody, service: TheService, key_policy: KeyPolicy, caller: Caller, cleanup: Cleanup
) -> Completion | Response:
    """The interventions apply to this request alone, at every position, the prompt's too.

    With `stream`, each event is a piece of a choice: `index`, `text` and `finish_reason`. A choice's last
    adds its `guards` and `balance`, and the last of all adds `seed`, `usage` and `interventions`, or an
    `error`. Then comes `[DONE]`.
    """
    asked, options = (
        PolicyRequest(body.parse(), body.policy, key_policy, caller),
        body.options(body.max_tokens, body.logprobs),
    )
    (active,) = await service.inference.generate([body.prompt], asked, options, cleanup)
    answer = Answer(active, service.model.tokenizer)
    return event_stream(answer.events()) if body.stream else await answer.whole()


@router.post("/probabilities", responses=documented(*STEERING_ERRORS))
async def probabilities(
    body: ProbabilitiesBody, service: TheService, key_policy: KeyPolicy, caller: Caller
) -> ProbabilitiesAnswer:
    """A word of several tokens has the product of their probabilities."""
    asked = PolicyRequest(
        Policy(tuple(one.parse() for one in body.interventions)), body.policy, key_policy, caller
    )
    results, applied = await service.prediction.probabilities(
        body.prompts, body.groups, asked, body.top_k, body.top, body.prefix
    )
    decode = service.model.tokenizer.decode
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
