"""`/detect`: which concepts a text shows, and where."""

import asyncio

from fastapi import APIRouter

from trimtab.api.dependencies import Caller, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import INFERENCE_ERRORS, documented
from trimtab.api.schemas.detection import (
    DetectAnswer,
    DetectBody,
    Detected,
)
from trimtab.detection.findings import Finding

router = APIRouter(tags=["Detection"], route_class=JsonRoute)


@router.post("/detect", responses=documented(*INFERENCE_ERRORS))
async def detect(body: DetectBody, service: TheService, caller: Caller) -> DetectAnswer:
    """The model reads each text once, however many concepts there are."""
    specs = [entry.parse() for entry in body.concepts]
    results, applied = await service.detection.detect(body.texts, specs, body.spans, caller)

    def result(findings: list[Finding]) -> dict[str, Detected]:
        return {
            entry.concept: Detected(**vars(finding), threshold=used.threshold, version=used.version)
            for entry, used, finding in zip(body.concepts, applied, findings, strict=True)
        }

    return DetectAnswer(results=await asyncio.to_thread(lambda: list(map(result, results))))
