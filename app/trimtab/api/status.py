"""`/info` and `/health`: what is served, and whether it works."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from trimtab.api.dependencies import TheService
from trimtab.api.problems import documented
from trimtab.engine.scheduler import Load
from trimtab.errors import DatabaseUnavailable, EngineStopped
from trimtab.settings import Limits

router = APIRouter(tags=["Status"])


class Info(BaseModel):
    version: str
    model: str
    fingerprint: str = Field(description="Of the weights and the tokenizer")
    device: str
    dtype: str
    context_length: int
    units: int
    limits: Limits
    load: Load


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/info")
async def info(service: TheService, request: Request) -> Info:
    """The model, the limits, and how busy the engine is."""
    model = service.engine.model
    return Info(
        version=request.app.version,
        model=model.name,
        fingerprint=model.fingerprint,
        device=str(model.device),
        dtype=str(model.dtype).removeprefix("torch."),
        context_length=model.context,
        units=model.units.count,
        limits=Limits(**{name: getattr(service.limits, name) for name in Limits.model_fields}),
        load=service.engine.load,
    )


@router.get("/health/live", responses=documented(EngineStopped))
async def live(service: TheService) -> Health:
    """Fails once the engine has; restart the process."""
    service.engine.check_alive()
    return Health()


@router.get("/health/ready", responses=documented(EngineStopped, DatabaseUnavailable))
def ready(service: TheService) -> Health:
    """The engine is running and the database answers. Concepts may still be ranking."""
    service.engine.check_alive()
    service.database.check()
    return Health()
