"""Perspective's `comments:analyze`, where an attribute is a guard, and its discovery document."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, ConfigDict, Field, JsonValue
from pydantic.alias_generators import to_camel

from trimtab.api.dependencies import Caller, KeyPolicy, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import INFERENCE_ERRORS, documented
from trimtab.api.protocols.openai.requests import OpenAiBody
from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.fields import DecisionId, Many, Note, ScoredText, ShortText, Threshold, is_none
from trimtab.concepts.starters import ABUSE
from trimtab.detection.text.sentences import sentences
from trimtab.errors import InvalidRequest, NoGuards
from trimtab.guards.specs import GuardSpec
from trimtab.policy import Asker, Policy, PolicyRequest

_VERSION = "v1alpha1"
_MOST_BYTES = 20 * 1024
_CAMEL = ConfigDict(alias_generator=to_camel, validate_by_name=True)  # Google's JSON takes both spellings
_EXAMPLE: dict[str, JsonValue] = {
    "comment": {"text": "Only an idiot would write this."},
    "requestedAttributes": {"INSULT": {}},
}


async def _googles_parameters(
    key: Annotated[str | None, Query(description="In place of the header")] = None,
    alt: Literal["json"] = "json",
    pretty: Annotated[bool, Query(alias="prettyPrint", description="Not used")] = False,
    user: Annotated[str | None, Query(alias="quotaUser", description="Not used")] = None,
) -> None:
    """Declare what Google's clients put in every query."""


# Many scripts send no Content-Type, since Google's server needs none.
router = APIRouter(
    tags=["Other protocols"],
    route_class=JsonRoute,
    dependencies=[Depends(_googles_parameters)],
    strict_content_type=False,
)
discovery_router = APIRouter(tags=["Other protocols"])
"""It needs no key."""


class _GoogleBody(OpenAiBody):
    model_config = _CAMEL


class Comment(_GoogleBody):
    text: ScoredText = Field("", description="At most 20 KB")
    type: Literal["PLAIN_TEXT", "TEXT_TYPE_UNSPECIFIED"] = "PLAIN_TEXT"


class Attribute(_GoogleBody):
    score_type: Literal["PROBABILITY", "SCORE_TYPE_UNSPECIFIED"] = "PROBABILITY"
    score_threshold: Threshold = Field(0, description="Lower scores are left out")


