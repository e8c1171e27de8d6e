"""`/v1/responses` answers a conversation in text, in OpenAI's newer protocol. It stores nothing."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Response
from pydantic import ConfigDict, Field, JsonValue, ValidationError, field_validator, model_validator

from trimtab.api.dependencies import Caller, Cleanup, KeyPolicy, TheService
from trimtab.api.protocols.openai.answers import Answer, Pieces
from trimtab.api.protocols.openai.relayed import Call, RelayedRoute
from trimtab.api.protocols.openai.requests import (
    MOST_MESSAGES,
    MOST_PARTS,
    RESPONSES,
    TAGS,
    ChatFields,
    MessageBody,
    TextPart,
)
from trimtab.api.protocols.openai.response_events import ModelResponse, Progress, ResponseBuilder
from trimtab.api.schemas.completion import Reports
from trimtab.api.schemas.fields import Many, PromptText
from trimtab.api.schemas.generation import MaxTokens
from trimtab.errors import UnsupportedParameter, UpstreamFailed
from trimtab.model.chat import Chat, Message
from trimtab.upstream.choices import is_content, written
from trimtab.upstream.relay import Streamed
from trimtab.upstream.server import Reply

_EXAMPLE: dict[str, JsonValue] = {
    "model": "openai-community/gpt2",
    "input": "What shall we do this weekend?",
    "max_output_tokens": 30,
    "seed": 1,
}


class InputPart(TextPart):
    text_types: ClassVar = ("input_text", "output_text")

    type: Literal["input_text", "output_text"]  # type: ignore[assignment]


class InputItem(MessageBody):
    part_type: ClassVar = "input_text"

    content: Annotated[Many[InputPart], Field(max_length=MOST_PARTS)]  # type: ignore[assignment]

    @model_validator(mode="before")
    @classmethod
    def _only_messages(cls, item: object) -> object:
        if isinstance(item, dict) and isinstance(kind := item.get("type"), str) and kind != "message":
            raise UnsupportedParameter(
                f"input: Trimtab reads only messages, and an item has the type {kind[:40]!a}. It stores no "
                "responses, so set store to false, and your client will send their text.",
                field="input",
            )
        return item


_Items = Annotated[Many[InputItem], Field(min_length=1, max_length=MOST_MESSAGES)]


class ResponseBody(ChatFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    only_at: ClassVar = {
        "access_programs": [],
        "background": [False],
        "background_options": [],
        "context_management": [[]],
        "conversation": [],
        "image": [],
        "include": [[], ["reasoning.encrypted_content"]],
        "moderation": [],
        "parallel_tool_calls": [True, False],
        "previous_response_id": [],
        "prompt": [],
        "reasoning": [{}, {"effort": "none"}, {"effort": "medium"}],
        "text": [{}, {"format": {"type": "text"}}],
        "tool_choice": ["none", "auto"],
        "tools": [[]],
        "top_logprobs": [0],
        "truncation": ["disabled"],
    }
    unused: ClassVar = [*ChatFields.unused, "max_tool_calls", "storage_routing", "store"]
    switched_off_by: ClassVar = {"tools": "tool_choice"}

    input: _Items
    instructions: PromptText | None = Field(None, description="A system message before the input")
    max_output_tokens: MaxTokens | None = Field(None, description="Left out, the limit `chat_tokens`")
    n: Literal[1] = 1

    @field_validator("input", mode="before", json_schema_input_type=PromptText | _Items)
    @classmethod
    def _text_or_items(cls, given: object) -> object:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def messages(self) -> list[Message]:
        opening = [Message("system", self.instructions)] if self.instructions else []
        return opening + [item.parse() for item in self.input]

    def as_chat(self) -> dict[str, Any]:
        """The same request in the protocol of `/v1/chat/completions`, with no default filled in."""
        own = {"input", "instructions", "max_output_tokens", "stream_options", "metadata"}
        chat = self.model_dump(include=self.model_fields_set - own)
        chat["messages"] = [{"role": one.role, "content": one.content} for one in self.messages]
        chat |= {"max_completion_tokens": self.max_output_tokens} if self.max_output_tokens else {}
        return chat | ({"stream_options": {"include_usage": True}} if self.stream else {})


class _Route(RelayedRoute):
    async def relay(self, call: Call, body: dict[str, Any]) -> Response:
        asked = await call.validate(ResponseBody, body)
        answer = await call.ask(asked.as_chat(), chat=True)
        if isinstance(answer, Reply) and answer.status >= 400:
            return Response(answer.body, answer.status, answer.headers)
        builder = ResponseBuilder(call.stored.name)
        if asked.stream:
            return builder.stream(_of_upstream(answer))
        return Response(
            (await builder.whole(_of_upstream(answer))).model_dump_json(), media_type="application/json"
        )


router = APIRouter(prefix="/v1", tags=[*TAGS], route_class=_Route)


@router.post("/responses", response_model=ModelResponse, responses=RESPONSES)
async def create_response(
    body: ResponseBody, service: TheService, key_policy: KeyPolicy, caller: Caller, cleanup: Cleanup
) -> ModelResponse | Response:
    """A chat in text, which takes Trimtab's own fields as `/v1/chat/completions` does."""
    model, most = service.model, body.max_output_tokens
    asked = body.policy_request(model.name, key_policy, caller)
    chat, options = (
        Chat(body.messages, body.chat_template_kwargs),
        body.options(most or service.settings.chat_tokens, None),
    )
    active = await service.inference.generate([chat], asked, options, cleanup, fit=not most)
    progress = _of_served_model(Answer(Pieces(active, model.tokenizer, chat=True), model.name, "resp"))
    builder = ResponseBuilder(asked.policy or model.name)
    return builder.stream(progress) if body.stream else await builder.whole(progress)


async def _of_served_model(answer: Answer) -> AsyncIterator[Progress]:
    async for piece in answer.pieces:
        yield Progress(piece.text, piece.finish_reason, dict(piece.reports))
    yield Progress(fields=answer.replay(), usage=answer.usage().model_dump())


async def _of_upstream(answer: Reply | Streamed) -> AsyncIterator[Progress]:
    if isinstance(answer, Reply):
        yield _progress(answer.body)
        return
    async for burst in answer.bursts():
        for data in burst:
            yield _progress(data)


def _progress(data: str | bytes) -> Progress:
    """Read a chat's answer or chunk, which has passed the guards. A refusal counts as its text."""
    chunk = json.loads(data)
    if error := chunk.get("error"):
        raise UpstreamFailed(f"The upstream failed: {json.dumps(error)}")
    choice, *_ = chunk.get("choices") or [{}]
    text = "".join(text for path, text in written(choice) if is_content(path) or path == ("refusal",))
    try:
        fields = Reports.model_validate(choice).model_dump()
    except ValidationError:  # the upstream has a field of the same name
        fields = {}
    reason, usage = choice.get("finish_reason"), chunk.get("usage")
    return Progress(text, reason and str(reason), fields, usage if isinstance(usage, dict) else None)
