import subprocess
import sys

import pytest

from trimtab.engine.step import cores

PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
import os, torch
os.environ["OMP_NUM_THREADS"] = "3"
torch.set_num_threads(3)
from trimtab.engine.step.cores import claim_cores, leave_cores

leave_cores()
with ThreadPoolExecutor(1, initializer=claim_cores) as engine, ThreadPoolExecutor(1) as other:
    print(*(pool.submit(torch.get_num_threads).result() for pool in (engine, other, engine)))
"""


def test_only_a_thread_that_claims_the_cores_computes_on_all_of_them():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["3", "1", "3"]


@pytest.mark.parametrize(("chosen", "team"), [("", 2), ("8", 8)])
def test_a_team_keeps_within_a_containers_quota_unless_its_size_was_chosen(monkeypatch, chosen, team):
    monkeypatch.setattr(cores.torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(cores.joblib, "cpu_count", lambda: 2)
    monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    assert cores.team_size.__wrapped__() == team
