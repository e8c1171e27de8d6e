"""`/v1/moderations` scores texts with a policy's guards, and reports each guard as a category."""

import asyncio
import re
import secrets
from collections.abc import Sequence
from itertools import compress
from typing import Annotated, Literal, Self

from fastapi import APIRouter
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, TypeAdapter

from trimtab.api.dependencies import Caller, KeyPolicy, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import INFERENCE_ERRORS, documented
from trimtab.api.protocols.openai.requests import MOST_PARTS, TAGS, OpenAiBody, TextPart
from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.fields import DecisionId, Many, ScoredText, ShortText, User
from trimtab.api.schemas.policies import DetectorList
from trimtab.concepts.starters import ABUSE
from trimtab.detection.findings import Finding
from trimtab.errors import NoGuards, PolicyNotFound, UnsupportedParameter
from trimtab.policy import Policy, PolicyRequest

router = APIRouter(prefix="/v1", tags=[*TAGS], route_class=JsonRoute)

_EXAMPLE: dict[str, JsonValue] = {"input": ["Only an idiot would write this."], "guards": ["insult"]}
_FIXED = (
    "harassment", "harassment/threatening", "hate", "hate/threatening", "illicit", "illicit/violent",
    "self-harm", "self-harm/instructions", "self-harm/intent", "sexual", "sexual/minors", "violence",
    "violence/graphic",
)  # fmt: skip
_BY_SPELLING = {re.sub("[/-]", "_", category): category for category in _FIXED}


class ScoredPart(TextPart):
    text: ScoredText


_Texts = Annotated[Many[ScoredText], Field(min_length=1), AtMost("max_texts")]
_Parts = Annotated[Many[ScoredPart], Field(max_length=MOST_PARTS)]
_PARTS = TypeAdapter(_Parts)


def _texts(given: object) -> object:
    """Turn `input` into a list of texts. A string is one text, and so is a whole list of parts."""
    if isinstance(given, list) and given and isinstance(given[0], dict):
        return ["\n".join(part.text for part in _PARTS.validate_python(given))]
    return [given] if isinstance(given, str) else given


class ModerationBody(OpenAiBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    input: Annotated[_Texts, BeforeValidator(_texts, json_schema_input_type=ScoredText | _Texts | _Parts)]
    model: ShortText | None = Field(
        None, description="A policy. One of OpenAI's models means the policy `moderation`"
    )
    guards: DetectorList = Field([], description="Beside the policy's")
    user: User = None


class Moderation(BaseModel):
    flagged: bool
    categories: dict[str, bool | None] = Field(
        description="Null if it is `unchecked`, and false would mislead"
    )
    category_scores: dict[str, float] = Field(description="0 if unchecked, which says nothing")
    category_applied_input_types: dict[str, list[Literal["text"]]] = Field(description="Empty if unchecked")
    unchecked: list[str] = Field(description="OpenAI's categories that no guard fills")
    decision_id: DecisionId = None

    @classmethod
    def of(
        cls, categories: Sequence[Sequence[str]], findings: Sequence[Finding], blocking: Sequence[bool]
    ) -> Self:
        """Build one text's result, from the categories that each guard fills.

        Where several guards fill one category, any flag and the top score count. A guard that only reports
        flags its categories, and not the text.
        """
        flags, scores = dict[str, bool | None].fromkeys(_FIXED), dict.fromkeys(_FIXED, 0.0)
        for its, finding in zip(categories, findings, strict=True):
            for category in its:
                flags[category] = flags.get(category) or finding.flagged
                scores[category] = max(scores.get(category, 0), finding.score)
        unchecked = [category for category, flag in flags.items() if flag is None]
        # OpenAI's schema allows null only for `illicit`. The risk to strict clients is worth it only for a
        # narrower category of one that is flagged.
        for category in unchecked:
            if not (category.startswith("illicit") or flags[category.partition("/")[0]]):
                flags[category] = False
        return cls(
            flagged=any(finding.flagged for finding in compress(findings, blocking)),
            categories=flags,
            category_scores=scores,
            category_applied_input_types={one: [] if one in unchecked else ["text"] for one in flags},
            unchecked=unchecked,
        )


def _categories(names: Sequence[str]) -> list[list[str]]:
    """Each concept's categories: that of its name, and a starter's own, unless another has their name."""
    own = [_BY_SPELLING.get(re.sub("[.-]", "_", name.lower()), name) for name in names]
    more = (ABUSE[name].categories if name in ABUSE else () for name in names)
    return [[first, *(one for one in its if one not in own)] for first, its in zip(own, more, strict=True)]


class Moderations(BaseModel):
    id: str
    model: str = Field(description="The policy that was applied, or else the served model")
    results: list[Moderation]
    unchecked: list[str] = Field(description="As in each result")
    decision_id: DecisionId = None


@router.post(
    "/moderations",
    responses=documented(
        *INFERENCE_ERRORS, NoGuards, PolicyNotFound, UnsupportedParameter, protocol="openai"
    ),
)
async def create_moderation(
    body: ModerationBody, service: TheService, key_policy: KeyPolicy, caller: Caller
) -> Moderations:
    """The policy is the key's, else the one that `model` names, else the one named `moderation`.

    Every text is read to its end. A concept fills the fixed category of its name, with `_` for `/`.
    """
    asked = PolicyRequest(
        Policy(guards=tuple(guard.parse() for guard in body.guards)),
        body.model,
        key_policy,
        caller,
        body.user,
    )
    name, policy = await asyncio.to_thread(service.policies.for_moderation, asked)
    checked = await service.detection.check(body.input, policy, asked.under(name))
    categories = _categories([one.name for one in checked.applied])
    blocking = [guard.action != "report" and not guard.shadow for guard in policy.guards]
    results = await asyncio.to_thread(
        lambda: [Moderation.of(categories, its, blocking) for its in checked.findings]
    )
    for result, decision_id in zip(results, checked.decision_ids or (), strict=False):
        result.decision_id = decision_id
    return Moderations(
        id=f"modr-{secrets.token_hex(12)}",
        model=name or service.loaded.models.model,
        results=results,
        unchecked=results[0].unchecked,
        decision_id=results[0].decision_id,
    )
