"""What every route depends on."""

from typing import Annotated

from fastapi import Depends, Request

from trimtab.errors import InvalidRequest
from trimtab.service.service import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def refuse_unknown_parameters(request: Request) -> None:
    """FastAPI would ignore them, and `?activate=false` would then silently do the opposite."""
    for name in request.query_params:
        operation = request.app.openapi()["paths"][request.scope["route"].path_format][request.method.lower()]
        if name not in {one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"}:
            raise InvalidRequest(f"{name}: there is no such query parameter.")
