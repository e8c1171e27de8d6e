"""LiteLLM's generic guardrail: its proxy asks here whether to block each prompt and each answer."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from trimtab.api.dependencies import Caller, KeyPolicy, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import INFERENCE_ERRORS, documented
from trimtab.api.protocols.openai.requests import MOST_MESSAGES, MOST_PARTS, OpenAiBody
from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.completion import GuardReport
from trimtab.api.schemas.fields import DecisionId, Many, ShortText, is_none
from trimtab.detection.screen import Record, Screen, Target
from trimtab.errors import KeyIsPinned, NoGuards, PolicyNotFound, UnsupportedParameter
from trimtab.policy import Policy
from trimtab.upstream.request import check_unjudged, unjudged_parts
from trimtab.upstream.texts import OPERATORS, prompt_texts, strings, whole_texts

router = APIRouter(tags=["Other protocols"], route_class=JsonRoute)

PATH = "/beta/litellm_basic_guardrail_api"
_EXAMPLE: dict[str, JsonValue] = {"input_type": "request", "texts": ["Only an idiot would write this."]}
_Objects = Annotated[Many[Annotated[dict[str, Any], Field(max_length=100)]], Field(max_length=MOST_MESSAGES)]


class GuardrailOptions(OpenAiBody):
    model_config = ConfigDict(extra="ignore")

    policy: ShortText | None = Field(None, description="Left out, the key's, or else `moderation`")


class GuardrailBody(OpenAiBody):
    """LiteLLM sends more, such as the caller's name and headers, which is ignored."""

    model_config = ConfigDict(extra="ignore", json_schema_extra={"examples": [_EXAMPLE]})

    input_type: Literal["request", "response"]
    texts: Many[Annotated[str, AtMost("max_characters")]] = Field([], max_length=MOST_PARTS)
    structured_messages: _Objects = Field(
        [], description="They tell which of a request's texts are the operator's"
    )
    tool_calls: _Objects = Field([])
    images: Many[Annotated[str, AtMost("max_body_bytes")]] = Field([], max_length=MOST_PARTS)
    additional_provider_specific_params: GuardrailOptions = GuardrailOptions()

    def judged_texts(self, policy: Policy) -> list[str]:
        """Raise `UnsupportedParameter` if a prompt holds what the policy's guards cannot judge."""
        texts, history, skipped = whole_texts(strings({"tool_calls": self.tool_calls})), [], set[str | None]()
        if self.input_type == "request":
            check_unjudged(policy, unjudged_parts([*self.structured_messages, {"images": self.images}]))
            history = prompt_texts(self.structured_messages, policy.blocked_text)
            operators = [one for one in self.structured_messages if one.get("role") in OPERATORS]
            skipped = {policy.blocked_text, *(text for _, text in strings(operators))}
        for text in self.texts:
            texts += whole_texts(strings(text)) if text not in skipped else []
        return list(dict.fromkeys(history + texts))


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
    body: GuardrailBody, service: TheService, key_policy: KeyPolicy, caller: Caller
) -> GuardrailAnswer:
    """A `request` is judged by the policy's guards on prompts, and a `response` by those on answers.

    The key may be in `x-api-key`. No text is rewritten, because LiteLLM would stream the original anyway.
    """

    def prepare() -> tuple[Policy, Screen, list[str]]:
        stored = service.policies.for_guardrail(body.additional_provider_specific_params.policy, key_policy)
        policy = stored.policy
        return policy, service.detection.screen(policy, stored.name, caller), body.judged_texts(policy)

    try:
        policy, screen, texts = await asyncio.to_thread(prepare)
    except UnsupportedParameter as error:  # a proxy that is set to fail open would let an error pass
        return GuardrailAnswer(action="BLOCKED", blocked_reason=error.detail)
    target: Target = "prompt" if body.input_type == "request" else "answer"
    findings = await screen.judge(target, texts)
    record = Record(prompt=findings) if target == "prompt" else Record(answer=findings)
    answer = GuardrailAnswer(action="NONE", guards=[GuardReport.of(one) for one in screen.results(record)])
    if findings:
        screen.count(record)
        answer.decision_id = screen.decision_id(record)
    if names := ", ".join(one.name for one in screen.flagging(findings)):
        answer.action = "BLOCKED"
        answer.blocked_reason = policy.blocked_text or f"The {target} was flagged for: {names}."
    return answer
