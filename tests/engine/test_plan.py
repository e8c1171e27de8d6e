"""The memory plan, on the published configurations of three models."""

from dataclasses import replace
from pathlib import Path

import pytest
from transformers import GPT2Config, LlamaConfig, Qwen2Config

from tests.tiny import CONTEXT
from trimtab.engine.loading import load_within_memory
from trimtab.engine.serving.engine import Engine
from trimtab.engine.step.plan import Budget, Demand, plan_memory
from trimtab.errors import StartupError
from trimtab.model.checkpoint import read_shape

LLAMA = {"hidden_size": 4096, "intermediate_size": 14_336, "num_key_value_heads": 8, "vocab_size": 128_256}
QWEN = {"hidden_size": 3584, "intermediate_size": 18_944, "num_key_value_heads": 4, "vocab_size": 152_064}
CONFIGS = {
    "gpt2": GPT2Config(),
    "llama": LlamaConfig(**LLAMA, max_position_embeddings=8192),
    "llama 3.1": LlamaConfig(**LLAMA, max_position_embeddings=131_072),
    "qwen": Qwen2Config(**QWEN, num_hidden_layers=28, num_attention_heads=28, max_position_embeddings=32_768),
}
A10G = 21.7e9  # the smallest of the 24 GB cards has 23.7e9, less CUDA's context and our reserve


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("config") for name in CONFIGS}
    for name, config in CONFIGS.items():
        config.save_pretrained(folders[name])
    return {name: read_shape(str(folder)) for name, folder in folders.items()}


def card(free, size=2):
    return Budget(
        "cuda", int(free), size, size, max_batch=256, batch_tokens=8192, cache_tokens=None, graphs=True
    )


@pytest.mark.parametrize(
    ("name", "weights", "token", "editable"),
    [
        ("gpt2", 124_439_808 + 50_257 * 768, 2 * 12 * 768, 12 * 11 * 768 + 768),
        ("llama", 8_030_261_248, 2 * 32 * 1024, 32 * (5 * 4096 + 2 * 1024 + 2 * 14_336) + 4096),
        ("qwen", 7_615_616_512, 2 * 28 * 512, 28 * (5 * 3584 + 2 * 512 + 2 * 18_944) + 3584),
    ],
)
def test_the_parts_are_those_worked_out_by_hand(shapes, name, weights, token, editable):
    parts = plan_memory(shapes[name], card(80e9), Demand(max_batch=10, cache_tokens=1600)).parts
    assert (parts["weights"], parts["edits"]) == (2 * weights, 2 * 2 * 11 * editable)
    width = shapes[name].stream.width  # one block's keys and values are copied for every head, twice
    assert parts["cache"] == 2 * (token + 4 * width) * (1600 + 32 * 11)


@pytest.mark.parametrize("name", ["llama", "llama 3.1", "qwen"])
def test_an_8b_model_starts_on_24_gb_with_a_useful_batch_and_context(shapes, name):
    plan = plan_memory(shapes[name], card(A10G), Demand())
    assert (plan.total <= A10G, plan.max_batch >= 64, plan.cache_tokens >= 8192) == (True, True, True)
    assert all(plan.parts.values())


def test_gpt2_on_a_large_card_gets_a_whole_context_for_every_place(shapes):
    plan = plan_memory(shapes["gpt2"], card(80e9), Demand())
    assert (plan.max_batch, plan.cache_tokens, plan.batch_tokens) == (256, 256 * 1024, 8192)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_plan_always_fits_and_more_memory_never_means_a_smaller_batch(shapes, name):
    sizes = range(20 * 10**9, 90 * 10**9, 10**9)
    plans = [plan_memory(shapes[name], card(free), Demand()) for free in sizes]
    assert all(plan.total <= free for plan, free in zip(plans, sizes, strict=True))
    assert [plan.max_batch for plan in plans] == sorted(plan.max_batch for plan in plans)


@pytest.mark.parametrize(
    ("budget", "demand", "advice"),
    [
        (card(A10G), Demand(cache_tokens=100_000), "unset TRIMTAB_CACHE_TOKENS"),
        (card(A10G), Demand(max_batch=1024), "unset TRIMTAB_MAX_BATCH."),
        (
            card(A10G),
            Demand(max_batch=1024, cache_tokens=100_000),
            "TRIMTAB_MAX_BATCH and TRIMTAB_CACHE_TOKENS",
        ),
        (card(A10G), Demand(sample_size=10**5), "TRIMTAB_SAMPLE_SIZE"),
        (card(A10G, size=4), Demand(), "TRIMTAB_DTYPE=bfloat16"),
        (card(11e9), Demand(), r"weights 16\.06.*has 11\.00 GB.*TRIMTAB_WEIGHTS=upstream"),
        (card(1e9), Demand(), "a smaller TRIMTAB_MODEL"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_figures_and_the_setting(shapes, budget, demand, advice):
    with pytest.raises(StartupError, match=advice):
        plan_memory(shapes["llama"], budget, demand)


def test_a_worker_takes_less_than_a_server_with_the_same_settings(shapes):
    chosen = Demand(max_batch=256, cache_tokens=200_000)
    server, worker, reader = (
        plan_memory(shapes["gpt2"], card(80e9), replace(chosen, role=role))
        for role in ("server", "worker", "reader")
    )
    assert (server.cache_tokens, worker.cache_tokens, worker.max_batch) == (200_000, 4096, 64)
    assert (reader.parts["cache"], reader.parts["graphs"]) == (0, 0)


def test_the_plan_counts_what_an_engine_allocates(folder):
    weights, plan = load_within_memory(folder, "cpu", "float32", None, Path(), Demand("worker", max_batch=5))
    engine = Engine(weights, max_batch=plan.max_batch, max_queue=1, cache_tokens=plan.cache_tokens)
    cache, tables = engine._runner.cache, engine._runner.buffers.tables
    assert sum(table.nbytes for table in tables.values()) == plan.parts["edits"]
    assert 0.2 < sum(one.nbytes for one in (*cache.keys, *cache.values)) / plan.parts["cache"] <= 1
    assert engine.context == CONTEXT


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_looked_for(tmp_path):
    LlamaConfig(**LLAMA).save_pretrained(tmp_path)
    with pytest.raises(StartupError, match=r"The model needs .* this machine has"):
        load_within_memory(str(tmp_path), "cpu", "float32", None, Path(), Demand(cache_tokens=10**8))
