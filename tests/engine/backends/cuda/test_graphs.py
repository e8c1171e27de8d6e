"""The GPU's step. Without a GPU, Triton interprets its kernel, and a recorder stands in for a capture."""

import asyncio
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import Mock, patch

import pytest
import torch

from tests.driving import collect, generate, open_engine, random_request, random_steering, ungraphed
from tests.engine.backends.cuda import recording
from trimtab.engine.backends.cuda import graphs, selftest
from trimtab.engine.backends.cuda.capture import cuda_capture
from trimtab.engine.backends.cuda.selftest import checked_graphs
from trimtab.engine.edits import Gate
from trimtab.engine.serving.choice import Choice
from trimtab.engine.serving.engine import Engine
from trimtab.engine.step import plan
from trimtab.engine.step.attention import KVCache
from trimtab.engine.step.buffers import Gates, StepEdits
from trimtab.engine.step.device import Device
from trimtab.engine.step.weights import place
from trimtab.engine.writer import Options
from trimtab.errors import ComputationFailed, StartupError
from trimtab.model.checkpoint import read_checkpoint

kernel = pytest.importorskip("trimtab.engine.backends.cuda.kernel", reason="Triton is for Linux")
editing = pytest.importorskip("trimtab.engine.backends.cuda.editing")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BATCH, CACHE = 4, 256

as_one_operation = torch.library.custom_op("tests::attend", kernel.attend_in_place, mutates_args=())
EDITING = {
    name: torch.library.custom_op(f"tests::{name}", getattr(editing, name), mutates_args=())
    for name in ("scaled", "gated")
}


def capturer():
    return cuda_capture(DEVICE) if DEVICE.type == "cuda" else recording.capture


@contextmanager
def plain_engine(folder, fast_steps=lambda runner: None):
    with pytest.MonkeyPatch.context() as changes:
        changes.setattr(plan, "GRAPH_PREFILL_TOKENS", 4)
        changes.setattr(kernel, "attend_in_place", as_one_operation)
        for name, operation in EDITING.items():
            changes.setattr(editing, name, operation)
        weights = place(read_checkpoint(folder), Device(DEVICE, torch.float32))
        with Engine(weights, max_batch=BATCH, max_queue=64, cache_tokens=CACHE) as engine:
            engine._backend.steps = fast_steps(engine._runner) or engine._backend.steps
            yield engine


@pytest.fixture(scope="module")
def graphed(folder):
    """An engine, and a mock that counts its captures and replays."""
    capture, counts = capturer(), Mock()

    def counted(work):
        counts.capture()
        replay = capture(work)
        return lambda: counts.replay() and replay()

    with plain_engine(folder, lambda runner: checked_graphs(runner, counted).steps) as engine:
        yield engine, counts


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_an_engine_on_a_gpu_captures_graphs_by_itself(engine):
    assert engine.status.backend == "cuda_graphs"


def with_gates(model, seed, sites):
    generator = torch.Generator().manual_seed(seed)
    vectors = [torch.randn(2, model.stream.width, generator=generator) / 4 for _ in sites]
    gates = tuple(Gate(site, *pair, torch.tensor(-0.5)) for site, pair in zip(sites, vectors, strict=True))
    return replace(random_steering(model, seed)[0], gates=gates)


def assert_same(ours, plain):
    ours, plain = (sorted(deltas, key=lambda delta: delta.index) for deltas in (ours, plain))
    assert [delta.token for delta in ours] == [delta.token for delta in plain]
    assert [d.logprobs.drawn for d in ours] == pytest.approx([d.logprobs.drawn for d in plain], abs=1e-3)


def test_a_changing_batch_gets_the_plain_steps_answers_with_no_new_capture(graphed):
    engine, counts = graphed
    requests = [random_request(engine.model, seed, [1, 2, 5, 20], most_tokens=5) for seed in range(10)]
    requests += [
        ([seed, 9], with_gates(engine.model, seed, engine.model.stream.outputs), Options(3, 0))
        for seed in (1, 2)
    ]
    requests = [(prompt, edit, replace(options, logprobs=0)) for prompt, edit, options in requests[::-1]]

    async def crowd():
        return await asyncio.gather(*(collect(engine, *request) for request in requests))

    counts.reset_mock()
    together = asyncio.run(crowd())
    assert counts.replay.call_count > 8
    assert counts.capture.call_count == 0
    with ungraphed(engine):
        for request, deltas in zip(requests, together, strict=True):
            assert_same(deltas, generate(engine, *request))


