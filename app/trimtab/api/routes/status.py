"""`/info`, `/metrics` and `/health`: what is served, how busy it is, and whether it can take requests."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from trimtab.api.dependencies import TheService
from trimtab.api.problems import documented
from trimtab.api.schemas.status import Health, Info
from trimtab.errors import DatabaseUnavailable, EngineStopped
from trimtab.settings import Limits

router = APIRouter(tags=["Status"])
health_router = APIRouter(prefix="/health", tags=["Status"])
"""The routes that need no key."""


@router.get("/info", responses=documented())
async def info(service: TheService, request: Request) -> Info:
    """The model, the limits, how busy the engine is, and the caller's key."""
    loaded, status = service.loaded, service.loaded.writer.status
    model = service.model if loaded.has_model else None
    return Info(
        version=request.app.version,
        model=loaded.models.model,
        fingerprint=loaded.models.fingerprint,
        reader=loaded.models.reader,
        upstream=service.relaying.upstream.address if service.relaying else None,
        weights=service.settings.weights,
        device=status.device,
        dtype=status.precision,
        backend=status.backend,
        cuda_graphs=status.backend == "cuda_graphs",
        writes=bool(model and model.can_generate),
        context_length=loaded.writer.context,
        units=model.units.count if model else 0,
        blocks=len(model.stream.outputs) if model else 0,
        layers=list(model.family.layers) if model else [],
        limits=Limits(**{name: getattr(service.settings, name) for name in Limits.model_fields}),
        load=status.load,
        key=request.scope.get("auth"),
    )


@router.get("/metrics", response_class=PlainTextResponse, responses=documented())
def metrics(service: TheService) -> PlainTextResponse:
    """This server's, in Prometheus's text format."""
    return PlainTextResponse(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@health_router.get("/live", responses=documented(EngineStopped, public=True))
async def live(service: TheService, response: Response) -> Health:
    """Fails once the engine has; restart the process. `WWW-Authenticate` says that the rest needs a key."""
    service.loaded.check_alive()
    if service.keyring.locked:
        response.headers["WWW-Authenticate"] = "Bearer"
    return Health()


@health_router.get("/ready", responses=documented(EngineStopped, DatabaseUnavailable, public=True))
def ready(service: TheService) -> Health:
    """The engine is running and the database answers. Concepts may still be ranking."""
    service.loaded.check_alive()
    service.database.check()
    return Health(redis=("up" if service.redis.answers() else "down") if service.redis else None)
