"""Periodic convolution with an even stencil, along one axis of a 3D array, in single precision.

A stencil's `weights` are for the distances from 0 to `REACH` cells.
"""

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.numerics.blocks import BLOCK, ROW, at, workspace
from lyamap.numerics.lanes import LANES, load, repeated, store
from lyamap.numerics.threads import compiled, over_range

REACH = 16  # cells
# Sums start from this. Of two products that are added, the compiler may fuse either one with the
# sum, and a freshly compiled kernel would then round differently from a cached one.
ZERO = np.float32(0)


def convolve_across(field: FloatArray, weights: FloatArray, out: FloatArray) -> None:
    """Convolve along the middle axis into `out`, which may be the field.

    The `weights` have a column for each place along the last axis, or one for all.
    """
    sheets, cells, width = field.shape
    blocks = -(-width // BLOCK)
    weights = np.broadcast_to(weights, (REACH + 1, width)).copy()

    def run(start: int, stop: int) -> None:
        rows, stencil = workspace(cells + 2 * REACH + 1), workspace(REACH + 1)
        _across(start, stop, field, weights, rows, stencil, out)

    over_range(run, sheets * blocks)


@compiled
def _across(
    start: int,
    stop: int,
    field: FloatArray,
    weights: FloatArray,
    rows: FloatArray,
    stencil: FloatArray,
    out: FloatArray,
) -> None:
    _, cells, width = field.shape
    for job in range(start, stop):
        sheet, block = divmod(job, -(-width // BLOCK))
        first = block * BLOCK
        size = min(BLOCK, width - first)
        for lag in range(len(weights)):
            for n in range(size):
                stencil[at(lag, n)] = weights[lag, np.uint64(first + n)]
        for row in range(cells + 2 * REACH + 1):
            cell = (row - REACH) % cells
            for n in range(size):
                rows[at(row, n)] = field[sheet, cell, np.uint64(first + n)]
        for n in range(0, size, LANES):
            _strip(rows, stencil, cells, n)
        for row in range(cells):
            for n in range(size):
                out[sheet, row, np.uint64(first + n)] = rows[at(row, n)]


@compiled
def _strip(rows: FloatArray, stencil: FloatArray, cells: int, n: int) -> None:
    """Overwrite `LANES` columns from `n` on with the results for `REACH` rows further on.

    So narrow a strip stays in the nearest cache. Rows go in pairs, which share most of their loads.
    """
    zero = repeated(ZERO)
    for row in range(0, cells, 2):
        centre = (row + REACH) * ROW + n
        below, above = load(rows, centre), load(rows, centre + ROW)
        first, second = zero + load(stencil, n) * below, zero + load(stencil, n) * above
        for lag in range(1, REACH + 1):
            weight = load(stencil, lag * ROW + n)
            lower, higher = load(rows, centre - lag * ROW), load(rows, centre + (lag + 1) * ROW)
            first = first + weight * (lower + above)
            second = second + weight * (below + higher)
            below, above = lower, higher
        store(rows, row * ROW + n, first)
        store(rows, (row + 1) * ROW + n, second)


def convolve_along(field: FloatArray, weights: FloatArray) -> None:
    """Convolve along the last axis, in place."""
    columns = field.reshape(-1, field.shape[2])
    over_range(_along, len(columns), columns, weights)


@compiled
def _along(start: int, stop: int, columns: FloatArray, stencil: FloatArray) -> None:
    cells = columns.shape[1]
    line = np.empty(cells + 2 * REACH, columns.dtype)
    for column in range(start, stop):
        values = columns[column]
        for n in range(cells):
            line[REACH + n] = values[n]
        for n in range(REACH):
            line[REACH - 1 - n] = line[REACH - 1 - n + cells]
            line[REACH + cells + n] = line[REACH + n]
        for n in range(cells):
            total = ZERO + stencil[0] * line[REACH + n]
            for lag in range(1, REACH + 1):
                pair = line[np.uint64(REACH + n - lag)] + line[np.uint64(REACH + n + lag)]
                total += stencil[lag] * pair
            values[n] = total
