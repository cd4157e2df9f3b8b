"""Eigenvalues and eigenvectors of symmetric 3 x 3 matrices, in closed form."""

import math
from collections.abc import Sequence

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.numerics.threads import compiled, over_range

Vector = tuple[float, float, float]
Matrix = tuple[float, float, float, float, float, float]
COMPONENTS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))


def diagonalise(
    components: Sequence[FloatArray], vectors: bool = False
) -> tuple[list[FloatArray], FloatArray | None]:
    """Three fields of eigenvalues, from the largest down, and the unit eigenvectors if asked.

    `components` are in the order of `COMPONENTS`, and the first three are overwritten with the
    eigenvalues. The eigenvectors are indexed as [eigenvalue, axis, x, y, z].
    """
    size = components[0].size
    axes = np.empty((3, 3, size if vectors else 0), np.float32)
    over_range(_diagonalise, size, tuple(component.reshape(-1) for component in components), axes)
    eigenvectors = axes.reshape(3, 3, *components[0].shape) if vectors else None
    return list(components[:3]), eigenvectors


@compiled
def _diagonalise(start: int, stop: int, t: tuple[FloatArray, ...], axes: FloatArray) -> None:
    for n in range(start, stop):
        xx, yy, zz = np.float64(t[0][n]), np.float64(t[1][n]), np.float64(t[2][n])
        xy, xz, yz = np.float64(t[3][n]), np.float64(t[4][n]), np.float64(t[5][n])
        m = (xx, yy, zz, xy, xz, yz)
        high, middle, low = _eigenvalues(m)
        t[0][n], t[1][n], t[2][n] = high, middle, low
        if axes.shape[2]:
            # The eigenvalue that stands furthest apart has a well-defined vector, even if the other
            # two are equal.
            top = high - middle > middle - low
            apart = _null_vector(m, high if top else low)
            larger, smaller = _principal_axes_across(m, apart)
            ranked = (apart, larger, smaller) if top else (larger, smaller, apart)
            for rank, vector in enumerate(ranked):
                axes[rank, 0, n], axes[rank, 1, n], axes[rank, 2, n] = vector


@compiled
def _eigenvalues(m: Matrix) -> Vector:
    """The trigonometric solution of the characteristic cubic."""
    mean = (m[0] + m[1] + m[2]) / 3
    a, b, c = m[0] - mean, m[1] - mean, m[2] - mean
    xy, xz, yz = m[3], m[4], m[5]
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    cosine = math.cos(math.acos(min(max(determinant / (2 * spread**3 + 1e-300), -1.0), 1.0)) / 3)
    sine = math.sqrt(3 * (1 - cosine * cosine))
    high = mean + 2 * spread * cosine
    middle = mean + spread * (sine - cosine)
    low = mean - spread * (sine + cosine)
    return high, middle, low


@compiled
def _null_vector(m: Matrix, value: float) -> Vector:
    """The longest cross product of two rows of m - value, at unit length."""
    x = (m[0] - value, m[3], m[4])
    y = (m[3], m[1] - value, m[5])
    z = (m[4], m[5], m[2] - value)
    best, size = (1.0, 0.0, 0.0), 0.0
    for candidate in (_cross(x, y), _cross(y, z), _cross(z, x)):
        if _dot(candidate, candidate) > size:
            best, size = candidate, _dot(candidate, candidate)
    return _unit(best)


@compiled
def _principal_axes_across(m: Matrix, normal: Vector) -> tuple[Vector, Vector]:
    """The eigenvectors in the plane across `normal`, the larger eigenvalue's first."""
    u = _unit(_cross(normal, (1.0, 0.0, 0.0) if abs(normal[0]) < 0.7 else (0.0, 1.0, 0.0)))
    v = _cross(normal, u)
    mixed, excess = 2 * _form(m, u, v), _form(m, u, u) - _form(m, v, v)
    # The axis halves the angle of (excess, mixed). Each form avoids a difference of near equals.
    longer = math.sqrt(excess * excess + mixed * mixed) + abs(excess) + 1e-150
    c, s = (longer, mixed) if excess >= 0 else (mixed, longer)
    larger = _unit((c * u[0] + s * v[0], c * u[1] + s * v[1], c * u[2] + s * v[2]))
    return larger, _cross(normal, larger)


@compiled
def _form(m: Matrix, a: Vector, b: Vector) -> float:
    """The bilinear form a . m b."""
    m_b = (_dot((m[0], m[3], m[4]), b), _dot((m[3], m[1], m[5]), b), _dot((m[4], m[5], m[2]), b))
    return _dot(a, m_b)


@compiled
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compiled
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compiled
def _unit(a: Vector) -> Vector:
    length = math.sqrt(_dot(a, a))
    return a[0] / length, a[1] / length, a[2] / length
