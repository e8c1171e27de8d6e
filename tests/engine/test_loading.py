from functools import partial

import pytest
import torch

from trimtab.engine.loading import choose_device, load_model
from trimtab.engine.step.layers import Head, Linear
from trimtab.errors import StartupError
from trimtab.model.stored import StoredWeights

CPU = torch.device("cpu")


def test_the_dtype_changes_the_weights_and_not_the_fingerprint(tiny_gpt2):
    loaded = [load_model(tiny_gpt2, "cpu", dtype) for dtype in ("float32", "bfloat16", "int8")]
    assert [weights.device.precision for weights in loaded] == ["float32", "bfloat16", "int8"]
    assert len({weights.model.fingerprint for weights in loaded}) == 1


@pytest.mark.parametrize("name", ["gpu", "cuda:9"])
def test_a_device_that_is_not_there_is_refused_by_name(name):
    with pytest.raises(StartupError, match=name):
        choose_device(name)


def test_the_head_keeps_logits_near_minus_100_apart_in_bfloat16():
    torch.manual_seed(0)
    weight = torch.randn(500, 64) * 0.1 - 1.5
    hidden = (torch.rand(8, 64) + 0.5).bfloat16()
    exact = hidden.float() @ weight.T
    head = Head(
        weight, StoredWeights([]), CPU, torch.bfloat16, partial(Linear, device=CPU, dtype=torch.bfloat16)
    )
    assert ((hidden @ weight.bfloat16().T).float() - exact).abs().max() > 0.2
    assert (head(hidden) - exact).abs().max() < 0.02
