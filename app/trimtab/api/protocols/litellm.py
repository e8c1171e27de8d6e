"""LiteLLM's generic guardrail: its proxy asks here whether to block each prompt and each answer."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from trimtab.api.dependencies import Caller, KeyPolicy, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import INFERENCE_ERRORS, documented
from trimtab.api.protocols.openai.requests import MOST_MESSAGES, MOST_PARTS, OpenAiBody
from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.completion import GuardReport
from trimtab.api.schemas.fields import DecisionId, Many, ShortText, is_none
from trimtab.errors import KeyIsPinned, NoGuards, PolicyNotFound, UnsupportedParameter
from trimtab.guards.guard_set import GuardSet, Record, Target
from trimtab.policy import Policy
from trimtab.upstream.messages import field_texts, judged, message_texts, unjudged_in
from trimtab.upstream.request import check_unjudged
from trimtab.upstream.texts import strings, whole_texts

router = APIRouter(tags=["Other protocols"], route_class=JsonRoute)

PATH = "/beta/litellm_basic_guardrail_api"
_EXAMPLE: dict[str, JsonValue] = {"input_type": "request", "texts": ["Only an idiot would write this."]}
_Objects = Annotated[Many[Annotated[dict[str, Any], Field(max_length=100)]], Field(max_length=MOST_MESSAGES)]


class GuardrailBody(OpenAiBody):
    """LiteLLM sends more, such as the caller's name and headers, which is ignored."""

    model_config = ConfigDict(extra="ignore", json_schema_extra={"examples": [_EXAMPLE]})

    input_type: Literal["request", "response"]
    texts: Many[Annotated[str, AtMost("max_characters")]] = Field([], max_length=MOST_PARTS)
    structured_messages: _Objects = Field(
        [], description="They tell which of a request's texts are the operator's"
    )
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

    def judged_texts(self, policy: Policy, guard_set: GuardSet, key_policy: str | None) -> list[str]:
        """Raise `UnsupportedParameter` if a prompt holds what the policy's guards cannot judge."""
        texts, skipped = whole_texts(strings({"tool_calls": self.tool_calls})), set[str | None]()
        if self.input_type == "request":
            messages = judged(self.structured_messages, policy.trusts_system_messages(key_policy))
            check_unjudged(policy, guard_set, unjudged_in([*messages, {"images": self.images}]))
            texts += message_texts(messages, policy.blocked_text)
            texts += [] if "tools" in policy.allow_unjudged else field_texts(self.tools)
            # What is in a message has just been read, unless that is the operator's.
            contents = [one.get("content") for one in self.structured_messages]
            skipped = {policy.blocked_text, *(text for _, text in strings(contents))}
        for text in self.texts:
            texts += whole_texts(strings(text)) if text not in skipped else []
        return list({(type(text), text): text for text in texts}.values())


class GuardrailAnswer(BaseModel):
    action: Literal["NONE", "BLOCKED"]
    blocked_reason: str | None = Field(None, exclude_if=is_none)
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

    The key may be in `x-api-key`. No text is rewritten, because LiteLLM would stream the original anyway.
    """

    def prepare() -> tuple[Policy, GuardSet, list[str]]:
        stored = service.policies.for_guardrail(named, key_policy)
        body.check_policy(stored.name)
        guard_set = service.detection.guard_set(stored.policy, stored.name, caller)
        return stored.policy, guard_set, body.judged_texts(stored.policy, guard_set, key_policy)

    try:
        policy, guard_set, texts = await asyncio.to_thread(prepare)
    except UnsupportedParameter as error:  # a proxy that is set to fail open would let an error pass
        return GuardrailAnswer(action="BLOCKED", blocked_reason=error.detail)
    target: Target = "prompt" if body.input_type == "request" else "answer"
    findings = await guard_set.judge(target, texts)
    record = Record(prompt=findings) if target == "prompt" else Record(answer=findings)
    answer = GuardrailAnswer(action="NONE", guards=[GuardReport.of(one) for one in guard_set.results(record)])
    if findings:
        await guard_set.conclude(record)
        answer.decision_id = guard_set.decision_id(record)
    if names := ", ".join(one.name for one in guard_set.flagging(findings)):
        answer.action = "BLOCKED"
        answer.blocked_reason = policy.blocked_text or f"The {target} was flagged for: {names}."
    return answer
