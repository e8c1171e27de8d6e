"""LiteLLM's generic guardrail: its proxy asks here whether to block or rewrite a prompt or answer."""

import asyncio
import re
from collections.abc import Sequence
from copy import deepcopy
from os.path import commonprefix
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from trimtab.api.dependencies import Caller, KeyPolicy, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import INFERENCE_ERRORS, documented
from trimtab.api.protocols.openai.requests import MOST_MESSAGES, MOST_PARTS, OpenAiBody
from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.completion import GuardReport
from trimtab.api.schemas.fields import DecisionId, Many, ShortText, User, is_none
from trimtab.errors import KeyIsPinned, NoGuards, PolicyNotFound, UnsupportedParameter
from trimtab.guards.conversation import Conversation
from trimtab.guards.guard_set import GuardSet
from trimtab.guards.records import Record
from trimtab.guards.redaction import Redactor
from trimtab.guards.texts import as_said, prose, redactable, strings, whole_texts
from trimtab.policy import Asker, Policy
from trimtab.sentences.labelled import NOT_TEXT
from trimtab.upstream.request import check_unjudged, unjudged_messages

router = APIRouter(tags=["Other protocols"], route_class=JsonRoute)

PATH = "/beta/litellm_basic_guardrail_api"
_EXAMPLE: dict[str, JsonValue] = {"input_type": "request", "texts": ["Only an idiot would write this."]}
_REWRITES_CALLS = (1, 112)  # the first release of LiteLLM that is known to
_CANNOT_REWRITE = "A tool call must be redacted, which LiteLLM does from release 1.112 on."
_Objects = Annotated[Many[Annotated[dict[str, Any], Field(max_length=100)]], Field(max_length=MOST_MESSAGES)]


class _Sender(OpenAiBody):
    model_config = ConfigDict(extra="ignore")

    user_api_key_end_user_id: User = None
    user_api_key_user_id: User = None


class GuardrailBody(OpenAiBody):
    """LiteLLM sends more, such as the caller's headers, which is ignored."""

    model_config = ConfigDict(extra="ignore", json_schema_extra={"examples": [_EXAMPLE]})

    input_type: Literal["request", "response"]
    texts: Many[Annotated[str, AtMost("max_characters")]] = Field([], max_length=MOST_PARTS)
    structured_messages: _Objects = Field(
        [], description="They tell which of a request's texts are the operator's"
    )
    litellm_version: ShortText | None = None
    request_data: _Sender = _Sender()
    tool_calls: _Objects = Field([])
    tools: _Objects = Field([])
    images: Many[Annotated[str, AtMost("max_body_bytes")]] = Field([], max_length=MOST_PARTS)
    additional_provider_specific_params: Annotated[dict[str, Any], Field(max_length=100)] = Field(
        {}, description="The proxy's callers can write these, so they choose no policy"
    )

    def check_policy(self, applied: str) -> None:
        """Refuse a body that names another policy, since whoever configured that expects it to apply."""
        if self.additional_provider_specific_params.get("policy") not in (None, applied):
            raise UnsupportedParameter(
                "additional_provider_specific_params cannot choose a policy, because a caller can overwrite "
                "them. Pin the guardrail's key to the policy, or name it in the header X-Trimtab-Policy."
            )

    @property
    def user(self) -> str | None:
        return self.request_data.user_api_key_end_user_id or self.request_data.user_api_key_user_id

    @property
    def ignores_rewritten_calls(self) -> bool:
        release = tuple(map(int, re.findall(r"\d+", self.litellm_version or "")[:2]))
        return bool(release) and release < _REWRITES_CALLS

    def conversation(self, policy: Policy, guard_set: GuardSet, key_policy: str | None) -> Conversation:
        """Raise `UnsupportedParameter` if a request holds what the policy's guards cannot judge."""
        messages, trusting = self.structured_messages, policy.trusts_system_messages(key_policy)
        check_unjudged(policy, guard_set, unjudged_messages([*messages, {"images": self.images}], trusting))
        known = {text for message in messages for _, text in strings(message)}
        calls = [call for call in self.tool_calls if any(text not in known for _, text in prose(call))]
        fields = {
            "prompt": [text for text in self.texts if not known.issuperset(one for _, one in strings(text))],
            "tool_calls": calls,
            "tools": [] if "tools" in policy.allow_unjudged else self.tools,
        }
        return Conversation(guard_set, messages, fields, trusting)


class GuardrailAnswer(BaseModel):
    action: Literal["NONE", "BLOCKED", "GUARDRAIL_INTERVENED"]
    blocked_reason: str | None = Field(None, exclude_if=is_none)
    texts: list[str] | None = Field(None, description="These four replace the request's", exclude_if=is_none)
    structured_messages: list[dict[str, Any]] | None = Field(None, exclude_if=is_none)
    tool_calls: list[dict[str, Any]] | None = Field(None, exclude_if=is_none)
    tools: list[dict[str, Any]] | None = Field(None, exclude_if=is_none)
    stream_holdback_chars: list[int] | None = Field(
        None, description="How much of each text's end a stream must not send yet", exclude_if=is_none
    )
    guards: list[GuardReport] = []
    decision_id: DecisionId = None


