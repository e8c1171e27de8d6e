import os
import platform
import subprocess
import sys

import pytest
import torch

from trimtab.engine.backends.cpu import Cpu

PRODUCTS = """
import torch
from trimtab.engine.backends.cpu import Cpu
from trimtab.engine.backends.onednn import PackedLinear

Cpu.prepare_process()
layer = PackedLinear(torch.ones(64, 64), None, torch.float32)
for rows in range(2, 400):
    layer(torch.ones(rows, 64))
for rows in (399, 2):
    print("again", flush=True)
    layer(torch.ones(rows, 64))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="weights are packed only on x86")
def test_only_recent_kernels_are_kept():
    environment = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    log = subprocess.check_output(
        [sys.executable, "-c", PRODUCTS], env=environment | {"ONEDNN_VERBOSE": "profile_create"}, text=True
    )
    _, recent, old = log.split("again")
    assert "cache_miss" not in recent
    assert "cache_miss" in old


def test_padding_leaves_few_sizes_and_adds_little():
    sizes = {rows: rows + Cpu("float32").padding(rows) for rows in range(1, 321)}
    assert len(set(sizes.values())) < 40
    assert all(rows <= size <= max(1.25 * rows, rows + 3) for rows, size in sizes.items())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(1, 3, 32), (1, 40, 512), (1, 900, 24)])
def test_gelu_equals_torchs_at_any_size(dtype, shape):
    x = (torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 5).to(Cpu(dtype).dtype)
    torch.testing.assert_close(Cpu(dtype).gelu()(x), torch.nn.functional.gelu(x, approximate="tanh"))
