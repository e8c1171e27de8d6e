from types import SimpleNamespace

import pytest
import torch

from trimtab.jobs.runtime import sized_for_gpu
from trimtab.settings import read_settings

GPT2 = SimpleNamespace(cache_shape=(12, 12, 64), dtype=torch.bfloat16, context=1024)
TOKEN_BYTES = 36_864


def test_a_long_context_does_not_take_more_than_the_card_has():
    llama = SimpleNamespace(cache_shape=(28, 8, 128), dtype=torch.bfloat16, context=131_072)
    assert sized_for_gpu(read_settings(), llama, 16 * 10**9).cache_tokens * 114_688 < 8e9


@pytest.mark.parametrize(
    ("free_bytes", "variables", "expected"),
    [
        (80e9, {}, (256, 256 * 1024)),
        (2 * TOKEN_BYTES * 50_000, {}, (256, 50_000 - 16 * (1 + 3 * 256))),
        (1e6, {}, (256, 2048)),
        (80e9, {"TRIMTAB_MAX_BATCH": "64"}, (64, 64 * 1024)),
        (80e9, {"TRIMTAB_CACHE_TOKENS": "8192"}, (256, 8192)),
    ],
)
def test_a_gpus_cache_is_sized_from_its_free_memory_unless_it_is_set(
    monkeypatch, free_bytes, variables, expected
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = sized_for_gpu(read_settings(), GPT2, int(free_bytes))
    assert (settings.max_batch, settings.cache_tokens) == expected
