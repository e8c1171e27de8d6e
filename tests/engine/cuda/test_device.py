"""How a GPU is chosen and sized. torch's answers about the card are made up, so none is needed."""

from types import SimpleNamespace

import pytest
import torch

from trimtab.engine.loading import choose_device
from trimtab.errors import StartupError

GPT2 = SimpleNamespace(cache_shape=(12, 12, 64), context=1024)
TOKEN_BYTES = 36_864


@pytest.fixture
def card(monkeypatch):
    def card(free_bytes=80e9, capability=(9, 0), dtype="auto"):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (int(free_bytes), 0))
        return choose_device("cuda", dtype)

    return card


def test_auto_takes_bfloat16_only_where_the_card_has_it_and_int8_is_refused(card):
    assert [card(capability=one).precision for one in ((7, 5), (8, 0))] == ["float32", "bfloat16"]
    with pytest.raises(StartupError, match="int8 is for CPUs"):
        card(dtype="int8")


def test_a_long_context_does_not_take_more_than_the_card_has(card):
    llama = SimpleNamespace(cache_shape=(28, 8, 128), context=131_072)
    assert 6e9 < card(16e9).default_limits(llama, None)["cache_tokens"] * 114_688 < 8e9


@pytest.mark.parametrize(
    ("free_bytes", "max_batch", "expected"),
    [
        (80e9, None, (256, 256 * 1024)),
        (2 * TOKEN_BYTES * 50_000, None, (256, 50_000 - 16 * (1 + 3 * 256))),
        (1e6, None, (256, 2048)),
        (80e9, 64, (64, 64 * 1024)),
    ],
)
def test_the_cache_is_sized_from_the_free_memory(card, free_bytes, max_batch, expected):
    limits = card(free_bytes).default_limits(GPT2, max_batch)
    assert (limits["max_batch"], limits["cache_tokens"]) == expected
