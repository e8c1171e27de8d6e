"""Keeps another busy process, a neighbour, from collapsing the engine's speed on a CPU.

OpenMP's threads spin while they wait for each other, which is fastest while each has a core. Once another
process takes one, they spin away the time that the awaited thread needs, at each of a step's hundreds of
operations. GNU OpenMP has no switch for this at run time, but it lets its threads sleep whenever they
outnumber the cores. So a spare team is kept, asleep, while the cores are crowded. The working teams keep
their size, so their results stay the same to the last bit.
"""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

import torch
from threadpoolctl import ThreadpoolController

from trimtab.engine.cores import team_size

_STAT = Path("/proc/stat")
_SECONDS = 0.25
_CROWDED = 0.35  # of a core. A neighbour that shares one with a spinning thread gets a half


@contextmanager
def yielding_to_neighbours() -> Iterator[None]:
    """Watch the cores from a background thread, and stop OpenMP's spinning while they are crowded.

    It does nothing except on Linux, where /proc/stat says how busy they are.
    """
    if (team := team_size()) == 1 or not _STAT.exists():
        yield
        return
    cores, done = os.sched_getaffinity(0), Event()

    def crowded() -> bool | None:
        started, before = time.monotonic(), others_seconds(_STAT.read_text(), cores)
        if done.wait(_SECONDS):
            return None
        taken = (others_seconds(_STAT.read_text(), cores) - before) / (time.monotonic() - started)
        return taken > max(len(cores) - team, 0) + _CROWDED

    watcher = Thread(target=keep_spare_team, args=[crowded, len(cores)], name="neighbours", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def others_seconds(stat: str, cores: set[int]) -> float:
    """The time that other processes have had on those cores, from the text of /proc/stat."""
    names = {f"cpu{core}" for core in cores}
    rows = (line.split() for line in stat.splitlines())
    ticks = sum(int(count) for name, *counts in rows if name in names for count in counts[:3])
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


def keep_spare_team(crowded: Callable[[], bool | None], size: int) -> None:
    """Keep an idle OpenMP team of `size` threads whenever `crowded()` is true, until it returns None.

    A team ends with the thread that started it.
    """
    openmp = ThreadpoolController().select(user_api="openmp")

    def raise_team() -> None:
        torch.get_num_threads()  # torch sets a thread's count at its first call, and would undo ours
        with openmp.limit(limits=size):
            torch.ones(2**17)  # large enough for torch to run it in parallel

    while (state := crowded()) is not None:
        if state:
            with ThreadPoolExecutor(1) as spare:
                spare.submit(raise_team).result()
                while crowded():
                    continue
