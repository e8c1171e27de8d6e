"""`/detect`: which concepts a text shows, and where."""

import asyncio
from itertools import islice
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, field_validator

from trimtab.api.access import Caller
from trimtab.api.bounds import AtMost
from trimtab.api.dependencies import TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import documented
from trimtab.api.schemas import (
    INFERENCE_ERRORS,
    Body,
    Many,
    ScoredText,
    WatchBody,
    Watches,
    is_none,
)
from trimtab.errors import InvalidRequest
from trimtab.experts.detection.scanning import Finding
from trimtab.experts.detection.spans import Span
from trimtab.experts.sentences import NOT_TEXT

router = APIRouter(tags=["Detection"], route_class=JsonRoute)

_EXAMPLE: dict[str, JsonValue] = {
    "texts": ["Only an idiot would miss that penalty.", "Simmer the onions in butter."],
    "concepts": ["insult", "football", {"concept": "cooking", "threshold": 0.8}],
    "spans": True,
}
_FAULTS_LISTED = 10_000


def _name_every_fault(texts: object) -> object:
    """So that a caller can drop the bad texts of a batch in one go."""
    entries = enumerate(texts if isinstance(texts, list) else [])
    faults = (index for index, text in entries if not isinstance(text, str) or NOT_TEXT.search(text))
    if indexes := list(islice(faults, _FAULTS_LISTED)):
        raise InvalidRequest(
            f"texts[{indexes[0]}] is not a string, or holds NUL or a lone surrogate. "
            "indexes lists every such text.",
            indexes=indexes,
        )
    return texts


_Texts = Annotated[
    Many[ScoredText], Field(min_length=1), BeforeValidator(_name_every_fault), AtMost("max_texts")
]


class DetectBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    texts: _Texts = Field(description="Of any length; each is read to its end")
    concepts: Watches = Field(min_length=1)
    spans: bool = Field(False, description="List the words that raised a flagged text's score")

    @field_validator("concepts")
    @classmethod
    def _each_once(cls, concepts: list[WatchBody]) -> list[WatchBody]:
        if len({entry.concept for entry in concepts}) < len(concepts):
            raise ValueError("names a concept twice; to compare versions, write name@1 and name@2")
        return concepts


class Detected(BaseModel):
    score: float = Field(description="The chance that the text shows the concept, from even odds")
    flagged: bool
    threshold: float
    version: int
    spans: list[Span] | None = Field(
        None, description="In code points, with `end` exclusive. Empty unless flagged", exclude_if=is_none
    )


class DetectAnswer(BaseModel):
    results: list[dict[str, Detected]] = Field(description="In the order of `texts`, by `concept` as given")


@router.post("/detect", responses=documented(*INFERENCE_ERRORS))
async def detect(body: DetectBody, service: TheService, caller: Caller) -> DetectAnswer:
    """The model reads each text once, however many concepts there are."""
    watches = [entry.parse() for entry in body.concepts]
    results, watched = await service.detection.detect(body.texts, watches, body.spans, caller)

    def result(findings: list[Finding]) -> dict[str, Detected]:
        return {
            entry.concept: Detected(**vars(finding), threshold=used.threshold, version=used.version)
            for entry, used, finding in zip(body.concepts, watched, findings, strict=True)
        }

    return DetectAnswer(results=await asyncio.to_thread(lambda: list(map(result, results))))