@pytest.mark.parametrize("seconds", [0, 600])
def test_bursts_write_what_single_steps_write_and_leave_a_cache_that_can_be_reused(
    graphed, monkeypatch, seconds
):
    engine, _ = graphed
    monkeypatch.setattr(graphs, "_BURST_SECONDS", seconds)
    edits = [
        None,
        random_steering(engine.model, 0)[0],
        with_gates(engine.model, 0, engine.model.stream.outputs),
    ]
    requests = [([seconds % 7 + at] * 12, edit, Options(5 + 2 * at, at)) for at, edit in enumerate(edits)]

    async def crowd():
        with engine._changed:  # so that all start in one step
            generations = [engine.generate(*request) for request in requests]
        return [[delta async for delta in generation] for generation in generations]

    with patch.object(Choice, "extend", autospec=True, side_effect=Choice.extend) as extended:
        together = asyncio.run(crowd())
    assert extended.call_count == (3 if seconds else 4 + 6 + 8)
    with ungraphed(engine):
        for (prompt, edit, options), deltas in zip(requests, together, strict=True):
            assert deltas == generate(engine, prompt, edit, replace(options, exclusive=True))
            later = prompt + [delta.token for delta in deltas]
            assert_same(
                *(generate(engine, later, edit, Options(1, 0, logprobs=0, exclusive=e)) for e in (0, 1))
            )


@pytest.mark.parametrize("where", ["more than there is room for", "not at a block's output"])
def test_gates_that_no_graph_holds_take_the_plain_step(graphed, where):
    engine, counts = graphed
    stream = engine.model.stream
    sites = stream.norms if "output" in where else [stream.outputs[0]] * (BATCH + 1)
    counts.reset_mock()
    assert len(generate(engine, [1], with_gates(engine.model, 0, sites), Options(2, 0))) == 2
    assert counts.replay.call_count == 0


def test_a_prompt_longer_than_any_graph_is_read_plainly_and_continued_in_one(graphed, stock):
    engine, counts = graphed
    prompt, (edit, settings) = list(range(1, 71)), random_steering(engine.model, 0)
    counts.reset_mock()
    deltas = generate(engine, prompt, edit, Options(4, 0, logprobs=0))
    assert counts.replay.call_count == 3
    logprobs = stock.logprobs(prompt + [delta.token for delta in deltas], settings)[69:]
    expected = [row[delta.token].item() for row, delta in zip(logprobs, deltas, strict=False)]
    assert [delta.logprobs.drawn for delta in deltas] == pytest.approx(expected, abs=1e-3)


def stale(work):
    outputs = work()
    return lambda: outputs


def wrong_tokens(work):
    return lambda: (lambda logits, tokens: (logits, tokens + 1))(*work())


@pytest.mark.parametrize(
    ("capture", "cause"),
    [
        (stale, "off by"),
        (wrong_tokens, "other tokens"),
        (Mock(side_effect=OSError("no compiler")), "no compiler"),
    ],
)
def test_graphs_that_fail_their_check_are_not_used_and_the_log_says_why(tiny_gpt2, caplog, capture, cause):
    with plain_engine(tiny_gpt2) as engine:
        assert checked_graphs(engine._runner, capture) is None
    assert "CUDA graphs are off" in caplog.text
    assert cause in caplog.text


def test_a_kernel_that_is_wrong_only_for_long_texts_fails_the_check(tiny_gpt2, caplog):
    def short_sighted(query, keys, values, slots, starts, lengths, scale):
        return as_one_operation(query, keys, values, slots, starts, lengths.clamp(max=64), scale)

    with plain_engine(tiny_gpt2) as engine, patch.object(kernel, "attend_in_place", short_sighted):
        assert checked_graphs(engine._runner, capturer()) is None
    assert "off by" in caplog.text


def test_a_device_that_a_failed_capture_has_broken_stops_the_start(tiny_gpt2):
    broken = Mock(side_effect=RuntimeError("illegal memory access"))
    with (
        open_engine(tiny_gpt2) as engine,
        patch.object(type(engine._runner.network), "__call__", broken),
        pytest.raises(StartupError, match="illegal memory access"),
    ):
        checked_graphs(engine._runner, stale)


