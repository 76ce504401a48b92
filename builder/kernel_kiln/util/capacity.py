"""The cores and memory that this process may really use, under cgroups too."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path


def usable_cores(system: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0))
    for folder in _cgroups(system, "cpu"):
        limit = _read(folder / "cpu.max").split()
        limit = limit or [_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        if limit[0].isdigit():
            cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return cores


def available_memory(system: Path = Path("/")) -> int | None:
    total = re.search(r"MemAvailable:\s*(\d+) kB", _read(system / "proc/meminfo"))
    amounts = [int(total[1]) * 1024] if total else []
    for folder in _cgroups(system, "memory"):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        used = _read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes")
        if limit.isdigit() and used.isdigit():
            # The kernel drops cached files before it kills anything.
            stat = dict(re.findall(r"(\w+) (\d+)", _read(folder / "memory.stat")))
            names = ("active_file", "inactive_file")
            cached = sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in names)
            amounts.append(max(0, int(limit) - int(used) + cached))
    return min(amounts, default=None)


def _cgroups(system: Path, controller: str) -> Iterator[Path]:
    """This process's group and those above it, each of which may set a limit."""
    for line in _read(system / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            inside = Path(group.lstrip("/"))
            for part in (inside, *inside.parents):
                yield system / "sys/fs/cgroup" / controllers / part


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
