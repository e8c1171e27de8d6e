"""How much memory this process may have, and having glibc give back what it has freed."""

import ctypes
import mmap
import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path

_ARENA_MAX = -8  # in malloc.h
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def host_memory() -> int:
    """How many bytes this process could have on an otherwise idle machine, within any limit set on it."""
    if sys.platform != "linux":
        return sys.maxsize
    import resource

    written = (file.read_text().strip() for file in _CONTAINER_LIMITS if file.exists())
    limits = [int(limit) for limit in written if limit != "max"]
    if (own := resource.getrlimit(resource.RLIMIT_DATA)[0]) != resource.RLIM_INFINITY:
        limits.append(own)
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def release_memory() -> None:
    """Give back what is free in the middle of a heap. Call it after loading a model, or running a job."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def share_one_heap() -> None:
    """Give new threads no heaps of their own, each of which could keep 64 MB of freed memory."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


def release_pages(ranges: Iterable[tuple[int, int]]) -> None:
    """Unmap those of some ranges, each an address and a size, that lie in files and were never written.

    They are read again if they are used again.
    """
    if sys.platform != "linux":
        return
    mappings = (line.split() for line in Path("/proc/self/maps").read_bytes().splitlines())
    files = [
        [int(end, 16) for end in span.split(b"-")] for span, _, _, _, inode, *_ in mappings if int(inode)
    ]
    for address, size in ranges:
        start, stop = address + -address % mmap.PAGESIZE, (address + size) // mmap.PAGESIZE * mmap.PAGESIZE
        if any(first <= start < stop <= last for first, last in files):
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED
            )
