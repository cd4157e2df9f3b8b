"""Sums of a field in rings about objects' lines of sight, through the whole depth of a grid."""

import math

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.grid import Grid
from lyamap.numerics.threads import compiled, in_threads

STEPS = 3  # samples along the line of sight in each bin
POINTS = 24  # in each ring
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
GROUPS = 8  # of objects, summed in a fixed order for any number of threads


def ring_sums(
    grid: Grid, values: FloatArray, position: FloatArray, width: float, rings: int
) -> FloatArray:
    """The sums of the constrained values and of their volumes, as (2, rings, lags).

    Rings are `width` Mpc/h wide. Lags count steps of a third of that from each object, away from
    the observer. There are twice as many as span the grid, with the negative ones at the end.
    """
    box = grid.box
    step = width / STEPS
    direction = np.broadcast_to([0.0, 0.0, 1.0], position.shape)
    depth = position[:, 2]
    if grid.frame:
        direction, depth = grid.frame.line_of_sight(position), grid.frame.depth(position)
    near, far = _depth_range(grid)
    steps = max(round((far - near) / step), 1)
    first_lag = np.ceil((near - depth) / step).astype(np.int64).clip(-steps, 0)
    # Crossing with the axis that is furthest from each line of sight gives a direction across it.
    across = np.cross(direction, np.eye(3)[np.argmin(abs(direction), axis=1)])
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    axes = np.stack([across, np.cross(direction, across), direction * step], axis=1) / box.cell_size
    cells = position / box.cell_size
    offsets = width * _ring_points(rings)
    known = np.ones(box.shape, bool) if grid.known is None else grid.known

    def group_sums(rows: IntArray) -> FloatArray:
        sums = np.zeros((2, rings, 2 * steps))
        _add(sums, values, known, box.periodic, cells[rows], axes[rows], first_lag[rows], offsets)
        return sums

    groups = in_threads(group_sums, np.array_split(np.arange(len(position)), GROUPS))
    area = 2 * np.arange(rings) + 1
    return np.sum(groups, axis=0) * area[:, None]


def _depth_range(grid: Grid) -> tuple[float, float]:
    """The least and the greatest depth of the constrained volume, in Mpc/h."""
    box = grid.box
    known = np.ones(box.shape, bool) if grid.known is None else grid.known
    x, y = np.nonzero(known.any(axis=2))
    first = known.argmax(axis=2)[x, y]
    last = box.shape[2] - known[..., ::-1].argmax(axis=2)[x, y]
    ends = np.concatenate([np.column_stack([x + 0.5, y + 0.5, z]) for z in (first, last)])
    ends *= box.cell_size
    depth = grid.frame.depth(ends) if grid.frame else ends[:, 2]
    return float(depth.min()), float(depth.max())


def _ring_points(rings: int) -> FloatArray:
    """Points that cover each ring of unit width evenly, as (rings, points, 2)."""
    inner = np.arange(rings)[:, None]
    share = (np.arange(POINTS) + 0.5) / POINTS
    radius = np.sqrt(inner**2 + share * (2 * inner + 1))
    angle = GOLDEN_ANGLE * (np.arange(POINTS) + POINTS * inner)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)


@compiled
def _add(
    sums: FloatArray,
    values: FloatArray,
    known: NDArray[np.bool_],
    periodic: bool,
    cells: FloatArray,
    axes: FloatArray,
    first_lag: IntArray,
    offsets: FloatArray,
) -> None:
    """Add the cells that each point of each ring passes through. Lengths are in cells."""
    nx, ny, nz = values.shape
    steps = sums.shape[2] // 2
    for n in range(len(cells)):
        dx, dy, dz = axes[n, 2]
        for ring in range(len(offsets)):
            for u, v in offsets[ring]:
                x, y, z = cells[n] + u * axes[n, 0] + v * axes[n, 1]
                for lag in range(first_lag[n], first_lag[n] + steps):
                    i = math.floor(x + lag * dx)
                    j = math.floor(y + lag * dy)
                    k = math.floor(z + lag * dz)
                    if periodic:
                        i, j, k = i % nx, j % ny, k % nz
                    if 0 <= i < nx and 0 <= j < ny and 0 <= k < nz and known[i, j, k]:
                        sums[0, ring, lag] += values[i, j, k]
                        sums[1, ring, lag] += 1
