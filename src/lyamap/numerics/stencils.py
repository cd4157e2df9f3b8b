"""Periodic convolution with an even stencil, along one axis of a 3D array.

A stencil's `weights` are for the distances from 0 to `REACH` cells.
"""

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.numerics.blocks import BLOCK, at, workspace
from lyamap.numerics.threads import compiled, over_range

REACH = 16  # cells


def convolve_across(field: FloatArray, weights: FloatArray, out: FloatArray) -> None:
    """Convolve along the middle axis into `out`, which may be the field.

    The `weights` have a column for each place along the last axis, or one for all.
    """
    sheets, cells, width = field.shape
    blocks = -(-width // BLOCK)
    weights = np.broadcast_to(weights, (REACH + 1, width)).copy()

    def run(start: int, stop: int) -> None:
        rows, stencil = workspace(cells + 2 * REACH, out.dtype), workspace(REACH + 1)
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
        for row in range(cells + 2 * REACH):
            cell = (row - REACH) % cells
            for n in range(size):
                rows[at(row, n)] = field[sheet, cell, np.uint64(first + n)]
        for cell in range(cells):
            for n in range(size):
                total = stencil[n] * rows[at(cell + REACH, n)]
                for lag in range(1, REACH + 1):
                    pair = rows[at(cell + REACH - lag, n)] + rows[at(cell + REACH + lag, n)]
                    total += stencil[at(lag, n)] * pair
                out[sheet, cell, np.uint64(first + n)] = total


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
            total = stencil[0] * line[REACH + n]
            for lag in range(1, REACH + 1):
                total += stencil[lag] * (line[at(0, REACH + n - lag)] + line[at(0, REACH + n + lag)])
            values[n] = total
