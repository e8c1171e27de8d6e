"""The step on OpenVINO, against stock transformers and against torch's own step."""

import asyncio
import subprocess
import sys
import threading
from dataclasses import replace
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch

from tests.driving import collect, generate, random_request, random_steering, tokens_by_choice, ungraphed
from tests.tiny import Stock, save_model
from trimtab.engine.backends import choosing, cpu
from trimtab.engine.backends.onednn import has_bfloat16
from trimtab.engine.backends.openvino.compiling import Compilation, check
from trimtab.engine.edits import Gate
from trimtab.engine.inspector import Row
from trimtab.engine.loading import load_model
from trimtab.engine.sampling import Draw, Sampling
from trimtab.engine.serving.engine import Engine
from trimtab.engine.step.attention import PAGE
from trimtab.engine.writer import Options
from trimtab.errors import ComputationFailed

pytest.importorskip("trimtab.engine.backends.openvino.step")
WIDE = {"hidden_size": 64, "initializer_range": 0.1}


def export_here(compilation, _):
    """Another process would take longer to import torch than to export."""
    from trimtab.engine.backends.openvino.export import export

    config, dtype, rows = compilation._order
    compilation._folder.mkdir()
    export(config, getattr(torch, dtype), rows, compilation._folder / "step.xml")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    with patch.object(cpu, "_TINY", 0):
        yield tmp_path_factory.mktemp("cache")


def start(folder, cache, dtype="float32"):
    return Engine(load_model(folder, "cpu", dtype, cache=cache), max_batch=8, max_queue=64, cache_tokens=1024)


def compiled(folder, cache, dtype="float32"):
    with patch.object(Compilation, "is_exported", True), patch.object(Compilation, "compile", exported_first):
        engine = start(folder, cache, dtype)
    assert engine.status.backend == "openvino"
    return engine


def exported_first(compilation, stopping, compile=Compilation.compile):
    if not compilation._folder.exists():
        export_here(compilation, stopping)
    return compile(compilation, stopping)


@pytest.fixture(scope="module", params=["gpt2", "llama", "qwen3"])
def family(request, tmp_path_factory):
    return save_model(tmp_path_factory.mktemp(request.param), request.param, **WIDE)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("gpt2"), **WIDE)


def mixed_batch(model):
    """Prompts end on both sides of a page's end, and some edits have gates."""
    requests = [random_request(model, seed, lengths=(1, 5, 32, 33, 34, 70, 270)) for seed in range(16)]
    vectors = torch.randn(2, model.stream.width, generator=torch.Generator().manual_seed(0)) / 4
    gates = (Gate(model.stream.outputs[0], *vectors, torch.tensor(-0.5)),) * 2
    return [
        (prompt, replace(edit, gates=gates) if edit and at % 2 else edit, replace(options, logprobs=0))
        for at, (prompt, edit, options) in enumerate(requests)
    ]


def answers(engine, requests):
    async def together():
        return await asyncio.gather(*(collect(engine, *one) for one in requests))

    deltas = [one for its in asyncio.run(together()) for one in sorted(its, key=lambda one: one.index)]
    return [one.token for one in deltas], torch.tensor([one.logprobs.drawn for one in deltas])


def test_a_mixed_batch_gets_what_torch_gives_each_request_alone(family, cache):
    with compiled(family, cache) as engine:
        together = answers(engine, requests := mixed_batch(engine.model))
        with ungraphed(engine):
            tokens, logprobs = zip(*(answers(engine, [one]) for one in requests), strict=True)
    assert together[0] == [token for its in tokens for token in its]
    torch.testing.assert_close(together[1], torch.cat(logprobs), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("int8", 0.03), ("bfloat16", 0.05)])
def test_each_precision_follows_stock_transformers_under_each_requests_own_edit(gpt2, cache, dtype, error):
    if dtype == "bfloat16" and not has_bfloat16():
        pytest.skip("OpenVINO needs the CPU's own bfloat16")
    stock, prompt = Stock(gpt2), list(range(5, 45))
    with compiled(gpt2, cache, dtype) as engine:
        assert engine.status.precision == dtype
        edits, settings = zip(*(random_steering(engine.model, seed, k=40) for seed in range(6)), strict=True)
        tokens, logprobs = answers(engine, [(prompt, edit, Options(20, 0, logprobs=0)) for edit in edits])
    for at, (text, found) in enumerate(
        zip(torch.tensor(tokens).view(6, 20), logprobs.view(6, 20), strict=True)
    ):
        own, other = (
            (stock.logprobs(prompt + text.tolist(), its)[39:-1][range(20), text] - found).abs().mean()
            for its in (settings[at], settings[at - 1])
        )
        assert own < error < other / 4