@pytest.mark.parametrize(("heads", "cached_heads", "size"), [(2, 2, 64), (6, 2, 24)])
def test_the_kernel_equals_plain_attention_and_reads_no_other_slot(heads, cached_heads, size):
    torch.manual_seed(0)
    lengths, starts = torch.tensor([1, 64, 65, 150, 149]), torch.tensor([0, 1, 65, 130, 130])
    slots = torch.randperm(400)[:280]
    keys, values = torch.full([2, 400, cached_heads, size], torch.nan)
    keys[slots], values[slots] = torch.randn(2, 280, cached_heads, size)
    query = 3 * torch.randn(5, 3, heads, size, device=DEVICE)[:, 1]
    output = kernel.attend_in_place(
        query, *(x.to(DEVICE) for x in (keys, values, slots, starts, lengths)), 0.2
    )
    for token, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        k, v = (
            x[slots[start : start + length]].repeat_interleave(heads // cached_heads, 1)
            for x in (keys, values)
        )
        shares = (0.2 * (k * query[token].cpu()).sum(dim=2, keepdim=True)).softmax(dim=0)
        torch.testing.assert_close(output[token].cpu(), (shares * v).sum(dim=0), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("tokens", "width"), [(1, 24), (6, 300)])
def test_the_fused_edits_equal_the_plain_ones(tokens, width):
    torch.manual_seed(0)
    random, owners = partial(torch.randn, device=DEVICE), torch.tensor([3, 3, 1, -1, -1], device=DEVICE)
    gates = {"site": Gates(random(5, width), random(5, width), random(5) - 3, owners)}
    edits = (torch.arange(tokens, device=DEVICE) + 3) % 4, gates, {"site": random(2, 4, width)}
    z = random(1, tokens, 2 * width)[..., :width]
    fused, plain = (kind(*edits).apply("site", z) for kind in (editing.FusedEdits, StepEdits))
    torch.testing.assert_close(fused, plain, atol=1e-4, rtol=1e-4)


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from trimtab.engine.backends.cuda.kernel import kernel

for dtype in ("*bf16", "*fp32"):
    types = [dtype] * 4 + ["*i64"] * 3 + ["fp32"] + ["constexpr"] * 8
    constants = dict(zip(kernel.arg_names[8:], [2304, 64, 1, 12, 12, 64, 64, 64]))
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types)), constants)
    print(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"][1:4].decode())
"""


def test_the_kernel_compiles_for_an_h100(tmp_path):
    changes = {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    output = subprocess.check_output([sys.executable, "-c", COMPILE], env=os.environ | changes, text=True)
    assert output.split() == ["ELF", "ELF"]


def test_rows_that_are_writing_keep_their_graph_beside_a_long_prompt(graphed):
    engine, counts = graphed
    requests = [
        ([seed + 1] * length, random_steering(engine.model, seed)[0], Options(3, seed, n=n, logprobs=0))
        for seed, (length, n) in enumerate([(1, 1), (33, 2), (1, 1)])
    ]

    async def crowd():
        with engine._changed:  # so that all are in one step
            generations = [engine.generate(*request) for request in requests]
        return [[delta async for delta in generation] for generation in generations]

    counts.reset_mock()
    with patch.object(KVCache, "read", side_effect=AssertionError("A row's cache was copied.")):
        together = asyncio.run(crowd())
    assert counts.replay.call_count == 3
    with ungraphed(engine):
        for request, deltas in zip(requests, together, strict=True):
            assert_same(deltas, generate(engine, *request))


def test_a_kernel_that_is_slightly_wrong_fails_the_check_in_bfloat16_too(tiny_gpt2):
    def rescaled(*tensors_and_scale):
        *tensors, scale = tensors_and_scale
        wide = (one.float() if one.is_floating_point() else one for one in tensors)
        return as_one_operation(*wide, scale * factor).to(tensors[0].dtype)

    model, factor = read_checkpoint(tiny_gpt2).info, 1
    with patch.object(kernel, "attend_in_place", rescaled):
        selftest._check_the_kernel(model, DEVICE, torch.bfloat16)
        factor = 1.03
        with pytest.raises(ComputationFailed, match="kernel for attention is off"):
            selftest._check_the_kernel(model, DEVICE, torch.bfloat16)


def test_graphs_that_drop_an_edit_of_units_fail_the_check(tiny_gpt2, caplog):
    def without_a_layer(rows, gates, tables):
        return StepEdits(rows, gates, {name: table for name, table in tables.items() if "c_fc" not in name})

    with plain_engine(tiny_gpt2) as engine, patch.object(editing, "FusedEdits", without_a_layer):
        assert checked_graphs(engine._runner, capturer()) is None
    assert "edit of the units of transformer.h.1.mlp.c_fc" in caplog.text


@pytest.mark.parametrize(
    "waits",
    [
        torch.Tensor.item,
        torch.Tensor.tolist,
        torch.Tensor.cpu,
        torch.Tensor.numpy,
        torch.Tensor.nonzero,
        torch.Tensor.unique,
        bool,
        str,
        lambda x: x.to("cpu"),
        lambda x: x[x > 0],
        lambda x: x + torch.tensor([1.0], device=x.device),
        lambda x: x.repeat_interleave(x.long()),
    ],
)
def test_the_stand_in_refuses_what_a_capture_refuses(waits):
    x = torch.ones(1)
    with pytest.raises(recording.Refused):
        recording.capture(lambda: waits(x))


def test_the_stand_in_replays_tensor_operations_and_no_python():
    x, factor = torch.ones(1), [2]
    replay = recording.capture(lambda: x * factor[0])
    x += 1
    factor[0] = 100
    assert replay().item() == 4