@router.post(
    PATH,
    responses=documented(*INFERENCE_ERRORS, NoGuards, PolicyNotFound, KeyIsPinned),
)
async def guardrail(
    body: GuardrailBody,
    service: TheService,
    key_policy: KeyPolicy,
    caller: Caller,
    named: Annotated[
        ShortText | None,
        Header(alias="X-Trimtab-Policy", description="Left out, the key's, or else `moderation`"),
    ] = None,
) -> GuardrailAnswer:
    """A `request` is judged by the policy's guards on prompts, and a `response` by those on answers.

    The key may be in `x-api-key`. What is redacted or left out comes back with `GUARDRAIL_INTERVENED`.
    """

    def prepare() -> tuple[GuardSet, Conversation | None]:
        stored = service.policies.for_guardrail(named, key_policy)
        body.check_policy(stored.name)
        guard_set = service.detection.guard_set(stored.policy, Asker(stored.name, caller, body.user))
        is_request = body.input_type == "request"
        return guard_set, body.conversation(stored.policy, guard_set, key_policy) if is_request else None

    try:
        guard_set, conversation = await asyncio.to_thread(prepare)
    except UnsupportedParameter as error:  # a proxy that is set to fail open would let an error pass
        return GuardrailAnswer(action="BLOCKED", blocked_reason=error.detail)
    record = Record(await conversation.hear()) if conversation else await _judge_response(body, guard_set)
    findings, fields = record.prompt.findings or record.answer, dict[str, Any](action="NONE")
    if blocking := guard_set.flagging(findings):
        fields = {"action": "BLOCKED", "blocked_reason": _reason(guard_set, blocking, bool(conversation))}
    elif conversation and conversation.changed:
        fields = _rewritten_request(body, conversation)
    elif not conversation and guard_set.answer_redactor:
        fields = await _redacted_response(body, guard_set, guard_set.answer_redactor)
    if findings:
        await guard_set.conclude(record)
        fields["decision_id"] = guard_set.decision_id(record)
    return GuardrailAnswer(**fields, guards=[GuardReport.of(one) for one in guard_set.results(record)])


async def _judge_response(body: GuardrailBody, guard_set: GuardSet) -> Record:
    def read() -> tuple[list[str], list[str]]:
        each = [[*strings({"tool_calls": body.tool_calls})], *([*strings(text)] for text in body.texts)]
        return [one for its in each for one in whole_texts(its)], [
            one for its in each for one in as_said(its)
        ]

    texts, said = await asyncio.to_thread(read)
    return Record(answer=await guard_set.judge_answer(texts), written=said)


def _reason(guard_set: GuardSet, blocking: Sequence[int], is_request: bool) -> str:
    flagged = [guard_set.applied[at].name for at in blocking if guard_set.guards[at].action == "block"]
    why = f"was flagged for: {', '.join(flagged)}" if flagged else "is on none of the allowed topics"
    return guard_set.refusal(blocking) or f"The {'prompt' if is_request else 'answer'} {why}."


def _rewritten_request(body: GuardrailBody, heard: Conversation) -> dict[str, Any]:
    """LiteLLM takes the messages where it can, and else the texts and calls, whose number must not change."""
    lists: dict[str, Any] = deepcopy({"texts": body.texts, "tool_calls": body.tool_calls})
    for _, text in redactable(strings(lists)):
        if (new := heard.replacements.get(text)) is not None:
            text.put(new)
    lists |= {"structured_messages": heard.messages, "tools": heard.fields["tools"]}
    return {"action": "GUARDRAIL_INTERVENED"} | {name: its for name, its in lists.items() if its}


async def _redacted_response(body: GuardrailBody, guard_set: GuardSet, redactor: Redactor) -> dict[str, Any]:
    """The texts may be those of a stream so far, whose ends can still become something to redact."""
    lists: dict[str, Any] = deepcopy({"texts": body.texts, "tool_calls": body.tool_calls})
    changed = await redactor.rewrite([redactable(strings(lists))])
    if lists["tool_calls"] != body.tool_calls and body.ignores_rewritten_calls:
        return {"action": "BLOCKED", "blocked_reason": _CANNOT_REWRITE}
    final = await asyncio.to_thread(lambda: [text[: guard_set.held(text).ready()] for text in body.texts])
    pairs = zip(
        lists["texts"], await redactor.redacted([NOT_TEXT.sub("\ufffd", one) for one in final]), strict=True
    )
    held = [len(whole) - len(commonprefix([whole, start])) for whole, start in pairs]  # noqa: RUF071
    rewritten = {name: its for name, its in lists.items() if its and changed}
    return {
        "action": "GUARDRAIL_INTERVENED" if changed else "NONE",
        "stream_holdback_chars": held,
    } | rewritten
