"""The package's errors, and the checks that several modules share."""

import functools
import math
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


class LyamapError(Exception):
    """A run that failed for a reason that the message explains."""


class InputError(LyamapError, ValueError):
    """A file, array or setting that cannot be used. The message names it and the remedy."""


class ConvergenceError(LyamapError, RuntimeError):
    """A solver that ran out of iterations."""


def require_positive(name: str, value: float, *, or_zero: bool = False) -> None:
    """Refuse a value that is negative, not finite or, unless allowed, zero."""
    if not (math.isfinite(value) and (value > 0 or (or_zero and value == 0))):
        raise InputError(f"{name} is {value:g}. Give a finite value {'of 0 or more' if or_zero else 'above 0'}.")


def choose(name: str, value: str, choices: Collection[str]) -> str:
    """The one of `choices` that `value` names, in any letter case."""
    choice = value.strip().lower()
    if choice not in choices:
        raise InputError(f"There is no {name} {value!r}. Choose from: {', '.join(choices)}.")
    return choice


@functools.cache
def machine_memory() -> float:
    """The bytes that this process may use: the machine's memory, or the limit of its container or batch job."""
    import psutil

    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip().lstrip("/"))
        files = [Path("/sys/fs/cgroup", level, "memory.max") for level in (group, *group.parents)]
        limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    with suppress(AttributeError):  # which means that the system has no such limit
        limits += [limit for limit in psutil.Process().rlimit(psutil.RLIMIT_AS) if limit > 0]
    return float(min(limits))


def require_memory(job: str, size: float, remedy: str) -> None:
    """Refuse a job of `size` bytes that is larger than this machine's memory."""
    if size < 1e9:
        return
    if size > (total := machine_memory()):
        raise InputError(f"{job} needs {size / 1e9:.3g} GB, but this machine has {total / 1e9:.3g} GB.\n{remedy}")
