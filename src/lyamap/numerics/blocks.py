"""Workspaces for kernels that take a few cells at a time through many steps, within the cache.

A workspace is a flat array that holds rows of `BLOCK` cells, which start `ROW` apart. Since the
compiler knows both numbers, it can tell that rows do not overlap, and uses vector instructions.
"""

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.numerics.threads import compiled

CACHE_LINE = 64  # bytes
BLOCK = 256
ROW = BLOCK + 16  # rows that were a power of two apart would compete for the same cache lines


def workspace(rows: int) -> FloatArray:
    """This many rows of zeros, each of which starts on a cache line."""
    spare = np.zeros(rows * ROW + CACHE_LINE, np.float32)
    first = -spare.ctypes.data % CACHE_LINE // spare.itemsize
    return spare[first : first + rows * ROW]


@compiled
def at(row: int, cell: int) -> np.uint64:
    """A cell's index in a workspace. It is unsigned, so that Numba does not check its sign."""
    return np.uint64(row * ROW + cell)
