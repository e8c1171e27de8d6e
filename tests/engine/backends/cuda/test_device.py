"""How a GPU is chosen and sized. torch's answers about the card are made up, so none is needed."""

from unittest.mock import MagicMock, Mock

import pytest
import torch

from trimtab.engine.loading import choose_device
from trimtab.errors import StartupError

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver"
)
OLD_CARD = "CUDA error: no kernel image is available for execution on the device\nSearch for it"


@pytest.fixture
def card(monkeypatch):
    def card(name="cuda", capability=(9, 0), dtype="auto", fault=None):
        answers = {"device_count": 2, "get_device_capability": capability, "get_device_name": "Tesla P100"}
        answers |= {"mem_get_info": (24 * 10**9, 0), "get_arch_list": ["sm_75", "sm_90"]}
        for function, answer in answers.items():
            monkeypatch.setattr(torch.cuda, function, Mock(return_value=answer))
        monkeypatch.setattr(torch.cuda, "init", Mock(side_effect=fault and RuntimeError(fault)))
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch, "ones", Mock())
        return choose_device(name, dtype)

    return card


def test_auto_takes_bfloat16_only_where_the_card_has_it_and_int8_is_refused(card):
    assert [card(capability=one).precision for one in ((7, 5), (8, 0))] == ["float32", "bfloat16"]
    with pytest.raises(StartupError, match="int8 is for CPUs"):
        card(dtype="int8")


def test_the_plan_gets_the_free_memory_less_a_reserve(card):
    budget = card().budget(None)
    assert (budget.free_bytes, budget.value_bytes, budget.graphs) == (22.5e9, 2, True)


@pytest.mark.parametrize(
    ("fault", "sentence"),
    [
        (OLD_DRIVER, r"^The NVIDIA driver supports CUDA 12\.4 and torch \S+ needs 13\.0, so update [^.]*\.$"),
        (OLD_CARD, r"^The Tesla P100 is sm_60 and torch \S+ has kernels only for sm_75, sm_90, [^.]*\.$"),
        ("CUDA error: busy\nmore", r"^The GPU cuda cannot be used: CUDA error: busy\.$"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gets_one_sentence(card, caplog, fault, sentence):
    with pytest.raises(StartupError, match=sentence) as refused:
        card(capability=(6, 0), fault=fault)
    assert card("auto", (6, 0), fault=fault).place.type == "cpu"
    assert f"Using the CPU. {refused.value}" in caplog.messages


def test_the_self_test_and_the_engines_threads_run_on_the_chosen_gpu(card, monkeypatch):
    device, current = card("cuda:1"), MagicMock()
    for name in ("device", "set_device"):
        monkeypatch.setattr(torch.cuda, name, getattr(current, name))
    monkeypatch.setattr("trimtab.engine.backends.cuda.device.cuda_capture", Mock())
    monkeypatch.setattr("trimtab.engine.backends.cuda.device.checked_graphs", current.check)
    monkeypatch.setattr("trimtab.engine.step.device.claim_cores", Mock())
    device.graphed(None)
    device.claim()
    assert [name for name, *_ in current.mock_calls][:4] == [
        "device",
        "device().__enter__",
        "check",
        "device().__exit__",
    ]
    for choosing in (current.device, current.set_device):
        choosing.assert_called_once_with(torch.device("cuda:1"))
