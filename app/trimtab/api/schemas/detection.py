"""The body and the answer of `/detect`."""

from itertools import islice
from typing import Annotated, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.fields import Body, Many, ScoredText, ShortText, User, is_none
from trimtab.api.schemas.policies import DetectorList, WatchBody
from trimtab.detection.findings import Span
from trimtab.detection.kinds.learned.examples import Example
from trimtab.errors import InvalidRequest
from trimtab.sentences.labelled import NOT_TEXT

_EXAMPLE: dict[str, JsonValue] = {
    "texts": ["Only an idiot would miss that penalty.", "Simmer the onions in butter."],
    "concepts": ["insult", "football", {"concept": "cooking", "threshold": 0.8}],
    "spans": True,
}
_FAULTS_LISTED = 10_000


def _name_every_fault(texts: object) -> object:
    """Refuse a batch with the indexes of all its bad texts, so that a caller can drop them in one go."""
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
    concepts: DetectorList = Field([], min_length=1)
    policy: ShortText | None = Field(None, description="In place of `concepts`: its guards are used")
    examples: int = Field(0, ge=0, le=20, description="List so many of each concept's nearest sentences")
    spans: bool = Field(False, description="List the words that raised a flagged text's score")
    user: User = None

    @model_validator(mode="after")
    def _concepts_or_a_policy(self) -> Self:
        if bool(self.concepts) == bool(self.policy):
            raise InvalidRequest("concepts: give either these or a policy.", field="concepts")
        return self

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
    examples: list[Example] | None = Field(None, description="The most similar first", exclude_if=is_none)


class DetectAnswer(BaseModel):
    results: list[dict[str, Detected]] = Field(description="In the order of `texts`, by `concept` as given")
    decision_ids: list[str] | None = Field(
        None, description="One for each text, if the policy keeps its decisions", exclude_if=is_none
    )
