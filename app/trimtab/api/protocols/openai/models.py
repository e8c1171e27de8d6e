"""`/v1/models` lists the served model, and each policy as if it were another model."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path
from pydantic import BaseModel, Field

from trimtab.api.dependencies import KeyPolicy, TheService
from trimtab.api.problems import documented
from trimtab.api.protocols.openai.requests import TAGS
from trimtab.errors import PolicyNotFound
from trimtab.store.paging import Paging

router = APIRouter(prefix="/v1/models", tags=[*TAGS])


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = Field(description="When a policy was first written; 0 for the served model")
    owned_by: Literal["trimtab"] = "trimtab"


class Models(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("", responses=documented(protocol="openai"))
def list_models(service: TheService, key_policy: KeyPolicy) -> Models:
    """Those that the key may name."""
    policies = [one for one in service.policies.all(Paging()).items if key_policy in (None, one.name)]
    as_models = [Model(id=one.name, created=int(one.created_at.timestamp())) for one in policies]
    served = [Model(id=service.model.name, created=0)] if service.loaded.has_model else []
    return Models(data=served + as_models)


@router.get("/{model:path}", responses=documented(PolicyNotFound, protocol="openai"))
def get_model(
    model: Annotated[str, Path(openapi_examples={"GPT-2": {"value": "openai-community/gpt2"}})],
    service: TheService,
    key_policy: KeyPolicy,
) -> Model:
    """As it is listed."""
    if found := next((one for one in list_models(service, key_policy).data if one.id == model), None):
        return found
    raise PolicyNotFound(
        f"There is no model or policy {model[:256]!r}. GET /v1/models lists those there are."
    )
