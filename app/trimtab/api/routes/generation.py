"""`/generate` continues a prompt, and `/probabilities` says exactly what the model expects after one."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from trimtab.api.dependencies import Caller, Cleanup, KeyPolicy, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.pieces import Piece, Pieces
from trimtab.api.problems import STEERING_ERRORS, Problem, documented
from trimtab.api.responses import STREAMED, event_stream
from trimtab.api.schemas.completion import Choice, Completion, DrawnToken, ErrorEvent, LastEvent, TokenLogprob
from trimtab.api.schemas.generation import GenerateBody
from trimtab.api.schemas.policies import InterventionBody
from trimtab.api.schemas.probabilities import (
    LikelyToken,
    ProbabilitiesAnswer,
    ProbabilitiesBody,
    PromptProbabilities,
)
from trimtab.errors import ContrastNotFound, TrimtabError
from trimtab.model.tokenizer import Tokenizer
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
        PolicyRequest(body.parse(), body.policy, key_policy, caller, body.user),
        body.options(body.max_tokens, body.logprobs),
    )
    active = await service.inference.generate([body.prompt], asked, options, cleanup)
    pieces, shape = (
        Pieces(active, service.model.tokenizer, "drawn"),
        partial(_choice, service.model.tokenizer),
    )
    if body.stream:
        return event_stream(_events(pieces, shape, options.n))
    choices = await pieces.whole(shape)
    return Completion(choices=choices, decision_id=choices[0].decision_id, **_summary(pieces))


async def _events(pieces: Pieces, shape: Callable[[Piece], Choice], unfinished: int) -> AsyncIterator[str]:
    """Yield each event as JSON, and then `[DONE]`. An error in mid-stream becomes an event too."""
    try:
        async for piece in pieces:
            unfinished -= piece.finish_reason is not None
            event = shape(piece) if unfinished else LastEvent(**dict(shape(piece)), **_summary(pieces))
            yield event.model_dump_json()
    except TrimtabError as error:
        yield ErrorEvent(index=0, text="", finish_reason="error", error=Problem.of(error)).model_dump_json()
    yield "[DONE]"


def _summary(pieces: Pieces) -> dict[str, Any]:
    return pieces.replay() | {"usage": pieces.usage()}


def _choice(tokenizer: Tokenizer, piece: Piece) -> Choice:
    def entry(token: int, logprob: float) -> dict[str, Any]:
        return {"token": tokenizer.decode([token]), "id": token, "logprob": logprob}

    drawn = [
        DrawnToken(
            **entry(one.id, one.logprobs.drawn), top=[TokenLogprob(**entry(*its)) for its in one.logprobs.top]
        )
        for one in piece.tokens
        if one.logprobs
    ]
    own = {
        "index": piece.index,
        "text": piece.text,
        "finish_reason": piece.finish_reason,
        "logprobs": drawn or None,
    }
    return Choice(**dict(piece.reports) | own)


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
