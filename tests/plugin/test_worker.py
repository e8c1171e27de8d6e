"""The plug-in in an imitation of vLLM's worker, against stock transformers."""

import asyncio
from types import SimpleNamespace as Thing

import pytest
import torch

from tests.plugin.imitation import Worker
from tests.tiny import Stock, save_model
from trimtab.check import stock as check
from trimtab.engine.edits import Edit
from trimtab.errors import StartupError
from trimtab.model.checkpoint import read_shape
from trimtab.plugin.layout import local_units
from trimtab.plugin.routes import check_steering
from trimtab.plugin.steerer import SiteEdits
from trimtab.plugin.wire import encode

TEXTS = {"a": [5, 6, 7], "b": [8], "c": [9, 10, 11, 12, 13], "d": [5, 6, 7], "e": [14, 15]}


@pytest.fixture
def worker(folder):
    return lambda **options: Worker(folder, Stock(folder).network, **options)


@pytest.fixture(scope="module")
def assert_exact(folder):
    reference = check.Stock(folder)

    def assert_exact(found, edits):
        expected = reference.outputs([TEXTS[request] for request in edits], list(edits.values()))
        for request, logits in zip(edits, expected, strict=True):
            torch.testing.assert_close(found[request], logits, atol=1e-4, rtol=1e-4)

    return assert_exact


def run(worker, edits, begun="", finished=""):
    encoded = {request: edits[request] and encode(edits[request]) for request in begun}
    return worker.step({request: TEXTS[request] for request in edits}, encoded, set(finished))


@pytest.mark.parametrize("options", [{}, {"eager": False, "second_runner": True}])
def test_each_request_keeps_its_own_edit_as_others_come_go_and_are_preempted(
    worker, random_edit, assert_exact, options
):
    worker = worker(requests=3, **options)
    a, b, c, e = random_edit(1, gates=8), random_edit(2), random_edit(3, gates=1), random_edit(4)
    steps = [
        ({"a": a, "b": b, "d": None}, "abd", ""),
        ({"c": c, "e": e, "b": b}, "ce", "d"),  # a is preempted, and e takes its row without its gates
        ({"a": a, "c": c}, "", "be"),
        ({"a": None, "c": c}, "a", "a"),  # the same id again
        ({"a": None}, "", "c"),
    ]
    for edits, begun, finished in steps:
        assert_exact(run(worker, edits, begun, finished), edits)


def test_an_unedited_request_gets_the_same_bits_beside_edited_ones(worker, random_edit):
    alone, beside = (run(worker(), {"a": edit, "c": None}, "ac")["c"] for edit in (None, random_edit(1, 4)))
    assert alone.equal(beside)


def test_a_graph_that_was_traced_with_no_edit_applies_later_ones(worker, random_edit, assert_exact):
    worker = worker(eager=False)
    with torch.inference_mode():
        worker.forward = torch.export.export(
            worker.forward, tuple(torch.zeros(2, 6, dtype=torch.long))
        ).module()
    edits = {"a": random_edit(1, gates=3), "b": random_edit(2)}
    assert_exact(run(worker, edits, "ab"), edits)


def test_the_key_of_vllms_compiled_code_follows_the_size_of_the_buffers(worker):
    first, same, larger = (worker(requests=count).vllm_config.additional_config for count in (2, 2, 3))
    assert first == same != larger


def test_what_would_move_tokens_or_keys_is_refused_by_name(worker):
    with pytest.raises(StartupError, match="speculative decoding or a KV connector"):
        worker(speculative_config=object(), kv_transfer_config=object())


def test_vllm_does_not_start_if_a_hook_is_not_called(worker, shape):
    worker = worker()

    async def predict(edit):
        return worker.step({"a": [1, 2, 3, 4]}, {"a": edit})["a"][-1].tolist()

    asyncio.run(check_steering(shape, predict))
    worker.forward.get_submodule(skipped := shape.units.sites[-1].name)._forward_hooks.clear()
    with pytest.raises(StartupError, match=f"{skipped} does nothing"):
        asyncio.run(check_steering(shape, predict))


def sharded(sizes, packed):
    def module(path):
        return Thing(output_partition_sizes=sizes[path.split(".", 3)[3]])

    return Thing(packed_modules_mapping=packed, get_submodule=module)


def columns(shape, network, path, rank, ranks):
    """Each column's layer and unit."""
    numbers = local_units(shape, network, rank, ranks)[path].tolist()
    sites = map(shape.units.site_of, numbers)
    return [
        (site.name.rpartition(".")[2], at - site.units.start) for site, at in zip(sites, numbers, strict=True)
    ]


def some(layer, start, stop):
    return [(layer, unit) for unit in range(start, stop)]


def test_a_rank_has_its_own_heads_of_gpt2s_queries_keys_and_values(tiny_gpt2):
    sizes = {"attn.c_attn": [16] * 3, "attn.c_proj": [32], "mlp.c_fc": [64], "mlp.c_proj": [32]}
    shape, network = read_shape(tiny_gpt2), sharded(sizes, {})
    heads = [column for start in (16, 48, 80) for column in some("c_attn", start, start + 16)]
    assert columns(shape, network, "transformer.h.1.attn.c_attn", 1, 2) == heads
    assert columns(shape, network, "transformer.h.1.mlp.c_fc", 1, 2) == some("c_fc", 64, 128)
    assert columns(shape, network, "transformer.h.1.mlp.c_proj", 1, 2) == some("c_proj", 0, 32)


@pytest.mark.parametrize(("rank", "kv_head"), [(0, 0), (1, 0), (2, 1), (3, 1)])
def test_four_ranks_share_two_key_heads_in_pairs(tmp_path, rank, kv_head):
    sizes = {"self_attn.qkv_proj": [8, 8, 8], "mlp.gate_up_proj": [12, 12]}
    packed = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
    network = sharded(sizes | {"self_attn.o_proj": [32], "mlp.down_proj": [32]}, packed)
    shape, own, shared = read_shape(save_model(tmp_path, "llama")), 8 * rank, 8 * kv_head
    assert columns(shape, network, "model.layers.0.self_attn.qkv_proj", rank, 4) == [
        *some("q_proj", own, own + 8),
        *some("k_proj", shared, shared + 8),
        *some("v_proj", shared, shared + 8),
    ]
    assert columns(shape, network, "model.layers.0.mlp.gate_up_proj", rank, 4) == [
        *some("gate_proj", 12 * rank, 12 * rank + 12),
        *some("up_proj", 12 * rank, 12 * rank + 12),
    ]


def test_an_edit_of_gates_alone_applies(worker, random_edit, assert_exact):
    nothing = torch.empty(0)
    edits = {"c": Edit(nothing.long(), nothing, nothing, random_edit(1, gates=2).gates)}
    assert_exact(run(worker(), edits, "c"), edits)


def test_a_seeded_request_keeps_its_generator_which_a_cpu_cannot_wind_back(worker):
    runner, generators = worker().model_runner, {0: torch.Generator()}
    runner.input_batch = Thing(generators=generators)
    runner._bookkeeping_sync()
    assert runner.input_batch.generators is generators


def test_tokens_in_a_batch_of_one_are_edited_as_they_are_in_a_line():
    """vLLM's Transformers backend adds that dimension."""
    random = torch.manual_seed(0)
    site = SiteEdits(torch.tensor([0, 2, 1, 2, 0, 0]), torch.randn(2, 3, 8, generator=random), gates=2)
    site.gates.normal_(generator=random)
    z = torch.randn(4, 8, generator=random)
    assert site(z[None]).equal(site(z)[None])
