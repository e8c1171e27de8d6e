"""`/v1/completions` continues one or more prompts, in OpenAI's shape."""

from typing import Annotated, ClassVar, Self

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from trimtab.api.dependencies import Caller, Cleanup, KeyPolicy, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.protocols.openai.answers import Answer, Envelope, Piece, Pieces
from trimtab.api.protocols.openai.requests import RESPONSES, TAGS, GenerationBody
from trimtab.api.responses import event_stream
from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.completion import Reports
from trimtab.api.schemas.fields import Many, PromptText
from trimtab.api.schemas.generation import MaxTokens
from trimtab.engine.writer import FinishReason
from trimtab.errors import UnsupportedParameter
from trimtab.model.tokenizer import Tokenizer

router = APIRouter(prefix="/v1", tags=[*TAGS], route_class=JsonRoute)

_Prompts = Annotated[Many[PromptText], Field(min_length=1), AtMost("max_n")]
_EXAMPLE: dict[str, JsonValue] = {
    "model": "openai-community/gpt2",
    "prompt": "Once upon a time",
    "interventions": [{"concept": "football", "k": 20}],
    "seed": 1,
}


class CompletionBody(GenerationBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    only_at: ClassVar = {**GenerationBody.only_at, "echo": [False], "suffix": [""]}

    prompt: _Prompts = Field([""], description="Each of several has `n` choices")
    max_tokens: MaxTokens = 16
    logprobs: int | None = Field(None, ge=0, le=20, description="With this many of the likeliest tokens")
    best_of: int = Field(1, description="Only 1, or `n`")

    @field_validator("prompt", mode="before", json_schema_input_type=PromptText | _Prompts)
    @classmethod
    def _one_or_many_texts(cls, prompt: object) -> object:
        if isinstance(prompt, list) and prompt and isinstance(prompt[0], int | list):
            raise UnsupportedParameter("prompt: send text. Trimtab takes no token numbers.", field="prompt")
        return [prompt] if isinstance(prompt, str) else prompt

    @model_validator(mode="after")
    def _no_choice_is_dropped(self) -> Self:
        if self.best_of not in (1, self.n):
            raise UnsupportedParameter("best_of: Trimtab returns every choice. Use n.", field="best_of")
        return self


class TextLogprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int] = Field(description="In characters, from the start of the prompt")

    @classmethod
    def of(cls, piece: Piece, prompt: str, tokenizer: Tokenizer) -> Self:
        return cls(
            tokens=[_spelled(one.data) for one in piece.tokens],
            token_logprobs=[one.logprobs.drawn for one in piece.tokens],
            top_logprobs=[
                {_spelled(tokenizer.bytes_of(token)): logprob for token, logprob in one.logprobs.top}
                | {_spelled(one.data): one.logprobs.drawn}
                for one in piece.tokens
            ],
            text_offset=[len(prompt) + one.offset for one in piece.tokens],
        )


def _spelled(data: bytes) -> str:
    """Spell a token's bytes as text.

    Part of a character is escaped as OpenAI does it, so that no two tokens share a key in `top_logprobs`.
    """
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


class TextChoice(Reports):
    index: int
    text: str
    finish_reason: FinishReason | None
    logprobs: TextLogprobs | None


@router.post("/completions", response_model=Envelope[TextChoice], responses=RESPONSES)
async def create_completion(
    body: CompletionBody, service: TheService, key_policy: KeyPolicy, caller: Caller, cleanup: Cleanup
) -> Envelope[TextChoice] | Response:
    """`interventions`, `guards`, `balance`, `top_k`, `repetition_penalty` and `exclusive` are Trimtab's."""
    model = service.model
    asked, options = (
        body.policy_request(model.name, key_policy, caller),
        body.options(body.max_tokens, body.logprobs),
    )
    active = await service.inference.generate(body.prompt, asked, options, cleanup)

    def shape(piece: Piece) -> TextChoice:
        prompt = body.prompt[piece.index // body.n]
        logprobs = None if body.logprobs is None else TextLogprobs.of(piece, prompt, model.tokenizer)
        return TextChoice(
            index=piece.index,
            text=piece.text,
            finish_reason=piece.finish_reason,
            logprobs=logprobs,
            **dict(piece.reports),
        )

    answer = Answer(Pieces(active, model.tokenizer, chat=False), asked.policy or model.name, "cmpl")
    if body.stream:
        return event_stream(answer.chunks("text_completion", shape, body.stream_options.include_usage))
    return await answer.whole("text_completion", shape)
