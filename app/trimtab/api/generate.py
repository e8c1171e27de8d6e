"""`/generate`: continue a prompt under interventions, as one answer or as a stream."""

import secrets
from collections.abc import AsyncIterator
from contextlib import ExitStack, closing
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic import ConfigDict, Field, JsonValue, field_validator

from trimtab.api.completion import Answer, Completion
from trimtab.api.contrasts import ContrastBody, parse_contrast
from trimtab.api.dependencies import TheService
from trimtab.api.problems import documented
from trimtab.api.schemas import INFERENCE_ERRORS, Body, InterventionBody, Many, ShortText, Text, WatchEntry
from trimtab.engine.generation import Options
from trimtab.engine.sampling import Sampling
from trimtab.errors import ContrastNotFound

router = APIRouter(tags=["Generation"])

_EXAMPLE: dict[str, JsonValue] = {
    "prompt": "Once upon a time",
    "interventions": [{"concept": "football", "k": 20}],
    "max_tokens": 30,
    "seed": 1,
}


class GenerateBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompt: Text = Field(description="May be empty, to generate from the start token")
    interventions: Many[InterventionBody] = Field([], description="They combine; their order does not matter")
    guards: Many[WatchEntry] = Field([], description="Text that one of their detectors flags is never sent")
    balance: ContrastBody | None = Field(None, description="Draw the first of its words with even chances")
    max_tokens: int = Field(32, ge=1, lt=2**31)
    temperature: float = Field(1.0, ge=0, le=100, description="0 is greedy")
    top_k: int = Field(10, ge=0, lt=2**31, description="0 is off")
    top_p: float = Field(1.0, gt=0, le=1)
    repetition_penalty: float = Field(1.0, ge=0.01, le=100, description="As in transformers; 1 is off")
    seed: int | None = Field(None, ge=-(2**63), lt=2**64, description="Left out, one is drawn and returned")
    n: int = Field(1, ge=1, description="How many choices")
    stop: Many[ShortText] = Field([], max_length=16, description="Text ends before the first of these")
    logprobs: int | None = Field(
        None, ge=0, le=20, description="Report each token's log-probability, with this many of the likeliest"
    )
    stream: bool = Field(False, description="Answer with server-sent events")
    exclusive: bool = Field(False, description="Run alone, so that a replay is the same to the last bit")

    @field_validator("stop", mode="before", json_schema_input_type=list[str] | str | None)
    @classmethod
    def _one_or_many(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else [] if stop is None else stop

    @field_validator("logprobs", mode="before", json_schema_input_type=int | bool | None)
    @classmethod
    def _switch_or_count(cls, logprobs: object) -> object:
        return (0 if logprobs else None) if isinstance(logprobs, bool) else logprobs

    def options(self) -> Options:
        return Options(
            max_tokens=self.max_tokens,
            seed=secrets.randbits(31) if self.seed is None else self.seed,
            sampling=Sampling(self.repetition_penalty, self.temperature, self.top_k, self.top_p),
            n=self.n,
            stop=tuple(self.stop),
            logprobs=self.logprobs,
            exclusive=self.exclusive,
            stream=self.stream,
        )


async def _until_answered() -> AsyncIterator[ExitStack]:
    """Closed after the answer, even if the client leaves before a stream's first event."""
    with ExitStack() as stack:
        yield stack


@router.post(
    "/generate",
    response_model=Completion,
    responses={200: {"content": {"text/event-stream": {}}}} | documented(*INFERENCE_ERRORS, ContrastNotFound),
)
async def generate(
    body: GenerateBody, service: TheService, cleanup: Annotated[ExitStack, Depends(_until_answered)]
) -> Completion | Response:
    """The interventions apply to this request alone, at every position, the prompt's too.

    With `stream`, each event is a piece of a choice: `index`, `text` and `finish_reason`. A choice's last
    adds its `guards` and `balance`, and the last of all adds `seed`, `usage` and `interventions`, or an
    `error`. Then comes `[DONE]`.
    """
    interventions = [intervention.parse() for intervention in body.interventions]
    watches = [guard.parse() for guard in body.guards]
    balance = None if body.balance is None else parse_contrast(body.balance)
    started = await service.inference.generate(body.prompt, interventions, watches, balance, body.options())
    cleanup.enter_context(closing(started))
    answer = Answer(started, service.engine.model.tokenizer)
    if body.stream:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return EventSourceResponse(
            (format_sse_event(data_str=e) async for e in answer.events()), 200, headers
        )
    return await answer.whole()
