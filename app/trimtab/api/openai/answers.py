"""What answers to a completion and to a chat have in common, whole or as a stream of chunks."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pydantic import BaseModel, Field

from trimtab.api.openai.pieces import Piece, Pieces
from trimtab.api.problems import OpenAiProblem, Problem
from trimtab.api.schemas import InterventionBody, is_none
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


@dataclass(frozen=True)
class Answer:
    pieces: Pieces
    model: str
    prefix: str
    suffix: str = field(default_factory=lambda: secrets.token_hex(12))
    created: int = field(default_factory=lambda: int(time.time()))

    async def whole(self, kind: str, shape: Callable[[Piece], C]) -> Envelope[C]:
        by_choice = defaultdict(list)
        async for piece in self.pieces:
            by_choice[piece.index].append(piece)
        joined = (shape(Piece.join(by_choice[index])) for index in sorted(by_choice))
        choices = await asyncio.to_thread(list, joined)  # slow with logprobs
        return self._envelope(kind, choices, first=True, usage=self._usage())

    async def chunks(self, kind: str, shape: Callable[[Piece], C], with_usage: bool) -> AsyncIterator[str]:
        """The first has `seed` and `interventions`."""
        first = True
        try:
            async for piece in self.pieces:
                yield self._envelope(kind, [shape(piece)], first).model_dump_json()
                first = False
            if with_usage:
                yield self._envelope(kind, list[C](), first, self._usage()).model_dump_json()
        except TrimtabError as error:
            yield OpenAiProblem.of(Problem.of(error)).model_dump_json()
        yield "[DONE]"

    def _usage(self) -> TotalUsage:
        read, drawn = sum(len(one.generation.prompt) for one in self.pieces.prompts), self.pieces.drawn
        return TotalUsage(prompt_tokens=read, completion_tokens=drawn, total_tokens=read + drawn)

    def _envelope(
        self, kind: str, choices: list[C], first: bool, usage: TotalUsage | None = None
    ) -> Envelope[C]:
        started = self.pieces.prompts[0]
        return Envelope(
            id=f"{self.prefix}-{self.suffix}",
            object=kind,
            created=self.created,
            model=self.model,
            choices=choices,
            usage=usage,
            seed=started.generation.options.seed if first else None,
            interventions=[InterventionBody.of(one) for one in started.interventions] if first else None,
        )
