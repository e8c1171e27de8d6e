"""The kernels against torch and against the plain step."""

import platform
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.driving import random_steering
from tests.tiny import save_model
from trimtab.engine.attention import PAGE
from trimtab.engine.cpu import device, private_ops
from trimtab.engine.cpu.huge_pages import Arena
from trimtab.engine.cpu.kernels import library
from trimtab.engine.cpu.kernels.decoder import Decoder
from trimtab.engine.cpu.kernels.linear import KernelLinear, Panels
from trimtab.engine.cpu.kernels.step import FusedStep, sample_in_kernel
from trimtab.engine.device import Device
from trimtab.engine.edits import Edit, Gate
from trimtab.engine.reader import Row
from trimtab.engine.runner import Runner
from trimtab.engine.sampling import NOT_FINITE, Draw, Sampling, sample
from trimtab.engine.weights import place
from trimtab.model.checkpoint import read_checkpoint

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the kernels are for Linux on x86"
)
PLAIN = Device(torch.device("cpu"), torch.float32)
YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 160, "rope_theta": 1e4}


@pytest.fixture(scope="module", params=["native", "wide"])
def kernels(request):
    """This CPU's, and AVX-512's layout with its instructions imitated."""
    if request.param == "wide":
        return library.build("-mavx2", "-mfma", "-DWIDE", "-O1")
    assert library.start_building().result()
    return library.start_building().result()


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_they_compile_for_avx512_with_bfloat16():
    source = Path(library.__file__).with_name("decoder.c")
    command = ["gcc", "-O1", "-fopenmp", "-march=cooperlake", "-Wall", "-Werror", "-S", source, "-o", "-"]
    assembly = subprocess.check_output(command, text=True)
    assert ("vdpbf16ps" in assembly, "vpdpwssd" in assembly) == (True, True)


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.004), (torch.int8, 0.01)]
)
@pytest.mark.parametrize("shape", [(1, 1), (70, 33), (600, 128), (2100, 200)])
def test_a_product_equals_torchs_with_the_same_bits_in_any_batch_and_team(
    kernels, threads, dtype, error, shape
):
    torch.manual_seed(0)
    sizes = torch.randn(shape[1]).mul(2).exp()  # outliers, with small weights as in a real model
    weight, bias, x = torch.randn(shape) / sizes, torch.randn(shape[0]), torch.randn(200, shape[1]) * sizes
    layer = KernelLinear(kernels, Panels(kernels, Arena(), weight, bias, dtype))
    expected, z = x @ weight.T + bias, layer(x)
    assert (z - expected).norm() < error * expected.norm()
    for team, rows in ((1, 1), (2, 2), (3, 5), (2, 13), (5, 199)):
        threads(team)
        assert torch.equal(layer(x[-rows:]), z[-rows:])
    x[3, 0] = torch.nan
    assert layer(x).isnan().all(dim=1).nonzero().tolist() == [[3]]


def test_8_bits_take_little_over_half_the_bytes_of_16(kernels):
    sizes = [
        len(Panels(kernels, Arena(), torch.ones(64, 256), None, one).bytes)
        for one in (torch.int8, torch.bfloat16)
    ]
    assert sizes == [17 * 1024, 32 * 1024]


def everywhere(model):
    """An edit of every unit of every site, with two gates at each."""
    count, gates = model.editable.count, []
    for site in model.editable.sites * 2:
        push, probe = torch.randn(2, site.units.stop - site.units.start) / 10
        gates.append(Gate(site, push, probe, torch.tensor(0.01)))
    return Edit(torch.randperm(count), torch.rand(count) + 0.5, torch.randn(count) / 10, tuple(gates))


def mixed_steps(execute, model):
    """The logits of two steps of three texts, whose slots lie as those of choices that share a prompt do."""
    torch.manual_seed(0)
    edits, rng = [None, random_steering(model, 0)[0], everywhere(model)], random.Random(0)
    texts = [rng.choices(range(300), k=length) for length in (2, 19, 45)]
    slots = [PAGE * (1 + 5 * at) + np.r_[16:21, 32:80] for at in range(3)]
    found = []
    for start, end in ((0, -1), (-1, None)):
        rows = [Row(t[start:end], e, s[: len(t[:end])]) for t, e, s in zip(texts, edits, slots, strict=True)]
        count = sum(len(row.tokens) for row in rows)
        found.append(execute(rows, range(count), [Draw(Sampling(), 0, 0, [])] * count)[0])
    return torch.cat(found).log_softmax(dim=1)


