"""The memory and the cores that this process may use, under any container, batch job or ulimit."""

import ctypes
import functools
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lyamap.core.errors import InputError

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # the numbers of glibc's settings
LARGEST_REUSED = 2**25  # bytes


def machine_memory() -> float:
    """The bytes that this process may use."""
    import psutil

    limits = [float(psutil.virtual_memory().total)]
    for folder in _cgroups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    if hasattr(psutil.Process, "rlimit"):
        process = psutil.Process()
        used = process.memory_info()
        # These limits also count the address space that libraries and threads have only reserved.
        for kind, counted in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit = process.rlimit(kind)[0]
            if limit > 0:
                limits.append(limit - max(counted - used.rss, 0))
    return min(limits)


@functools.cache
def machine_cores() -> int:
    """The cores that this process may run on, or its CPU quota if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroups("cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        version_2 = _numbers(folder / "cpu.max")
        for numbers in (version_1, version_2):
            if len(numbers) == 2:
                quota, period = numbers
                limits.append(math.ceil(quota / period))
    return min(limits)


def require_memory(job: str, size: float, remedy: str) -> None:
    """Refuse a job of `size` bytes that is larger than this machine's memory."""
    if size <= 1e8:  # any machine has this much, and reading its limits takes time
        return
    total = machine_memory()
    if size > total:
        raise InputError(
            f"{job} needs {size / 1e9:.3g} GB, but this machine has {total / 1e9:.3g} GB.\n{remedy}"
        )


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks, in a process that exists to run lyamap's jobs.

    A Dask worker is started with settings under which every temporary array is mapped and zeroed
    anew, which makes a solver several times slower. Library calls never change the allocator.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        library.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_REUSED)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups and of their parents, in version 1 or 2."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(name.lstrip("/"))
                for level in (group, *group.parents):
                    yield CGROUPS / controllers / level


def _numbers(path: Path) -> list[float]:
    """The limits in a control file. "max" and -1, which mean that there is none, are left out."""
    try:
        return [float(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []
