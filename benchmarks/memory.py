"""A process's resident memory in GB, by the kernel's own count. Linux only."""

import re
from pathlib import Path


def resident(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e9


def peak(pid):
    return resident(pid, "VmHWM")


def reset_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")
