"""What the network sees of a field: nine numbers for each cell and its 3 x 3 x 3 neighbourhood.

They do not change when the box is turned or mirrored about the line of sight, so the network need not learn that.
"""

import math
from collections.abc import Sequence

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.numerics.threads import compiled

FEATURES = 9


def fill_features(
    fields: Sequence[FloatArray], relative: Sequence[bool], x: IntArray, y: IntArray, out: FloatArray
) -> None:
    """Write the features of the columns at `x`, `y` into the first rows of `out`, which is (rows, cells).

    A `relative` field is measured from the cell's own value, as a velocity must be: bulk flows change nothing.
    """
    for number, (field, from_centre) in enumerate(zip(fields, relative, strict=True)):
        _features(field, np.float32(from_centre), x, y, out[number * FEATURES : (number + 1) * FEATURES])


@compiled
def _features(field: FloatArray, relative: np.float32, x: IntArray, y: IntArray, out: FloatArray) -> None:
    nx, ny, nz = field.shape
    own, ring = np.empty(nz + 2, np.float32), np.empty(nz + 2, np.float32)
    quarter, half = np.float32(0.25), np.float32(0.5)
    for column in range(len(x)):
        i, j, cells = x[column], y[column], slice(column * nz, (column + 1) * nz)
        left, right, down, up = (i - 1) % nx, (i + 1) % nx, (j - 1) % ny, (j + 1) % ny
        centre, west, east, south, north = field[i, j], field[left, j], field[right, j], field[i, down], field[i, up]
        a, b, c, d = field[left, down], field[left, up], field[right, down], field[right, up]
        for k in range(nz):
            own[k + 1] = centre[k]
        for k in range(nz):
            ring[k + 1] = quarter * (west[k] + east[k] + south[k] + north[k])
        own[0], own[nz + 1], ring[0], ring[nz + 1] = own[nz], own[1], ring[nz], ring[1]
        for step in range(3):
            for row, line in ((out[step, cells], own[step:]), (out[3 + step, cells], ring[step:])):
                for k in range(nz):
                    row[k] = line[k] - relative * centre[k]
        corners, gradient, shear = out[6, cells], out[7, cells], out[8, cells]
        for k in range(nz):
            corners[k] = quarter * (a[k] + b[k] + c[k] + d[k]) - relative * centre[k]
        for k in range(nz):
            along_x, along_y = east[k] - west[k], north[k] - south[k]
            gradient[k] = math.sqrt(along_x * along_x + along_y * along_y)
        for k in range(nz):
            plus, cross = west[k] + east[k] - south[k] - north[k], half * (a[k] + d[k] - b[k] - c[k])
            shear[k] = math.sqrt(plus * plus + cross * cross)
