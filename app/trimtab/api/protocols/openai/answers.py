"""Turn pieces into OpenAI's answer, whole or as a stream of chunks."""

import secrets
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pydantic import BaseModel, Field

from trimtab.api.pieces import Piece, Pieces
from trimtab.api.problems import OpenAiProblem, Problem
from trimtab.api.schemas.fields import DecisionId, is_none
from trimtab.api.schemas.policies import InterventionBody
from trimtab.errors import TrimtabError

C = TypeVar("C", bound=BaseModel)


class TotalUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Envelope(BaseModel, Generic[C]):
    id: str
    object: str
    created: int
    model: str = Field(description="The policy that was applied, or else the served model")
    choices: list[C]
    usage: TotalUsage | None = None
    seed: int | None = Field(None, exclude_if=is_none)
    interventions: list[InterventionBody] | None = Field(None, description="As applied", exclude_if=is_none)
    decision_id: DecisionId = None


@dataclass(frozen=True)
class Answer:
    """Builds OpenAI's answer from pieces. Its id is `prefix` and `suffix`, as in `chatcmpl-1f2e`."""

    pieces: Pieces
    model: str
    prefix: str
    suffix: str = field(default_factory=lambda: secrets.token_hex(12))
    created: int = field(default_factory=lambda: int(time.time()))

    async def whole(self, kind: str, shape: Callable[[Piece], C]) -> Envelope[C]:
        """Wait for every choice, and build the answer. `shape` makes a choice in the route's own form."""
        return self._envelope(kind, await self.pieces.whole(shape), first=True, with_usage=True)

    async def chunks(self, kind: str, shape: Callable[[Piece], C], with_usage: bool) -> AsyncIterator[str]:
        """Yield each chunk as JSON, and then `[DONE]`. The first has `seed` and `interventions`."""
        first = True
        try:
            async for piece in self.pieces:
                yield self._envelope(kind, [shape(piece)], first).model_dump_json()
                first = False
            if with_usage:
                yield self._envelope(kind, list[C](), first, with_usage).model_dump_json()
        except TrimtabError as error:
            yield OpenAiProblem.of(Problem.of(error)).model_dump_json()
        yield "[DONE]"

    def _envelope(self, kind: str, choices: list[C], first: bool, with_usage: bool = False) -> Envelope[C]:
        return Envelope(
            id=f"{self.prefix}-{self.suffix}",
            object=kind,
            created=self.created,
            model=self.model,
            choices=choices,
            usage=TotalUsage(**self.pieces.usage()) if with_usage else None,
            decision_id=next((vars(choice).get("decision_id") for choice in choices), None),
            **(self.pieces.replay() if first else {}),
        )
