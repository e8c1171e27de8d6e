import os
import subprocess
import sys

import pytest
import torch

from trimtab.model.layers import Gelu, Linear, padding

CPU = torch.device("cpu")
PRODUCTS = """
import torch
from trimtab.model.layers import Linear

layer = Linear(torch.ones(64, 64), None, torch.device("cpu"), torch.float32)
for rows in range(2, 400):
    layer(torch.ones(rows, 64))
for rows in (399, 2):
    print("again", flush=True)
    layer(torch.ones(rows, 64))
"""


@pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="weights are packed only on x86")
def test_only_recent_kernels_are_kept():
    environment = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    log = subprocess.check_output(
        [sys.executable, "-c", PRODUCTS], env=environment | {"ONEDNN_VERBOSE": "profile_create"}, text=True
    )
    _, recent, old = log.split("again")
    assert "cache_miss" not in recent
    assert "cache_miss" in old


def test_padding_leaves_few_sizes_and_adds_little():
    sizes = {rows: rows + padding(rows, CPU) for rows in range(1, 321)}
    assert len(set(sizes.values())) < 40
    assert all(rows <= size <= max(1.25 * rows, rows + 3) for rows, size in sizes.items())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1, 3, 32), (1, 40, 512), (1, 900, 24)])
def test_gelu_equals_torchs_at_any_size(dtype, shape):
    x = (torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 5).to(dtype)
    torch.testing.assert_close(Gelu(CPU, dtype)(x), torch.nn.functional.gelu(x, approximate="tanh"))


@pytest.mark.parametrize("table", ["same", "int8"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
@pytest.mark.parametrize("outputs", [70, 256, 300])
def test_a_row_alone_gets_what_it_gets_in_a_batch(table, dtype, tolerance, outputs):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(outputs, 33), torch.randn(outputs), torch.randn(1, 5, 33).to(dtype)
    layer = Linear(weight, bias, CPU, dtype, table)
    alone = torch.cat([layer(row) for row in x.split(1, dim=1)], dim=1)
    torch.testing.assert_close(alone, layer(x), atol=tolerance, rtol=0)
    error = (alone - (x.float() @ weight.T + bias)).abs().max()
    assert 1e-3 < error < 0.3 if table == "int8" else error < tolerance
