"""Compile the kernels for this CPU, and load them.

It takes a few seconds, on a thread, while the model's files are read. Nothing stays on the disk, so there is
no cache to go stale, or to be shared with another kind of CPU.
"""

import ctypes
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import CDLL, c_int64, c_void_p
from functools import cache
from pathlib import Path

log = logging.getLogger(__name__)

_SOURCE = Path(__file__).with_name("decoder.c")
_FLAGS = "-O2 -shared -fPIC -fopenmp -fno-math-errno -fno-trapping-math -fno-strict-aliasing"
_SIGNATURES = {"linear": "ppippi", "forward": "ppipipi", "sample": "ppiipppi"}  # pointers and integers


@cache
def start_building() -> Future[CDLL | None]:
    """The process's one build. Its result is None, and the log says why, if the kernels cannot be had."""
    thread = ThreadPoolExecutor(1, "compiler")
    building = thread.submit(_built_or_none)
    thread.shutdown(wait=False)
    return building


def build(*flags: str) -> CDLL:
    """Compile with `$CC` or gcc. Its OpenMP is the one that torch has loaded, so both use the same team."""
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/kernels.so"
        compiler = shlex.split(os.environ.get("CC") or "gcc")
        command = [*compiler, *_FLAGS.split(), *flags, str(_SOURCE), "-o", built, "-lm"]
        subprocess.run(command, check=True, capture_output=True, text=True, timeout=120)
        library = CDLL(built)
    for name, kinds in _SIGNATURES.items():
        getattr(library, name).argtypes = [c_void_p if kind == "p" else c_int64 for kind in kinds]
    return library


def panel_outputs(library: CDLL) -> int:
    return ctypes.c_int64.in_dll(library, "panel_outputs").value


def _built_or_none() -> CDLL | None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return None
    try:
        return build("-march=native")
    except (OSError, subprocess.SubprocessError) as error:
        why = (getattr(error, "stderr", None) or str(error)).strip()[:500]
        log.warning("The CPU's kernels need gcc and AVX2, so the slower plain step is used: %s", why)
        return None
