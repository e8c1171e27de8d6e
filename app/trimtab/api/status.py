"""`/info` and `/metrics`: what is served, and how busy it is."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from trimtab.api.dependencies import TheService
from trimtab.api.problems import documented
from trimtab.engine.scheduler import Load
from trimtab.settings import Limits

router = APIRouter(tags=["Status"])


class Info(BaseModel):
    version: str
    model: str
    fingerprint: str = Field(description="Of the weights and the tokenizer")
    device: str
    dtype: str
    cuda_graphs: bool = Field(description="False on a CPU, or if they failed their check at start")
    writes: bool = Field(description="False for an encoder, which only ranks and detects")
    context_length: int
    units: int
    limits: Limits
    load: Load


@router.get("/info", responses=documented())
async def info(service: TheService, request: Request) -> Info:
    """The model, the limits, and how busy the engine is."""
    model = service.engine.model
    return Info(
        version=request.app.version,
        model=model.name,
        fingerprint=model.fingerprint,
        device=str(model.device),
        dtype=model.precision,
        cuda_graphs=service.engine.uses_graphs,
        writes=model.family.writes,
        context_length=model.context,
        units=model.units.count,
        limits=Limits(**{name: getattr(service.settings, name) for name in Limits.model_fields}),
        load=service.engine.load,
    )


@router.get("/metrics", response_class=PlainTextResponse, responses=documented())
def metrics(service: TheService) -> PlainTextResponse:
    """This server's, in Prometheus's text format."""
    return PlainTextResponse(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