def runner_on(folder, chosen):
    return Runner(place(read_checkpoint(folder), chosen), 4, 20)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("gpt2", {"hidden_size": 160, "num_attention_heads": 2, "initializer_range": 0.08}),
        ("llama", {"rope_parameters": YARN, "mlp_bias": True}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 128}),
    ],
)
@torch.inference_mode()
def test_the_fused_step_equals_the_plain_one_under_edits_at_every_site(
    kernels, threads, monkeypatch, tmp_path, family, settings
):
    monkeypatch.setattr(device.Cpu, "_kernels", kernels)
    plain = runner_on(folder := save_model(tmp_path, family, **settings), PLAIN)
    expected = mixed_steps(plain.execute, plain.model)
    for dtype, error in (("bfloat16", 0.05), ("int8", 0.05), ("float32", 1e-4)):
        runner = runner_on(folder, device.Cpu(dtype))
        assert runner.weights.device.fast_steps(runner)
        fused = FusedStep(kernels, runner, Decoder(runner))
        threads(1)
        assert (found := mixed_steps(fused, runner.model)).sub(expected).abs().mean() < error
        threads(3)
        assert torch.equal(mixed_steps(fused, runner.model), found)


@pytest.mark.parametrize(
    ("family", "settings"), [("gpt2", {"activation_function": "relu"}), ("llama", {"hidden_act": "gelu"})]
)
def test_a_model_that_the_kernel_would_get_wrong_is_not_fused(tmp_path, family, settings):
    runner = runner_on(save_model(tmp_path, family, **settings), cpu := device.Cpu("float32"))
    assert cpu.fast_steps(runner) is None


@torch.inference_mode()
def test_with_amx_large_steps_are_onednns_and_small_ones_fused(tiny_gpt2, monkeypatch):
    monkeypatch.setattr(device.Cpu, "_uses_amx", True)
    monkeypatch.setattr(device, "_SMALL_MODELS", range(10**6))
    runner, plain = (runner_on(tiny_gpt2, one) for one in (device.Cpu("float32"), PLAIN))
    passes = []
    runner.weights.network.base_model.register_forward_hook(lambda *_: passes.append(1))
    found = mixed_steps(runner.weights.device.fast_steps(runner).execute, runner.model)
    torch.testing.assert_close(found, mixed_steps(plain.execute, plain.model), atol=1e-3, rtol=0)
    assert (passes, private_ops.can_pack(torch.float32)) == ([1], True)


@pytest.mark.parametrize("token", [-1, 300])
def test_a_token_beyond_the_table_is_refused(tiny_gpt2, token):
    runner = runner_on(tiny_gpt2, cpu := device.Cpu("float32"))
    with pytest.raises(IndexError):
        cpu.fast_steps(runner).execute([Row([token], None, np.array([PAGE]))], [], [])


def test_the_kernel_draws_what_torch_draws(kernels):
    rng = random.Random(0)
    logits = (
        (torch.randn(600, 1000, generator=torch.manual_seed(0)) * 3 - 100).bfloat16().float()
    )  # with ties
    logits[:2, 7] = torch.tensor([torch.nan, torch.inf])
    options = [1, 1, 1.3], [0, 1e-9, 0.01, 0.7, 1, 5], [0, 0, 1, 10, 256, 257], [1e-6, 0.5, 0.9, 1, 1]
    draws = [
        Draw(
            Sampling(*map(rng.choice, options)), seed, 0, [1, 2, 3], refused=[int(row.argmax())] * (seed % 2)
        )
        for seed, row in enumerate(logits)
    ]
    drawn = sample_in_kernel(kernels, logits, draws)
    assert drawn == sample(logits, draws)
    assert drawn[:2] == [NOT_FINITE] * 2
