"""The CPU's fast paths against the plain device, and the CPU on a torch that lacks them."""

import asyncio
import platform
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from tests.driving import collect, random_request, random_steering
from trimtab.engine.cpu import private_ops
from trimtab.engine.cpu.device import Cpu
from trimtab.engine.cpu.kernels.library import start_building
from trimtab.engine.device import Device
from trimtab.engine.engine import Engine
from trimtab.engine.weights import place
from trimtab.model.checkpoint import read_checkpoint

PLAIN = Device(torch.device("cpu"), torch.float32)
PROBES = (private_ops.can_pack, private_ops.can_sum_bags)


def answers(folder, device):
    """The tokens and log-probabilities of a mixed batch."""

    async def together(engine):
        requests = (random_request(engine.model, seed, most_tokens=6) for seed in range(8))
        asked = (
            collect(engine, prompt, edit, replace(options, logprobs=0)) for prompt, edit, options in requests
        )
        return [d for deltas in await asyncio.gather(*asked) for d in sorted(deltas, key=lambda d: d.index)]

    with Engine(
        place(read_checkpoint(folder), device), max_batch=8, max_queue=8, cache_tokens=1024
    ) as engine:
        deltas = asyncio.run(together(engine))
    return [delta.token for delta in deltas], torch.tensor([delta.logprobs.drawn for delta in deltas])


def test_the_fast_paths_write_what_the_plain_device_writes(folder):
    torch.testing.assert_close(answers(folder, Cpu("float32")), answers(folder, PLAIN), atol=1e-3, rtol=0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="weights are packed only on x86")
def test_this_torch_has_every_private_operation():
    assert private_ops.has_avx2()
    assert torch.cpu._is_avx512_bf16_supported() == private_ops.has_bfloat16()
    assert private_ops.can_pack(torch.float32)
    assert private_ops.can_sum_bags(torch.float32)
    assert torch.cpu._is_amx_tile_supported() == private_ops.has_amx()


@pytest.fixture
def _probed_afresh():
    for probe in PROBES:
        probe.cache_clear()
    yield
    for probe in PROBES:
        probe.cache_clear()


@pytest.mark.usefixtures("_probed_afresh")
@pytest.mark.parametrize(
    "fault", [{"side_effect": AttributeError("gone")}, {"return_value": torch.ones(1, 16)}]
)
def test_a_compiler_or_operation_that_is_missing_or_wrong_gives_way_to_the_plain_step(
    tiny_gpt2, monkeypatch, caplog, fault
):
    for name in ("packed_linear", "weighted_sums"):
        monkeypatch.setattr(private_ops, name, Mock(**fault))
    monkeypatch.setattr(private_ops, "has_bfloat16", lambda: False)
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr("trimtab.engine.cpu.device.start_building", start_building.__wrapped__)
    cpu = Cpu("int8")
    assert (cpu.precision, "a plainer way is used" in caplog.text) == ("float32", True)
    assert "no-such-compiler" in caplog.text or platform.machine() != "x86_64"
    torch.testing.assert_close(answers(tiny_gpt2, cpu), answers(tiny_gpt2, PLAIN), atol=1e-3, rtol=0)


@pytest.mark.parametrize("strength", [1.0, 0.4])
def test_an_edit_gives_the_same_bits_whether_its_units_are_picked_out_or_dense(tiny_gpt2, strength):
    model = read_checkpoint(tiny_gpt2).info
    edits = [None, *(random_steering(model, k, k, strength)[0] for k in (1, 5, 30))] * 2
    sparse, dense = (device.edit_buffers(model.editable, 4).bind(edits) for device in (Cpu("float32"), PLAIN))
    assert sparse.sparse
    for site in model.units.sites:
        z = torch.randn(1, len(edits), site.units.stop - site.units.start, generator=torch.manual_seed(0))
        assert torch.equal(sparse.apply(site.name, z.clone()), dense.apply(site.name, z))


@pytest.mark.parametrize("device", [Cpu("float32"), PLAIN], ids=["cpu", "plain"])
@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 0), (1, 1)])
def test_each_texts_maximum_leaves_out_its_added_tokens(device, before, after):
    lengths, z = [3, 3, 4, 9, 9], torch.randn(28, 7, generator=torch.Generator().manual_seed(0))
    expected = torch.stack([part[before : len(part) - after].amax(dim=0) for part in z.split(lengths)])
    assert torch.equal(device.segment_max(lengths, before, after)(z), expected)
    assert device.sort(z.T).tolist() == [sorted(row) for row in z.T.tolist()]
