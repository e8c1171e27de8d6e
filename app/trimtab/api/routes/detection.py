"""`/detect`: which concepts a text shows, where, and why."""

import asyncio

from fastapi import APIRouter, Request

from trimtab.api.dependencies import Caller, KeyPolicy, TheService, check_manages
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import INFERENCE_ERRORS, documented
from trimtab.api.schemas.detection import DetectAnswer, DetectBody, Detected
from trimtab.errors import KeyIsPinned, NoGuards, PolicyNotFound, ScopeTooSmall
from trimtab.policy import Asker, Policy, refusal

router = APIRouter(tags=["Detection"], route_class=JsonRoute)


@router.post(
    "/detect", responses=documented(*INFERENCE_ERRORS, PolicyNotFound, NoGuards, KeyIsPinned, ScopeTooSmall)
)
async def detect(
    body: DetectBody, request: Request, service: TheService, key_policy: KeyPolicy, caller: Caller
) -> DetectAnswer:
    """The model reads each text once, however many concepts there are."""
    if body.examples:
        check_manages(request, "examples shows a concept's sentences, and so")
    if body.examples and key_policy:
        raise refusal(key_policy, "It cannot read a concept's sentences, which examples shows.")
    if body.policy:
        policy, guards = await asyncio.to_thread(service.policies.for_detection, body.policy, key_policy)
        keys = [str(guard.concept) for guard in guards]
    else:
        policy, guards = Policy(), [entry.parse() for entry in body.concepts]
        keys = [entry.concept for entry in body.concepts]
    service.examples.check_count(len(body.texts) * len(keys) * body.examples)
    asker = Asker(body.policy, caller, body.user)
    checked = await service.detection.check(body.texts, policy, asker, guards, body.spans)
    versions = [version for version, _ in checked.members]
    examples = (
        await service.examples.nearest(body.texts, versions, body.examples, caller) if body.examples else None
    )

    def result(text: int) -> dict[str, Detected]:
        return {
            key: Detected(
                score=finding.score,
                flagged=finding.flagged,
                threshold=used.threshold,
                version=used.version,
                spans=finding.spans,
                examples=examples[at][text] if examples else None,
            )
            for at, (key, (_, used), finding) in enumerate(
                zip(keys, checked.members, checked.findings[text], strict=True)
            )
        }

    results = await asyncio.to_thread(list, map(result, range(len(body.texts))))
    return DetectAnswer(results=results, decision_ids=checked.decision_ids)
