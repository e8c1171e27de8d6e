"""The CPU's fast paths against the plain device, and the CPU on a torch that lacks them."""

import asyncio
import platform
from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import pytest
import torch

from tests.driving import collect, random_request
from trimtab.engine.backends import onednn
from trimtab.engine.backends.cpu import Cpu
from trimtab.engine.serving.engine import Engine
from trimtab.engine.step.device import Device
from trimtab.engine.step.layers import Int8Linear
from trimtab.engine.step.weights import place
from trimtab.model.checkpoint import read_checkpoint

PLAIN = Device(torch.device("cpu"), torch.float32)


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
    assert onednn.can_pack(torch.float32)
    assert torch.cpu._is_avx512_bf16_supported() == onednn.has_bfloat16()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="weights are packed only on x86")
@pytest.mark.parametrize(
    "fault", [{"side_effect": AttributeError("gone")}, {"return_value": torch.ones(1024, 16)}]
)
def test_an_operation_that_is_missing_or_wrong_gives_way_to_the_plain_layers(
    tiny_gpt2, monkeypatch, caplog, fault
):
    monkeypatch.setattr(onednn.PackedLinear, "forward", Mock(**fault))
    monkeypatch.setattr(onednn, "can_pack", cache(onednn.can_pack.__wrapped__))
    torch.testing.assert_close(
        answers(tiny_gpt2, Cpu("float32")), answers(tiny_gpt2, PLAIN), atol=1e-3, rtol=0
    )
    assert "plain ones are used" in caplog.text


@pytest.mark.parametrize("inputs", [48, 128])
def test_a_layer_in_8_bits_is_close_even_where_one_input_is_huge(inputs):
    random = torch.Generator().manual_seed(0)
    weight, x = torch.randn(300, inputs, generator=random), torch.randn(1, 5, inputs, generator=random)
    weight[:, 3] /= 1000
    x[..., 3] *= 1000
    layer, expected = Int8Linear(weight, weight[:, 0]), x @ weight.T + weight[:, 0]
    assert layer.weight.dtype == torch.int8
    assert 0 < (layer(x) - expected).std() < 0.01 * expected.std()


@pytest.mark.parametrize("device", [Cpu("float32"), PLAIN], ids=["cpu", "plain"])
@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 0), (1, 1)])
def test_each_texts_maximum_leaves_out_its_added_tokens(device, before, after):
    lengths, z = [3, 3, 4, 9, 9], torch.randn(28, 7, generator=torch.Generator().manual_seed(0))
    expected = torch.stack([part[before : len(part) - after].amax(dim=0) for part in z.split(lengths)])
    assert torch.equal(device.segment_max(lengths, before, after)(z), expected)
    assert device.sort(z.T).tolist() == [sorted(row) for row in z.T.tolist()]
