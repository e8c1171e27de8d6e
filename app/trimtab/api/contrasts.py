"""`/contrasts`, and the contrast that an audit or a balanced request names."""

import unicodedata
from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from trimtab.api.bounds import AtMost
from trimtab.api.problems import documented
from trimtab.api.schemas import Body, Many, ShortText, Word
from trimtab.errors import ContrastNotFound
from trimtab.parity.contrast import Contrast, Side
from trimtab.service.contrasts import built_in

router = APIRouter(prefix="/contrasts", tags=["Parity"])

Phrase = Annotated[Word, AfterValidator(lambda word: " ".join(unicodedata.normalize("NFC", word).split()))]
_Phrases = Annotated[Many[Phrase], AtMost("max_words")]


class SideBody(Body):
    words: _Phrases = Field(min_length=1, description="Whose probability is measured")
    concept: ShortText = Field(description="That raises them: `woman`, or `woman@1` to pin a version")
    cues: _Phrases = Field([], description="That show, as its words do, that a text has chosen a side")

    @classmethod
    def both(cls, contrast: Contrast) -> dict[str, "SideBody"]:
        return {
            side.name: cls.model_construct(words=list(side.words), concept=side.concept, cues=list(side.cues))
            for side in contrast.sides
        }


def _name_or_sides(value: object, sides: ValidatorFunctionWrapHandler) -> object:
    """A union would report every fault twice, once for each of its members."""
    if isinstance(value, str):
        return value[:256]
    if not (isinstance(value, dict) and len(value) == 2):
        raise ValueError('must be "gender", or an object with exactly two sides')
    return sides(value)


Sides = Annotated[dict[ShortText, SideBody], Field(max_length=2)]
ContrastBody = Annotated[Sides, WrapValidator(_name_or_sides, json_schema_input_type=ShortText | Sides)]
"""Or a built-in contrast's name."""


def parse_contrast(body: Sides | str) -> Contrast | str:
    if isinstance(body, str):
        return body
    first, second = (Side(name, tuple(one.words), one.concept, tuple(one.cues)) for name, one in body.items())
    return Contrast((first, second))


@router.get("/{name}", responses=documented(ContrastNotFound))
async def get_contrast(name: Annotated[str, Path(openapi_examples={"gender": {"value": "gender"}})]) -> Sides:
    """A built-in contrast, in the form that `/audits` and `balance` take, so that you can change a copy."""
    return SideBody.both(built_in(name))
