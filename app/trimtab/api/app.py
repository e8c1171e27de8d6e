"""Build the web application from its routes, error handlers and middleware."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi_swagger import patch_fastapi
from starlette.types import ASGIApp

from trimtab.api.dependencies import USE, refuse_unknown_parameters
from trimtab.api.middleware.access import admit
from trimtab.api.middleware.body import limit_body
from trimtab.api.middleware.disconnects import cancel_on_disconnect
from trimtab.api.middleware.recording import record_requests
from trimtab.api.problems import answer_errors_as_problems
from trimtab.api.protocols import litellm, perspective
from trimtab.api.protocols.openai import chat, completions, models, moderations, responses
from trimtab.api.routes import (
    audits,
    concepts,
    decisions,
    detection,
    generation,
    keys,
    piles,
    policies,
    scans,
    status,
    uploads,
)
from trimtab.api.routes.console import console_routes
from trimtab.api.schemas.bounds import Bounds
from trimtab.service.service import Service

_DESCRIPTION = """
Steer and watch a language model through its own neurons. Upload sentences that show a concept, and any
request can induce it, suppress it, detect it, guard against it or balance it against another. The examples
run as they stand on the starter concepts, once those are ready; `DELETE` removes the upload's example.
"""
_ROUTES = (
    generation, detection, scans, decisions, audits, policies, keys, uploads, piles, concepts, status,
    completions, chat, responses, moderations, models, perspective, litellm,
)  # fmt: skip
"""Every module whose `router` needs a key, in the order that /docs shows them."""
_PUBLIC = {
    "/health/live",
    "/health/ready",
    "/$discovery/rest",
    "/docs",
    "/openapi.json",
    "/swagger/swagger-ui-bundle.js",
    "/swagger/swagger-ui.css",
    "/swagger/favicon-32x32.png",
}


class _App(FastAPI):
    """A FastAPI application whose OpenAPI document shows this server's own limits."""

    def openapi(self) -> dict[str, Any]:
        if not self.openapi_schema:
            self.state.bounds.write_into(super().openapi())
        return super().openapi()


def create_app(service: Service) -> ASGIApp:
    """Build the ASGI application. Serve it with lifespan events off: `open_service` starts its parts."""
    app = _App(
        title="Trimtab",
        version=version("trimtab"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
    )
    app.state.service, app.state.bounds = service, Bounds.of(service)
    for resource in _ROUTES:
        app.include_router(resource.router, dependencies=[USE, Depends(refuse_unknown_parameters)])
    app.include_router(status.health_router, dependencies=[Depends(refuse_unknown_parameters)])
    app.include_router(perspective.discovery_router)
    # The stock page loads from a CDN, and Swagger UI would ask a validator on the internet for a badge.
    patch_fastapi(
        app,
        redirect_from_root_to_docs=False,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.router.routes += (console := console_routes())
    public = _PUBLIC | {route.path for route in console}
    answer_errors_as_problems(app)
    settings = service.settings
    limited = cancel_on_disconnect(limit_body(app, settings))
    return record_requests(admit(limited, service.keyring, service.rates, public), service.metrics)
