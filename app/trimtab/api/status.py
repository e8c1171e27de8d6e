"""`/info` and `/metrics`: what is served, and how busy it is."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from trimtab.api.dependencies import TheService
from trimtab.api.lists import Record
from trimtab.api.problems import documented
from trimtab.engine.scheduler import Load
from trimtab.settings import Limits
from trimtab.store.keys import Scope

router = APIRouter(tags=["Status"])


class Caller(Record):
    name: str
    scope: Scope
    policy: str | None = Field(description="The one that it is pinned to")


class Info(BaseModel):
    version: str
    model: str
    fingerprint: str = Field(description="Of the weights and the tokenizer")
    device: str
    dtype: str
    cuda_graphs: bool = Field(description="False on a CPU, or if they failed their check at start")
    writes: bool = Field(description="False for an encoder, which only ranks and detects")
    context_length: int = Field(description="The model's, or the cache's size if that is less")
    units: int
    blocks: int
    layers: list[str] = Field(description="Those of each block, whose outputs are the units")
    limits: Limits
    load: Load
    key: Caller | None = Field(description="The one that this request came with")


@router.get("/info", responses=documented())
async def info(service: TheService, request: Request) -> Info:
    """The model, the limits, how busy the engine is, and the caller's key."""
    model = service.engine.model
    return Info(
        version=request.app.version,
        model=model.name,
        fingerprint=model.fingerprint,
        device=str(model.device),
        dtype=model.precision,
        cuda_graphs=service.engine.uses_graphs,
        writes=model.family.writes,
        context_length=service.engine.context,
        units=model.units.count,
        blocks=len(model.stream.outputs),
        layers=list(model.family.layers),
        limits=Limits(**{name: getattr(service.settings, name) for name in Limits.model_fields}),
        load=service.engine.load,
        key=request.scope.get("auth"),
    )


@router.get("/metrics", response_class=PlainTextResponse, responses=documented())
def metrics(service: TheService) -> PlainTextResponse:
    """This server's, in Prometheus's text format."""
    return PlainTextResponse(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
