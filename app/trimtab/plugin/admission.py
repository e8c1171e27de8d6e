"""What happens to a request before vLLM schedules it: its edit is checked, and its prefix is kept apart."""

import hashlib
import json
from functools import lru_cache
from typing import Any

import torch

from trimtab.plugin.wire import decode
from trimtab.plugin.worker import edit_of, shape_at, source_of


def admit(request: Any, model_config: Any) -> None:
    """Raise a `ValueError` for an edit that a worker could not apply, where it would stop all requests.

    A caller's own salt is hashed too, so that it cannot equal an edit's.
    """
    digest = None
    if (text := edit_of(request.sampling_params)) is not None:
        if not isinstance(text, str):
            raise ValueError("it is not a string")
        if request.lora_request:
            raise ValueError("it was learned without the LoRA adapter")
        digest = _checked_digest(text, source_of(model_config), model_config.dtype)
    if digest or request.cache_salt:
        request.cache_salt = hashlib.sha256(json.dumps([digest, request.cache_salt]).encode()).hexdigest()


@lru_cache(64)
def _checked_digest(text: str, source: tuple[str, str | None], dtype: torch.dtype) -> str:
    decode(text, shape_at(*source), dtype)
    return hashlib.sha256(text.encode()).hexdigest()
