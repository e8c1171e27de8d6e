"""Controls which threads compute on all of the CPU's cores.

OpenMP keeps a team of workers for every thread that has ever done so. Once the workers outnumber the cores,
they sleep between operations instead of spinning, and a step of generation takes up to twice as long.
"""

import os
from contextlib import AbstractContextManager
from functools import cache
from threading import Thread
from typing import cast

import joblib
import torch
from threadpoolctl import ThreadpoolController


@cache
def team_size() -> int:
    """How many threads to compute on: OMP_NUM_THREADS if set, or else the cores within any CPU quota."""
    cores = torch.get_num_threads()
    return cores if os.environ.get("OMP_NUM_THREADS") else min(cores, int(joblib.cpu_count()))


def leave_cores() -> None:
    """Make every thread of this process compute on one core, unless it claims them all."""
    team_size()  # which remembers the count that torch began with
    torch.set_num_threads(1)


def claim_cores() -> None:
    """Make the calling thread compute on all cores. Its team lasts until it ends."""
    if (default := torch.get_num_threads()) == team_size():
        return
    torch.set_num_threads(team_size())
    # That also set the count that later threads begin with, so another thread puts the default back.
    restore = Thread(target=torch.set_num_threads, args=[default])
    restore.start()
    restore.join()


def one_core() -> AbstractContextManager[object]:
    """Keep the calling thread's team at rest. After each operation it would spin, on a backend's cores."""
    return cast(AbstractContextManager[object], _openmp().limit(limits=1))


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
