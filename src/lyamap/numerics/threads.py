"""Compiled kernels, and the threads that share their work.

Kernels are serial and release the GIL; a plain thread pool runs them on separate ranges of an axis. That compiles
faster than Numba's parallel loops, and is safe when the caller has threads or forks of its own.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from lyamap.core.arrays import Array

PIECE_CELLS = 2**16
REUSED_BYTES = 32_000_000

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Compile a function on first use, and keep the machine code on disk."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})(function)


def thread_count() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS where that is set."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


class _Process:
    """The threads of one process, and its count of running jobs."""

    def __init__(self) -> None:
        # Until glibc has freed a block this large, it maps and zeroes new pages for every temporary array, which can
        # double a solver's time.
        np.empty(REUSED_BYTES, np.uint8)
        self.pool = ThreadPoolExecutor(thread_count())
        self.lock, self.jobs = threading.Lock(), 0
        self.restore: Callable[[], None]


@functools.cache
def _process(identity: int) -> _Process:
    """Kept by process ID, since a forked child inherits no threads."""
    return _Process()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread while any job runs.

    Its idle threads would spin on the pool's cores, and its results would depend on their number.
    """
    process = _process(os.getpid())
    with process.lock:
        if process.jobs == 0:
            process.restore = ThreadpoolController().limit(limits=1, user_api="blas").restore_original_limits
        process.jobs += 1
    try:
        yield
    finally:
        with process.lock:
            process.jobs -= 1
            if process.jobs == 0:
                process.restore()


def in_threads(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`function` of each item, in order. The function must not itself use the pool."""
    return list(_process(os.getpid()).pool.map(function, items))


def over_range(kernel: Callable[..., None], length: int, *arguments: Any) -> None:
    """Run `kernel(start, stop, *arguments)` on consecutive ranges that cover `length`, one for each thread."""
    parts = max(1, min(thread_count(), length))
    bounds = [length * part // parts for part in range(parts + 1)]
    in_threads(lambda span: kernel(*span, *arguments), pairwise(bounds))


def by_planes(function: Callable[..., Array], *fields: Array, out: Array | None = None) -> Array:
    """Apply a function of whole columns to 3D fields a few planes at a time, so that its temporaries stay in cache.

    Arrays of libraries other than NumPy, which may be on a GPU, go through in one piece.
    """
    if not isinstance(fields[0], np.ndarray):
        return function(*fields)
    result = np.empty(fields[0].shape, np.result_type(fields[0], np.float32)) if out is None else out
    planes = max(1, PIECE_CELLS // result[0].size)

    def fill(start: int, stop: int) -> None:
        for first in range(start, stop, planes):
            piece = slice(first, min(first + planes, stop))
            result[piece] = function(*(field[piece] for field in fields))

    over_range(fill, len(result))
    return result
