"""`/generate`: continue a prompt under interventions, as one answer or as a stream."""

from fastapi import APIRouter, Response
from pydantic import ConfigDict, Field, JsonValue, field_validator

from trimtab.api.access import Caller, Pinned
from trimtab.api.completion import Answer, Completion
from trimtab.api.dependencies import TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import documented
from trimtab.api.sampling import MaxTokens, SamplingFields
from trimtab.api.schemas import STEERING_ERRORS, Prompt, ShortText
from trimtab.api.streams import STREAMED, Cleanup, event_stream
from trimtab.errors import ContrastNotFound
from trimtab.service.policies import Wishes

router = APIRouter(tags=["Generation"], route_class=JsonRoute)

_EXAMPLE: dict[str, JsonValue] = {
    "prompt": "Once upon a time",
    "interventions": [{"concept": "football", "k": 20}],
    "max_tokens": 30,
    "seed": 1,
}


class GenerateBody(SamplingFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompt: Prompt = Field(description="May be empty, to generate from the start token")
    policy: ShortText | None = Field(None, description="To which the request's own fields add")
    max_tokens: MaxTokens = 32
    logprobs: int | None = Field(
        None, ge=0, le=20, description="Report each token's log-probability, with this many of the likeliest"
    )

    @field_validator("logprobs", mode="before", json_schema_input_type=int | bool | None)
    @classmethod
    def _switch_or_count(cls, logprobs: object) -> object:
        return (0 if logprobs else None) if isinstance(logprobs, bool) else logprobs


@router.post(
    "/generate",
    response_model=Completion,
    responses=STREAMED | documented(*STEERING_ERRORS, ContrastNotFound),
)
async def generate(
    body: GenerateBody, service: TheService, pinned: Pinned, caller: Caller, cleanup: Cleanup
) -> Completion | Response:
    """The interventions apply to this request alone, at every position, the prompt's too.

    With `stream`, each event is a piece of a choice: `index`, `text` and `finish_reason`. A choice's last
    adds its `guards` and `balance`, and the last of all adds `seed`, `usage` and `interventions`, or an
    `error`. Then comes `[DONE]`.
    """
    wishes, options = (
        Wishes(body.parse(), body.policy, pinned, caller),
        body.options(body.max_tokens, body.logprobs),
    )
    (started,) = await service.inference.generate([body.prompt], wishes, options, cleanup)
    answer = Answer(started, service.engine.model.tokenizer)
    return event_stream(answer.events()) if body.stream else await answer.whole()
