"""Invariants of a periodic field's Hessian and tidal tensor, by finite differences in cells."""

import functools

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.numerics.filters import REACH, CompactFilter
from lyamap.numerics.threads import compiled, over_range

TRACE, MINORS, DETERMINANT, POSITIVE_EIGENVALUES = range(4)


def hessian_invariant(field: FloatArray, invariant: int) -> FloatArray:
    """One of the four invariants named above, of the matrix of second derivatives in each cell."""
    out = np.empty_like(field)
    over_range(_invariant, len(field), field, invariant, out)
    return out


def potential(density: FloatArray) -> FloatArray:
    """The field whose Hessian is the tidal tensor, from the density within the filters' reach."""
    return _green_function()(density)


@functools.cache
def _green_function() -> CompactFilter:
    along = 2 - 2 * np.cos(np.linspace(0, np.pi, REACH + 1))
    laplacian = along[:, None, None] + along[:, None] + along
    # A constant has no Hessian, so the value at k = 0 serves only to keep the gain smooth.
    laplacian[0, 0, 0] = along[1] / 2
    return CompactFilter(-1 / laplacian)


@compiled
def _invariant(start: int, stop: int, field: FloatArray, invariant: int, out: FloatArray) -> None:
    nx, ny, nz = field.shape
    near = np.empty((3, 3, nz + 2), np.float32)
    two, quarter = np.float32(2), np.float32(0.25)
    for i in range(start, stop):
        for j in range(ny):
            for a in range(3):
                for b in range(3):
                    column = field[(i + a - 1) % nx, (j + b - 1) % ny]
                    padded = near[a, b]
                    padded[0], padded[nz + 1] = column[nz - 1], column[0]
                    for k in range(nz):
                        padded[k + 1] = column[k]
            for k in range(nz):
                z = k + 1  # this cell's place in the padded columns
                centre = two * near[1, 1, z]
                xx = near[0, 1, z] + near[2, 1, z] - centre
                yy = near[1, 0, z] + near[1, 2, z] - centre
                zz = near[1, 1, k] + near[1, 1, k + 2] - centre
                xy = near[2, 2, z] - near[2, 0, z] - near[0, 2, z] + near[0, 0, z]
                xz = near[2, 1, k + 2] - near[2, 1, k] - near[0, 1, k + 2] + near[0, 1, k]
                yz = near[1, 2, k + 2] - near[1, 2, k] - near[1, 0, k + 2] + near[1, 0, k]
                xy, xz, yz = quarter * xy, quarter * xz, quarter * yz
                trace = xx + yy + zz
                minors = xx * yy + yy * zz + zz * xx - xy * xy - xz * xz - yz * yz
                determinant = (
                    xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
                )
                if invariant == POSITIVE_EIGENVALUES:
                    # These say which coefficients of the characteristic cubic are negative.
                    # Descartes' rule of signs is exact here, since the eigenvalues are real.
                    first, second, third = trace > 0, minors < 0, determinant > 0
                    out[i, j, k] = int(first) + int(first != second) + int(second != third)
                elif invariant == TRACE:
                    out[i, j, k] = trace
                else:
                    out[i, j, k] = minors if invariant == MINORS else determinant
