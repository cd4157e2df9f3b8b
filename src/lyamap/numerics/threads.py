"""Compiled kernels, and the threads that share their work.

Kernels are serial and release the GIL; a plain thread pool runs them on separate ranges of an axis.
That compiles faster than Numba's parallel loops, and is safe when the caller has threads or forks.
"""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from lyamap.core.arrays import Array
from lyamap.core.machine import machine_cores

PIECE_CELLS = 2**16


_share: ContextVar[int | None] = ContextVar("share", default=None)


def compiled[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Compile a function on first use, and keep the machine code on disk if there is a place."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**options)(function)


def thread_count() -> int:
    """The threads that a job may use: its share, NUMBA_NUM_THREADS, or else all of its cores."""
    if share := _share.get():
        return share
    setting = os.environ.get("NUMBA_NUM_THREADS", "").strip()
    requested = int(setting) if setting.isdigit() else 0
    return requested or machine_cores()


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Give the block this many threads, as one of several jobs on a machine."""
    token = _share.set(threads)
    try:
        yield
    finally:
        _share.reset(token)


@functools.cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """A pool of threads. It is cached by process ID, since a forked child inherits no threads.

    Each thread's own share is 1, so work that it starts in turn runs inline.
    """
    return ThreadPoolExecutor(threads, initializer=_share.set, initargs=(1,))


class _BlasLimit:
    """One process's count of running jobs, and how to give BLAS its threads back after the last."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.jobs = 0
        self.restore: Callable[[], None]


@functools.cache
def _blas_limit(process: int) -> _BlasLimit:
    return _BlasLimit()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread while any job runs.

    Its idle threads would spin on the pool's cores, and its results would depend on their number.
    """
    limit = _blas_limit(os.getpid())
    with limit.lock:
        if limit.jobs == 0:
            limiter = ThreadpoolController().limit(limits=1, user_api="blas")
            limit.restore = limiter.restore_original_limits
        limit.jobs += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.jobs -= 1
            if limit.jobs == 0:
                limit.restore()


def in_threads[T, U](function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`function` of each item, in order."""
    threads = thread_count()
    run = map if threads == 1 else _pool(os.getpid(), threads).map
    return list(run(function, items))


def over_range(kernel: Callable[..., None], length: int, *arguments: Any) -> None:
    """Split `length` into one range for each thread, and run `kernel(start, stop, *arguments)`."""
    parts = max(1, min(thread_count(), length))
    if parts == 1:
        kernel(0, length, *arguments)
        return
    bounds = [length * part // parts for part in range(parts + 1)]
    in_threads(lambda span: kernel(*span, *arguments), pairwise(bounds))


def pieces(shape: tuple[int, ...]) -> list[slice]:
    """A mesh's planes in runs that fit in the cache. They do not depend on the threads."""
    planes = max(1, PIECE_CELLS // math.prod(shape[1:]))
    return [slice(first, min(first + planes, shape[0])) for first in range(0, shape[0], planes)]


def over_planes(function: Callable[[slice], None], shape: tuple[int, ...]) -> None:
    """Call a function with each of a mesh's `pieces`."""
    runs = pieces(shape)

    def run(start: int, stop: int) -> None:
        for planes in runs[start:stop]:
            function(planes)

    over_range(run, len(runs))


def by_planes(function: Callable[..., Array], *fields: Array, out: Array | None = None) -> Array:
    """Apply a function of whole columns to 3D fields, a few planes at a time.

    That keeps its temporaries in the cache. Arrays of libraries other than NumPy, which may be on a
    GPU, go through in one piece.
    """
    if not isinstance(fields[0], np.ndarray):
        return function(*fields)
    dtype = np.result_type(fields[0], np.float32)
    result = np.empty(fields[0].shape, dtype) if out is None else out

    def fill(planes: slice) -> None:
        result[planes] = function(*(field[planes] for field in fields))

    over_planes(fill, result.shape)
    return result
