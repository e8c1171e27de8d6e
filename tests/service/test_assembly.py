"""What is put together at the start, and what importing it must leave alone."""

import platform
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.serving import serving
from trimtab.engine.backends.cpu import Cpu

IMPORT_ALL = """
import importlib, os, pkgutil, sys, torch, trimtab
import sklearn.linear_model, transformers.models.gpt2.modeling_gpt2  # these set variables of their own

def state():
    return dict(os.environ), torch.get_num_threads(), torch.backends.cuda.cudnn_sdp_enabled(), len(mallopts)

mallopts = []
sys.addaudithook(lambda event, args: event == "ctypes.dlsym" and args[1] == "mallopt" and mallopts.append(1))
torch.set_num_threads(2)
before = state()
for module in pkgutil.walk_packages(trimtab.__path__, "trimtab."):
    if not module.name.endswith(("cuda.kernel", "cuda.editing", "plugin.entry")):  # Triton, vLLM
        importlib.import_module(module.name)
print(*(old == new for old, new in zip(before, state())))
trimtab.engine.loading.prepare_process()
print(*(old == new for old, new in zip(before, state())))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is glibc's")
def test_importing_changes_nothing_in_the_process_and_one_call_does(monkeypatch):
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        monkeypatch.delenv(name, raising=False)
    unchanged = subprocess.check_output([sys.executable, "-c", IMPORT_ALL], text=True).split()
    assert unchanged == ["True"] * 4 + ["False"] * 4


def test_the_plans_limits_apply_unless_the_settings_have_their_own(tiny_gpt2, tmp_path, monkeypatch):
    budget = Cpu.budget
    monkeypatch.setattr(Cpu, "budget", lambda *asked: replace(budget(*asked), max_batch=9, cache_tokens=700))
    with serving(tiny_gpt2, tmp_path, device="cpu", max_batch=7) as client:
        info = client.ok("GET", "/info")
    assert (info["limits"]["max_batch"], info["load"]["free_cache_tokens"]) == (7, 700)
