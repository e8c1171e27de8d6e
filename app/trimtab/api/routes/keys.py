"""`/keys` lists the API keys. Only the command line makes and revokes them."""

from fastapi import APIRouter

from trimtab.api.dependencies import MANAGE, UNPINNED, Paged, TheService
from trimtab.api.problems import documented
from trimtab.api.schemas.fields import Items
from trimtab.api.schemas.status import Caller
from trimtab.errors import KeyIsPinned, ScopeTooSmall

router = APIRouter(prefix="/keys", tags=["Policies"], dependencies=[MANAGE, UNPINNED])


@router.get("", responses=documented(ScopeTooSmall, KeyIsPinned))
def list_keys(service: TheService, paging: Paged) -> Items[Caller]:
    """Those that are not revoked, by name, each with the policy that it is pinned to. It shows no secret."""
    return Items[Caller].model_validate(service.keyring.store.in_use(paging))
