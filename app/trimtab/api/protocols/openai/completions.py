"""`/v1/completions` continues one or more prompts, in OpenAI's shape."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Self

from fastapi import APIRouter, Response
from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    field_validator,
    model_validator,
)

from trimtab.api.dependencies import Caller, Cleanup, KeyPolicy, TheService
from trimtab.api.pieces import Offsets, Piece, Pieces, Token
from trimtab.api.protocols.openai.answers import Answer, Envelope
from trimtab.api.protocols.openai.relayed import RelayedRoute
from trimtab.api.protocols.openai.requests import RESPONSES, TAGS, GenerationBody
from trimtab.api.responses import event_stream
from trimtab.api.schemas.bounds import CONTEXT, AtMost
from trimtab.api.schemas.completion import Reports
from trimtab.api.schemas.fields import Many, PromptText
from trimtab.engine.writer import FinishReason
from trimtab.errors import InvalidRequest, UnsupportedParameter
from trimtab.model.tokenizer import Tokenizer
from trimtab.service.answering import ActiveGeneration
from trimtab.service.prompts import TokenIds


class _Route(RelayedRoute):
    chat: ClassVar[bool] = False


router = APIRouter(prefix="/v1", tags=[*TAGS], route_class=_Route)

_Tokens = Annotated[Many[Annotated[int, Field(ge=0)]], Field(min_length=1), AtMost(CONTEXT)]
_Prompt = Annotated[
    Annotated[PromptText, Tag("text")] | Annotated[_Tokens, Tag("tokens")],
    Discriminator(lambda prompt: "tokens" if isinstance(prompt, list) else "text"),
]
_Prompts = Annotated[Many[_Prompt], Field(min_length=1), AtMost("max_n")]
_EXAMPLE: dict[str, JsonValue] = {
    "model": "openai-community/gpt2",
    "prompt": "Once upon a time",
    "interventions": [{"concept": "football", "k": 20}],
    "seed": 1,
}


class CompletionBody(GenerationBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    only_at: ClassVar = {"suffix": [""]}

    prompt: _Prompts = Field(
        [""], description="Text or token numbers. Each of several prompts has `n` choices"
    )
    max_tokens: int = Field(16, ge=0, lt=2**31, description="0 needs `echo`")
    echo: bool = Field(False, description="Begin with the prompt, whose tokens get `logprobs` too")
    logprobs: int | None = Field(None, ge=0, le=20, description="With this many of the likeliest tokens")
    best_of: int = Field(1, description="Only 1, or `n`")

    @field_validator("prompt", mode="before", json_schema_input_type=PromptText | _Tokens | _Prompts)
    @classmethod
    def _one_or_many_prompts(cls, prompt: object) -> object:
        is_tokens = isinstance(prompt, list) and prompt and isinstance(prompt[0], int)
        return [prompt] if is_tokens or isinstance(prompt, str) else prompt

    @model_validator(mode="after")
    def _something_is_asked_for(self) -> Self:
        if not (self.max_tokens or self.echo):
            raise InvalidRequest("max_tokens: 0 asks for nothing, unless echo is true.", field="max_tokens")
        return self

    @model_validator(mode="after")
    def _no_choice_is_dropped(self) -> Self:
        if self.best_of not in (1, self.n):
            raise UnsupportedParameter("best_of: Trimtab returns every choice. Use n.", field="best_of")
        return self


class TextLogprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float | None] = Field(description="Null for a token that follows nothing")
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int] = Field(description="In characters, from the start of the prompt")

    @classmethod
    def of(cls, tokens: Sequence[Token], tokenizer: Tokenizer) -> Self:
        def likeliest(one: Token) -> dict[str, float] | None:
            if not one.logprobs:
                return None
            top = {_spelled(tokenizer.bytes_of(token)): logprob for token, logprob in one.logprobs.top}
            return top | {_spelled(one.data): one.logprobs.drawn}

        return cls(
            tokens=[_spelled(one.data) for one in tokens],
            token_logprobs=[one.logprobs.drawn if one.logprobs else None for one in tokens],
            top_logprobs=list(map(likeliest, tokens)),
            text_offset=[one.offset for one in tokens],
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
    """Trimtab adds the fields of a policy, and `top_k`, `repetition_penalty` and `exclusive`.

    If the policy names an `upstream_model`, the upstream answers. It gets any field that the guards allow.
    """
    model, scored = service.model, body.echo and body.logprobs is not None
    asked = body.policy_request(model.name, key_policy, caller)
    options = body.options(body.max_tokens, body.logprobs)
    prompts = [one if isinstance(one, str) else TokenIds(one) for one in body.prompt]
    active = await service.inference.generate(prompts, asked, options, cleanup, score_prompts=scored)
    begun = set[int]()

    def shape(piece: Piece) -> TextChoice:
        prompt, its = body.prompt[piece.index // body.n], active[piece.index // body.n]
        text, tokens = (
            piece.text,
            [replace(one, offset=len(its.prompt_text) + one.offset) for one in piece.tokens],
        )
        if body.echo and piece.index not in begun and not its.prompt_is_blocked:
            begun.add(piece.index)
            text = its.prompt_text + text
            tokens[:0] = _echoed(its, isinstance(prompt, str), model.tokenizer) if scored else []
        return TextChoice(
            index=piece.index,
            text=text,
            finish_reason=piece.finish_reason,
            logprobs=None if body.logprobs is None else TextLogprobs.of(tokens, model.tokenizer),
            **dict(piece.reports),
        )

    # Evaluation tools take all of an echo's tokens but the last for the prompt's, so that one must be there.
    pieces = Pieces(active, model.tokenizer, "echo" if body.echo else "text")
    answer = Answer(pieces, asked.policy or model.name, "cmpl")
    if body.stream:
        return event_stream(answer.chunks("text_completion", shape, body.stream_options.include_usage))
    return await answer.whole("text_completion", shape)


def _echoed(active: ActiveGeneration, is_text: bool, tokenizer: Tokenizer) -> list[Token]:
    """A prompt's tokens, without any that were put before the caller's text."""
    spelled = [tokenizer.bytes_of(token) for token in active.generation.prompt]
    added = (len(tokenizer.prefix) if active.prompt_text else len(spelled)) if is_text else 0
    spelled, offsets = spelled[added:], Offsets()
    if spelled and not active.prompt_text.startswith(" "):  # SentencePiece opens a text with a space
        spelled[0] = spelled[0].removeprefix(b" ")
    each = zip(
        active.generation.prompt[added:], spelled, [None, *active.prompt_logprobs][added:], strict=True
    )
    return [Token(token, data, offsets.of_next(data), its) for token, data, its in each]
