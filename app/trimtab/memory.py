"""Have glibc give freed memory back to the system. Other C libraries are left as they are."""

import ctypes
import platform

_ARENA_MAX = -8  # in malloc.h


def release_memory() -> None:
    """Give back what is free in the middle of a heap. Call it after loading a model, or running a job."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def share_one_heap() -> None:
    """Give new threads no heaps of their own, each of which could keep 64 MB of freed memory."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)
