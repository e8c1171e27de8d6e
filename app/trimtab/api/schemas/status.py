"""The answers of `/info` and `/health`."""

from typing import Literal

from pydantic import BaseModel, Field

from trimtab.api.schemas.fields import Record, is_none
from trimtab.engine.writer import BackendName, Load
from trimtab.settings import Limits
from trimtab.store.keys import Scope


class Caller(Record):
    name: str
    scope: Scope
    policy: str | None = Field(description="The one that it is pinned to")


class Info(BaseModel):
    version: str
    model: str = Field(description="The served model, or `none`")
    fingerprint: str = Field(description="Of the weights and the tokenizer")
    reader: str = Field(description="The model that new detectors read with")
    upstream: str | None = Field(description="The address of the server that answers for some policies")
    weights: Literal["device", "disk", "upstream"] = Field(description="Where the served model's are")
    device: str = Field(description="The one that writes, or vLLM and its version")
    dtype: str
    backend: BackendName = Field(description="What runs a step of generation")
    cuda_graphs: bool = Field(description="False on a CPU, or if they failed their check at start")
    writes: bool = Field(description="False for an encoder, and with no served model")
    context_length: int = Field(description="The model's, or the cache's size if that is less")
    units: int
    blocks: int
    layers: list[str] = Field(description="Those of each block, whose outputs are the units")
    limits: Limits
    load: Load
    key: Caller | None = Field(description="The one that this request came with")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    redis: Literal["up", "down"] | None = Field(
        None, description="In readiness, if one is set. Every route works without it", exclude_if=is_none
    )
