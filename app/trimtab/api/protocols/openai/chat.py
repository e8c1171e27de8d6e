"""`/v1/chat/completions` answers a conversation, in OpenAI's shape."""

from typing import ClassVar, Literal, Self

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from trimtab.api.dependencies import Caller, Cleanup, KeyPolicy, TheService
from trimtab.api.pieces import Piece, Pieces
from trimtab.api.protocols.openai.answers import Answer, Envelope
from trimtab.api.protocols.openai.relayed import RelayedRoute
from trimtab.api.protocols.openai.requests import MOST_MESSAGES, RESPONSES, TAGS, ChatFields, MessageBody
from trimtab.api.responses import event_stream
from trimtab.api.schemas.completion import Reports
from trimtab.api.schemas.fields import Many, is_none
from trimtab.api.schemas.generation import MaxTokens
from trimtab.engine.writer import FinishReason
from trimtab.model.chat import Chat
from trimtab.model.tokenizer import Tokenizer

router = APIRouter(prefix="/v1", tags=[*TAGS], route_class=RelayedRoute)

_EXAMPLE: dict[str, JsonValue] = {
    "model": "openai-community/gpt2",
    "messages": [{"role": "user", "content": "What shall we do this weekend?"}],
    "interventions": [{"concept": "cooking"}],
    "max_completion_tokens": 30,
    "seed": 1,
}


class ChatBody(ChatFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    only_at: ClassVar = {
        "audio": [],
        "function_call": ["none", "auto"],
        "functions": [[]],
        "modalities": [["text"]],
        "moderation": [],
        "parallel_tool_calls": [True, False],
        "prediction": [],
        "reasoning_effort": ["none", "medium"],
        "response_format": [{"type": "text"}],
        "store": [False],
        "tool_choice": ["none", "auto"],
        "tools": [[]],
        "verbosity": ["medium"],
        "web_search_options": [],
    }
    switched_off_by: ClassVar = {"tools": "tool_choice", "functions": "function_call"}

    messages: Many[MessageBody] = Field(min_length=1, max_length=MOST_MESSAGES)
    max_completion_tokens: MaxTokens | None = Field(None, description="Left out, the limit `chat_tokens`")
    max_tokens: MaxTokens | None = Field(None, description="Its older name")
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        if self.max_tokens and self.max_completion_tokens not in (None, self.max_tokens):
            raise ValueError("max_tokens and max_completion_tokens differ")
        return self


class LikelyBytes(BaseModel):
    token: str
    logprob: float
    bytes: list[int]


class DrawnBytes(LikelyBytes):
    top_logprobs: list[LikelyBytes]


class ChatLogprobs(BaseModel):
    content: list[DrawnBytes]
    refusal: None = None

    @classmethod
    def of(cls, piece: Piece, tokenizer: Tokenizer) -> Self:
        def entry(data: bytes, logprob: float) -> LikelyBytes:
            return LikelyBytes(token=data.decode(errors="replace"), logprob=logprob, bytes=list(data))

        content = [
            DrawnBytes(
                **dict(entry(one.data, one.logprobs.drawn)),
                top_logprobs=[
                    entry(tokenizer.bytes_of(token), logprob) for token, logprob in one.logprobs.top
                ],
            )
            for one in piece.tokens
            if one.logprobs
        ]
        return cls(content=content)


class Reply(BaseModel):
    role: Literal["assistant"] | None = Field(description="In a stream, only at first", exclude_if=is_none)
    content: str


class ChatChoice(Reports):
    index: int
    message: Reply | None = Field(None, exclude_if=is_none)
    delta: Reply | None = Field(None, description="In a stream, in place of `message`", exclude_if=is_none)
    finish_reason: FinishReason | None
    logprobs: ChatLogprobs | None


@router.post("/chat/completions", response_model=Envelope[ChatChoice], responses=RESPONSES)
async def create_chat_completion(
    body: ChatBody, service: TheService, key_policy: KeyPolicy, caller: Caller, cleanup: Cleanup
) -> Envelope[ChatChoice] | Response:
    """Steered like any other prompt. A model with no chat template gets a plain transcript.

    If the policy names an `upstream_model`, the upstream answers. It gets any field that the guards allow.
    """
    model, most = service.model, body.max_completion_tokens or body.max_tokens
    options = body.options(most or service.settings.chat_tokens, body.top_logprobs if body.logprobs else None)
    asked = body.policy_request(model.name, key_policy, caller)
    chat = Chat([message.parse() for message in body.messages], body.chat_template_kwargs)
    active = await service.inference.generate([chat], asked, options, cleanup, fit=not most)

    def shape(piece: Piece) -> ChatChoice:
        later = body.stream and (piece.text or piece.finish_reason)
        reply = Reply(role=None if later else "assistant", content=piece.text)
        return ChatChoice(
            index=piece.index,
            message=None if body.stream else reply,
            delta=reply if body.stream else None,
            finish_reason=piece.finish_reason,
            logprobs=ChatLogprobs.of(piece, model.tokenizer) if body.logprobs else None,
            **dict(piece.reports),
        )

    answer = Answer(Pieces(active, model.tokenizer, "chat"), asked.policy or model.name, "chatcmpl")
    if body.stream:
        return event_stream(answer.chunks("chat.completion.chunk", shape, body.stream_options.include_usage))
    return await answer.whole("chat.completion", shape)