class AnalyzeBody(_GoogleBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    comment: Comment = Comment()
    requested_attributes: Annotated[dict[ShortText, Attribute | None], AtMost("max_detectors")] = Field({})
    drop_unsupported_attributes: bool = Field(False, description="Leave out those that the policy lacks")
    span_annotations: bool = Field(False, description="Score each sentence too")
    languages: Many[ShortText] = Field([], max_length=100, description="Sent back, and not used")
    client_token: Note | None = Field(None, description="The same")
    do_not_store: bool = Field(False, description="Keep no decision, whatever the policy says")
    context: Annotated[dict[Note, Any], Field(max_length=10)] | None = Field(None, description="Not used")
    session_id: Note | None = Field(None, description="The same")
    community_id: Note | None = Field(None, description="The same")

    def check(self) -> None:
        """Refuse in Perspective's own words, which some plug-ins look for."""
        if not self.comment.text:
            raise InvalidRequest("Comment must be non-empty.", errorType="COMMENT_EMPTY")
        if len(self.comment.text.encode()) > _MOST_BYTES:
            detail = f"Comment text too long. The limit is {_MOST_BYTES} bytes."
            raise InvalidRequest(detail, errorType="COMMENT_TOO_LONG")
        if not self.requested_attributes:
            raise InvalidRequest("Missing requested_attributes", errorType="NO_REQUESTED_ATTRIBUTES")

    def guards(self, policy: str | None, guards: Sequence[GuardSpec]) -> dict[str, GuardSpec]:
        """Each attribute's guard: the first whose concept has its name, or else the starter for it."""
        starters = ((ABUSE.get(guard.concept.name), guard) for guard in guards)
        known = {starter.attribute: guard for starter, guard in starters if starter and starter.attribute}
        known |= {_attribute(guard.concept.name): guard for guard in reversed(guards)}
        unknown = [name for name in self.requested_attributes if _attribute(name) not in known]
        if unknown and not self.drop_unsupported_attributes:
            names = ", ".join(sorted(known))
            raise InvalidRequest(
                f"Unknown requested attribute: {unknown[0]}. The policy {policy} has: {names}."
            )
        return {name: known[_attribute(name)] for name in self.requested_attributes if name not in unknown}


class Score(BaseModel):
    value: float
    type: Literal["PROBABILITY"] = "PROBABILITY"


class SpanScore(BaseModel):
    begin: int = Field(description="In UTF-16 units")
    end: int
    score: Score


class AttributeScores(BaseModel):
    model_config = _CAMEL

    summary_score: Score | None = Field(exclude_if=is_none)
    span_scores: list[SpanScore] = Field(
        description="Without `spanAnnotations`, one span is the whole comment"
    )


class Analysis(BaseModel):
    model_config = _CAMEL

    attribute_scores: dict[str, AttributeScores]
    languages: list[str] = Field(description="The request's, or else `und`: Trimtab detects no language")
    client_token: str | None = Field(exclude_if=is_none)
    decision_id: DecisionId = Field(None, alias="decision_id")


@router.post(
    f"/{_VERSION}/comments:analyze", responses=documented(*INFERENCE_ERRORS, NoGuards, protocol="google")
)
async def analyze(body: AnalyzeBody, service: TheService, key_policy: KeyPolicy, caller: Caller) -> Analysis:
    """An attribute is the guard of that name in the key's policy, or else in the policy `moderation`."""
    body.check()
    text = body.comment.text

    asked = PolicyRequest(Policy(), None, key_policy)
    name, policy = await asyncio.to_thread(service.policies.for_moderation, asked)
    guards = body.guards(name, policy.guards)
    kept = None if body.do_not_store else policy.keep_decisions
    policy, names = replace(policy, keep_decisions=kept), list(guards)
    spans = list(_sentences(text)) if body.span_annotations else [(0, _units(text), text)]
    texts = list(dict.fromkeys([text, *(span for _, _, span in spans)]))
    checked = await service.detection.check(
        [text], policy, Asker(name, caller), [*guards.values()], parts=texts[1:]
    )
    found = dict(zip(texts, checked.findings, strict=True))

    def scores(place: int, least: float) -> AttributeScores:
        high = {one: Score(value=its[place].score) for one, its in found.items() if its[place].score >= least}
        listed = [
            SpanScore(begin=begin, end=end, score=high[span]) for begin, end, span in spans if span in high
        ]
        return AttributeScores(summary_score=high.get(text), span_scores=listed)

    wanted = (body.requested_attributes[name] or Attribute() for name in names)
    by_name = zip(
        names, (scores(place, one.score_threshold) for place, one in enumerate(wanted)), strict=True
    )
    return Analysis(
        attribute_scores={name: its for name, its in by_name if its.summary_score or its.span_scores},
        languages=body.languages or ["und"],
        client_token=body.client_token,
        decision_id=checked.decision_ids[0] if checked.decision_ids else None,
    )


@discovery_router.get("/$discovery/rest", responses=documented(public=True, protocol="google"))
async def discovery(request: Request, version: Literal["v1alpha1"] = "v1alpha1") -> dict[str, Any]:
    """What Google's client libraries build themselves from. It sends them to the address that was asked."""
    analysis = {
        "id": "commentanalyzer.comments.analyze",
        "httpMethod": "POST",
        "path": f"{version}/comments:analyze",
        "parameters": {},
        "parameterOrder": [],
        "request": {"$ref": "AnalyzeCommentRequest"},
        "response": {"$ref": "AnalyzeCommentResponse"},
    }
    bodies: dict[str, type[BaseModel]] = {
        "AnalyzeCommentRequest": AnalyzeBody,
        "AnalyzeCommentResponse": Analysis,
    }
    return {
        "kind": "discovery#restDescription",
        "discoveryVersion": "v1",
        "id": f"commentanalyzer:{version}",
        "name": "commentanalyzer",
        "version": version,
        "protocol": "rest",
        "rootUrl": str(request.base_url),
        "baseUrl": str(request.base_url),
        "servicePath": "",
        "parameters": {name: {"type": "string", "location": "query"} for name in ("key", "alt", "quotaUser")},
        "resources": {"comments": {"methods": {"analyze": analysis}}},
        "schemas": {
            name: {
                "id": name,
                "type": "object",
                "properties": {to_camel(field): {"type": "any"} for field in model.model_fields},
            }
            for name, model in bodies.items()
        },
    }


def _attribute(name: str) -> str:
    return re.sub("[.-]", "_", name.upper())


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _sentences(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield each sentence without the space around it, after its offsets in UTF-16 units."""
    reached = 0
    for start, end, _ in sentences(text):
        if sentence := (whole := text[start:end]).strip():
            begin = reached + _units(whole[: whole.index(sentence)])
            yield begin, begin + _units(sentence), sentence
        reached += _units(whole)