def test_in_8_bits_a_huge_edit_beside_a_request_changes_none_of_its_bits(gpt2, cache):
    with compiled(gpt2, cache, "int8") as engine:
        found = []
        for strength in (0.1, 1000):
            edits = None, random_steering(engine.model, 1, k=100, strength=strength)[0]
            step, rows = engine._backend.steps.execute, two_rows(edits)
            with torch.inference_mode():
                found.append(step(rows, [2, 5], [Draw(Sampling(), 0, 0, [5])] * 2)[0].clone())
    assert (torch.equal(found[0][0], found[1][0]), torch.equal(found[0][1], found[1][1])) == (True, False)


def test_a_nan_left_in_the_cache_reaches_nobody(gpt2, cache):
    requests = [([3] * length, None, Options(4, length, logprobs=0)) for length in (1, 5, 20, 27)]
    with compiled(gpt2, cache) as engine:
        clean = answers(engine, requests)
        engine._runner.cache.states.fill_(torch.nan)
        torch.testing.assert_close(answers(engine, requests), clean, atol=1e-4, rtol=0)


def two_rows(edits):
    return [Row([5, 6, 7], edit, PAGE * page + np.arange(3)) for page, edit in enumerate(edits, start=1)]


def test_its_copy_in_8_bits_guesses_most_tokens(gpt2, cache):
    with compiled(gpt2, cache) as engine:
        steps = engine._backend.steps
        with patch.object(
            engine._backend, "steps", replace(steps, execute=(counted := Mock(wraps=steps.execute)))
        ):
            assert len(generate(engine, [5, 6], None, Options(61, 0))) == 61
    assert 13 <= counted.call_count < 20


def test_a_first_start_answers_while_another_process_exports_and_the_next_needs_no_export(
    gpt2, cache, tmp_path
):
    may_export, export = threading.Event(), Compilation._export

    async def meanwhile(engine):
        exclusive = asyncio.create_task(collect(engine, [5], None, Options(9, 0, exclusive=True)))
        early = await collect(engine, [5], None, Options(9, 0))
        assert (engine.status.backend, exclusive.done()) == ("torch", False)
        may_export.set()
        assert tokens_by_choice(await exclusive) == tokens_by_choice(early)
        assert engine.status.backend == "openvino"

    held = patch.object(Compilation, "_export", lambda *both: may_export.wait(60) and export(*both))
    with held, start(gpt2, tmp_path) as engine:
        asyncio.run(meanwhile(engine))
    with patch.object(Compilation, "_export", side_effect=AssertionError), start(gpt2, tmp_path) as engine:
        assert engine.status.backend == "openvino"

    (graph,) = tmp_path.glob("*/step.xml")
    graph.write_text("damaged")
    with start(gpt2, tmp_path) as engine:
        assert (engine.status.backend, len(generate(engine, [5], None, Options(9, 0)))) == ("torch", 9)
    assert not list(tmp_path.iterdir())


def test_a_step_that_is_wrong_is_not_used(gpt2, cache, caplog):
    with compiled(gpt2, cache) as engine:
        step = engine._backend.steps.execute

        def unedited(rows, *rest):
            return step([row._replace(edit=None) for row in rows], *rest)

        with pytest.raises(ComputationFailed, match="off by"):
            check(engine._runner, unedited)
    with (
        patch.object(choosing, "check", side_effect=ComputationFailed("off by 1")),
        start(gpt2, cache) as engine,
    ):
        assert (engine.status.backend, "off by 1" in caplog.text) == ("torch", True)


def test_openvino_is_imported_without_its_telemetry():
    program = "import trimtab.engine.backends.openvino, openvino.tools.ovc as ovc; print(type(ovc.telemetry))"
    assert "telemetry_stub" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_a_pass_that_writes_no_text_gives_torchs_logits_on_the_spare_pages(gpt2, cache):
    with compiled(gpt2, cache) as engine, torch.inference_mode():
        runner, (edit, _) = engine._runner, random_steering(engine.model, 0)
        rows, places = [Row(range(5, 45), edit), Row([7, 8], edit, shared=35), Row([9, 3])], [39, 40, 41, 43]
        expected = runner.logits(runner.hidden_states(rows)[places])
        torch.testing.assert_close(runner.pool.faster(rows, places), expected, atol=1e-3, rtol=0)
        assert runner.pool.faster([Row([5])] * (len(runner.spare_pages) + 1), [0]) is None
