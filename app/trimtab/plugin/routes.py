"""The routes that the plug-in adds to vLLM's server, and the test that it must pass to have them.

vLLM's own routes ignore arguments that they do not know. These exist only where edits are applied, and have
the model's fingerprint in their path, so no other server can answer a steered request.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import torch
from fastapi import Depends, FastAPI, HTTPException, Request

from trimtab.engine.edits import Edit
from trimtab.errors import StartupError
from trimtab.model.info import Shape
from trimtab.plugin.wire import encode

_SPREAD = 4


def add_routes(app: FastAPI, endpoints: Mapping[str, Callable[..., Any]]) -> None:
    """Serve vLLM's `endpoints` again, by their paths under /v1. `app.state.trimtab` describes the model."""

    async def describe(request: Request) -> Any:
        return request.app.state.trimtab

    async def same_model(fingerprint: str, request: Request) -> None:
        if fingerprint != request.app.state.trimtab["fingerprint"]:
            raise HTTPException(404, "This server has another model.")

    app.add_api_route("/v1/trimtab", describe)
    for path, endpoint in endpoints.items():
        route = f"/v1/trimtab/{{fingerprint}}/{path}"
        app.add_api_route(route, endpoint, methods=["POST"], dependencies=[Depends(same_model)])


async def check_steering(shape: Shape, predict: Callable[[str | None], Awaitable[object]]) -> None:
    """Raise unless an edit at each site of the last block changes what `predict` gives for it."""
    random, last = torch.Generator().manual_seed(0), shape.units_of(len(shape.stream.outputs) - 1)
    layers = [site for site in shape.units.sites if site.units.start in last]
    unedited = await predict(None)
    for site in (shape.stream.norms[-1], *layers, shape.stream.outputs[-1]):
        units = torch.arange(site.units.start, site.units.stop)
        edit = Edit(units, torch.zeros(len(units)), _SPREAD * torch.randn(len(units), generator=random))
        if await predict(encode(edit)) == unedited:
            raise StartupError(
                f"Trimtab's plug-in does not work on this vLLM: an edit of {site.name} does nothing."
            )
