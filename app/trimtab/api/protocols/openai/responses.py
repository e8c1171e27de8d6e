"""`/v1/responses` answers a conversation, in OpenAI's newer protocol. It stores nothing."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

from fastapi import APIRouter, Response
from pydantic import ValidationError

from trimtab.api.dependencies import Caller, Cleanup, KeyPolicy, TheService
from trimtab.api.pieces import Pieces
from trimtab.api.protocols.openai.relayed import Call, RelayedRoute
from trimtab.api.protocols.openai.requests import RESPONSES, TAGS
from trimtab.api.protocols.openai.response_body import RelayedResponseBody, ResponseBody
from trimtab.api.protocols.openai.response_events import (
    ECHOED,
    CallPiece,
    ModelResponse,
    Progress,
    ResponseBuilder,
)
from trimtab.api.schemas.completion import Reports
from trimtab.errors import UpstreamFailed
from trimtab.model.chat import Chat
from trimtab.upstream.choices import is_content, written
from trimtab.upstream.relay import Streamed
from trimtab.upstream.server import Reply

_FAILED = ("abort", "error", "insufficient_system_resource")  # vLLM's, OpenRouter's and DeepSeek's reasons


class _Route(RelayedRoute):
    async def relay(self, call: Call, body: dict[str, Any]) -> Response:
        asked = await call.validate(RelayedResponseBody, body)
        answer = await call.ask(chat := asked.as_chat(), chat=True)
        if _wants_the_newer_limit(answer) and "max_tokens" in chat:
            chat["max_completion_tokens"] = chat.pop("max_tokens")
            answer = await call.ask(chat, chat=True)
        if isinstance(answer, Reply) and answer.status >= 400:
            return Response(answer.body, answer.status, answer.headers)
        builder = ResponseBuilder(call.stored.name, {name: body[name] for name in ECHOED if body.get(name)})
        if asked.stream:
            return builder.stream(_of_upstream(answer), answer.headers)
        whole = await builder.whole(_of_upstream(answer))
        escaped = json.dumps(whole.model_dump())  # which half of a surrogate pair survives
        return Response(escaped, headers=answer.headers, media_type="application/json")


def _wants_the_newer_limit(answer: Reply | Streamed) -> bool:
    """Ollama knows only `max_tokens`, which OpenAI's reasoning models refuse. So that is tried first."""
    words = (b"unsupported_parameter", b"max_completion_tokens")
    return isinstance(answer, Reply) and answer.status == 400 and all(word in answer.body for word in words)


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
    progress = _of_served_model(Pieces(active, model.tokenizer, "chat"))
    builder = ResponseBuilder(asked.policy or model.name)
    return builder.stream(progress) if body.stream else await builder.whole(progress)


async def _of_served_model(pieces: Pieces) -> AsyncIterator[Progress]:
    async for piece in pieces:
        yield Progress(piece.text, piece.finish_reason, dict(piece.reports))
    yield Progress(fields=pieces.replay(), usage=pieces.usage())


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
    choice, *_ = chunk.get("choices") or [{}]
    if error := chunk.get("error") or choice.get("error"):
        raise UpstreamFailed(f"The upstream failed: {json.dumps(error)}")
    if (reason := choice.get("finish_reason")) in _FAILED:
        raise UpstreamFailed(f"The upstream broke its answer off, with the finish_reason {reason}.")
    text = "".join(text for path, text in written(choice) if is_content(path) or path == ("refusal",))
    try:
        fields = Reports.model_validate(choice).model_dump()
    except ValidationError:  # the upstream has a field of the same name
        fields = {}
    usage = chunk.get("usage") if isinstance(chunk.get("usage"), dict) else None
    return Progress(text, reason and str(reason), fields, usage, list(_calls(choice)))


def _calls(choice: dict[str, Any]) -> Iterator[CallPiece]:
    match choice.get("message") or choice.get("delta"):
        case {"tool_calls": list(calls)}:
            for place, call in enumerate(calls):
                match call:
                    case {"function": dict(function)}:
                        index, arguments = call.get("index"), function.get("arguments") or ""
                        yield CallPiece(
                            index if isinstance(index, int) else place,
                            str(call.get("id") or ""),
                            str(function.get("name") or ""),
                            arguments if isinstance(arguments, str) else json.dumps(arguments),
                        )
