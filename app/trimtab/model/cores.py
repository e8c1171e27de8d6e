"""Which threads compute on all of the CPU's cores, and how they get their memory.

OpenMP keeps a team for every thread that has ever done so. Once the teams outnumber the cores, their members
sleep between operations instead of spinning, and a step of generation takes up to twice as long.
"""

import ctypes
import os
import platform
from threading import Thread

import joblib
import torch

_CORES = torch.get_num_threads()


def team_size() -> int:
    """A thread for each core, within a container's CPU quota, unless OMP_NUM_THREADS gives the number."""
    return _CORES if os.environ.get("OMP_NUM_THREADS") else min(_CORES, int(joblib.cpu_count()))


def leave_cores() -> None:
    """For the start of a process: from here on, a thread computes on one core unless it claims them all."""
    torch.set_num_threads(1)


def claim_cores() -> None:
    """For the start of a thread. Its team lasts until it ends."""
    default = torch.get_num_threads()
    torch.set_num_threads(team_size())
    # That set this thread's count, and also the one that later threads begin with.
    restore = Thread(target=torch.set_num_threads, args=[default])
    restore.start()
    restore.join()


def keep_freed_memory() -> None:
    """By default glibc hands a step's large tensors back to the kernel, and the next step faults them in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # in malloc.h
        for option, megabytes in ((trim_threshold, 64), (top_pad, 16), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes * 2**20)
