"""What stored resources have in common: pages of items, and waiting for a job."""

from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query, Response
from pydantic import BaseModel, ConfigDict

from trimtab.store.records import Audit, Version, Window

T = TypeVar("T")


class Record(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Items(Record, Generic[T]):
    items: list[T]
    total: int


async def _window(
    limit: Annotated[int, Query(ge=0, le=10_000)] = 100, offset: Annotated[int, Query(ge=0, lt=10**9)] = 0
) -> Window:
    return Window(limit, offset)


Paged = Annotated[Window, Depends(_window)]
Wait = Annotated[
    float,
    Query(
        ge=0,
        le=3600,
        description="Seconds to wait for the job to finish",
        openapi_examples={"Two minutes": {"value": 120}},
    ),
]


def pending(model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    return {202: {"model": model, "description": "Queued or running; `Location` says where to ask again"}}


def mark_pending(job: Version | Audit, location: str, response: Response) -> None:
    if not job.finished:
        response.status_code = 202
        response.headers["Location"] = location
