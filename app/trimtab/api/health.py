"""`/health`: whether to restart this server, and whether to send it requests. Neither needs a key."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from trimtab.api.dependencies import TheService
from trimtab.api.problems import documented
from trimtab.api.schemas import is_none
from trimtab.errors import DatabaseUnavailable, EngineStopped

router = APIRouter(prefix="/health", tags=["Status"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    redis: Literal["up", "down"] | None = Field(
        None, description="In readiness, if one is set. Every route works without it", exclude_if=is_none
    )


@router.get("/live", responses=documented(EngineStopped, public=True))
async def live(service: TheService, response: Response) -> Health:
    """Fails once the engine has; restart the process. `WWW-Authenticate` says that the rest needs a key."""
    service.engine.check_alive()
    if service.keyring.locked:
        response.headers["WWW-Authenticate"] = "Bearer"
    return Health()


@router.get("/ready", responses=documented(EngineStopped, DatabaseUnavailable, public=True))
def ready(service: TheService) -> Health:
    """The engine is running and the database answers. Concepts may still be ranking."""
    service.engine.check_alive()
    service.database.check()
    return Health(redis=("up" if service.redis.answers() else "down") if service.redis else None)
