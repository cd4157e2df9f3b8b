"""What a network sees: nine numbers for each cell and its 3 x 3 x 3 neighbourhood.

They do not change when the box is turned or mirrored about the line of sight, so the network need
not learn that.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.numerics.blocks import BLOCK, ROW, workspace
from lyamap.numerics.threads import compiled

FEATURES = 9
# Where each feature starts in a workspace. The ring is the mean of the four columns beside the
# cell's own, and both are read at the cell and at its neighbours along z.
OWN, RING, CORNERS, GRADIENT, SHEAR = (row * ROW for row in (1, 4, 6, 7, 8))
USUAL_FIELDS = 6


class Fields(NamedTuple):
    """Periodic fields of one shape, as the kernels read them.

    Those that are `relative` are measured from the cell's own value. A velocity must be, so that
    bulk flows change nothing.
    """

    values: tuple[FloatArray, ...]
    relative: NDArray[np.bool_]

    @classmethod
    def of(cls, fields: Sequence[FloatArray], relative: Sequence[bool]) -> Fields:
        """The fields in one type and number, since each other would be compiled anew."""
        views = [np.ascontiguousarray(field, np.float32).view() for field in fields]
        for view in views:
            view.flags.writeable = False
        unused = views[:1] * (USUAL_FIELDS - len(views))
        return cls((*views, *unused), np.array(relative))


def redundant_features(sigmas: Sequence[float]) -> list[int]:
    """The features that the others nearly fix, for fields that are smoothed by so many cells."""
    starts = [number * FEATURES * ROW for number, sigma in enumerate(sigmas) if sigma >= 1]
    return [(start + at) // ROW for start in starts for at in (RING - ROW, RING + ROW, CORNERS)]


def features_of(fields: Fields, columns: IntArray) -> FloatArray:
    """The features of the `columns`, which are numbered as x ny + y, as (features, cells)."""
    count, cells = FEATURES * len(fields.relative), len(columns) * fields.values[0].shape[2]
    rows, out = workspace(count), np.empty((count, cells), np.float32)
    for first in range(0, cells, BLOCK):
        size = fill_features(fields, columns, first, rows)
        out[:, first : first + size] = rows.reshape(count, ROW)[:, :size]
    return out


@compiled
def fill_features(fields: Fields, columns: IntArray, first: int, rows: FloatArray) -> int:
    """Fill a workspace for the block of the columns' cells from `first`, and return its size."""
    nz = fields.values[0].shape[2]
    size = min(BLOCK, len(columns) * nz - first)
    for number in range(len(fields.relative)):
        field, own = fields.values[number], rows[number * FEATURES * ROW :]
        done = 0
        while done < size:
            column, start = divmod(first + done, nz)
            stop = min(nz, start + size - done)
            _column_features(field, columns[column], start, stop, own[done:])
            done += stop - start
        if fields.relative[number]:
            for n in range(BLOCK):
                centre = own[OWN + n]
                for row in range(CORNERS // ROW + 1):
                    own[row * ROW + n] -= centre
    return size


@compiled
def _column_features(
    field: FloatArray, column: int, start: int, stop: int, out: FloatArray
) -> None:
    """The features of a run of cells along z."""
    nx, ny, nz = field.shape
    i, j = divmod(column, ny)
    west, east = i - 1 if i else nx - 1, i + 1 if i + 1 < nx else 0
    south, north = j - 1 if j else ny - 1, j + 1 if j + 1 < ny else 0
    quarter, half = np.float32(0.25), np.float32(0.5)
    size = stop - start
    for n in range(size):
        k = np.uint64(start + n)
        w, e, s, t = field[west, j, k], field[east, j, k], field[i, south, k], field[i, north, k]
        a, b = field[west, south, k], field[west, north, k]
        c, d = field[east, south, k], field[east, north, k]
        plus, cross = w + e - s - t, half * (a + d - b - c)
        out[OWN + n] = field[i, j, k]
        out[RING + n] = quarter * (w + e + s + t)
        out[CORNERS + n] = quarter * (a + b + c + d)
        out[GRADIENT + n] = math.sqrt((e - w) * (e - w) + (t - s) * (t - s))
        out[SHEAR + n] = math.sqrt(plus * plus + cross * cross)
    for n in range(size):
        out[OWN - ROW + n], out[OWN + ROW + n] = out[OWN - 1 + n], out[OWN + 1 + n]
        out[RING - ROW + n], out[RING + ROW + n] = out[RING - 1 + n], out[RING + 1 + n]
    # The run's two ends have neighbours outside it.
    below, above = start - 1 if start else nz - 1, stop if stop < nz else 0
    for end, at in ((below, -ROW), (above, ROW + size - 1)):
        ring = field[west, j, end] + field[east, j, end] + field[i, south, end]
        out[OWN + at] = field[i, j, end]
        out[RING + at] = quarter * (ring + field[i, north, end])
