import os
import subprocess
import sys
import time

import pytest

from trimtab.engine import cores
from trimtab.engine.cpu.neighbours import others_seconds

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
import os, torch
os.environ["OMP_NUM_THREADS"] = "3"
torch.set_num_threads(3)
from trimtab.engine.cores import claim_cores, leave_cores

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


@LINUX
def test_others_time_is_that_of_our_cores_less_our_own(monkeypatch):
    stat = "cpu 9 9 9 9\ncpu0 100 20 30 5000\ncpu1 7000 0 0 0\ncpu2 200 0 50 9\nctxt 12345"
    monkeypatch.setattr(time, "process_time", lambda: 1.5)
    assert others_seconds(stat, {0, 2}) == 400 / os.sysconf("SC_CLK_TCK") - 1.5


SPARE = """
import os, time, torch
from trimtab.engine.cpu.neighbours import keep_spare_team

def crowded():
    state, threads = next(steps)
    while len(os.listdir("/proc/self/task")) != at_first + threads:
        time.sleep(0.01)
    return state

torch.set_num_threads(1)
at_first = len(os.listdir("/proc/self/task"))
steps = iter([(False, 0), (True, 0), (True, 5), (False, 5), (True, 0), (None, 5), (None, 0)])
keep_spare_team(crowded, 5)
print(torch.get_num_threads(), len(list(steps)))
"""


@LINUX
def test_a_spare_team_lives_for_as_long_as_the_cores_are_crowded():
    assert subprocess.check_output([sys.executable, "-c", SPARE], text=True, timeout=60).split() == ["1", "0"]
