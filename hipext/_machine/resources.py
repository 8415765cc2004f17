"""The cores and memory that this process may really use. Linux only."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="ascii")
    except OSError:
        return ""


def _cgroups(system: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it: any of them may hold the limit."""
    for line in _read(system / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (system / "sys/fs/cgroup" / controllers / part for part in (group, *group.parents))


def usable_cores(system: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0))
    for group in _cgroups(system, "cpu"):
        quota = (
            _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        ).split()
        if len(quota) == 2 and quota[0].isdecimal():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def usable_memory(system: Path = Path("/")) -> int:
    """Bytes. The page cache counts as free, since the kernel gives it up."""
    available = re.search(r"MemAvailable:\s+(\d+)", _read(system / "proc/meminfo"))
    memory = int(available[1]) * 1024 if available else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _cgroups(system, "memory"):
        limit = (_read(group / "memory.max") or _read(group / "memory.limit_in_bytes")).strip()
        if limit.isdecimal():
            held = re.search(r"^(?:anon|total_rss) (\d+)", _read(group / "memory.stat"), re.MULTILINE)
            memory = min(memory, int(limit) - (int(held[1]) if held else 0))
    return max(memory, 0)
