"""The diagonal of the Wiener map's covariance, in the two forms that dachshund writes."""

import math

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.machine import require_memory
from lyamap.tomography.wiener import GaussianCovariance

EXACT_PIXELS = 4000
MERGE, BLOCK, HALO = 1 / 3, 4.0, 4.0  # correlation lengths
BATCH_CELLS = 2048


def noise_dominated_variance(
    position: FloatArray, sigma: FloatArray, box: Box, variance: float, lengths: tuple[float, ...]
) -> FloatArray:
    """diag(C_MD N^-1 C_DM). The square of a Gaussian is a narrower one."""
    squared = GaussianCovariance(position, tuple(length / math.sqrt(2) for length in lengths))
    return variance**2 * squared.on_map(sigma**-2.0, box).clip(0)


def explained_variance(
    position: FloatArray, sigma: FloatArray, box: Box, variance: float, lengths: tuple[float, ...]
) -> FloatArray:
    """diag(C_MD (C_DD + N)^-1 C_DM), for correlation `lengths` in Mpc/h.

    It is exact for a few thousand pixels. With more, close pixels are merged, and each block of the
    map is solved with only the pixels near it.
    """
    points = position / lengths
    noise = sigma**2 / variance
    axes = [box.centres(axis) / lengths[axis] for axis in range(3)]
    if len(points) <= EXACT_PIXELS:
        return variance * _explained(points, noise, axes)
    points, noise = _merged(points, noise)
    blocks = [
        np.array_split(np.arange(len(at)), min(len(at), int(np.ptp(at) / BLOCK) + 1)) for at in axes
    ]
    counts = [len(along) for along in blocks]
    result = np.zeros(box.shape)
    for done, numbers in enumerate(np.ndindex(*counts)):
        progress.report("The map's covariance", done / math.prod(counts))
        cells = [along[number] for along, number in zip(blocks, numbers, strict=True)]
        block = [at[index] for at, index in zip(axes, cells, strict=True)]
        gap = points - points.clip([at[0] for at in block], [at[-1] for at in block])
        near = np.sum(gap**2, axis=1) < HALO**2
        if near.any():
            result[np.ix_(*cells)] = variance * _explained(points[near], noise[near], block)
    progress.report("The map's covariance", 1)
    return result


def _merged(points: FloatArray, noise: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The inverse-variance mean of the points in each small cube, and its noise variance."""
    cubes = np.floor(points / MERGE).astype(np.int64)
    index = np.unique(cubes, axis=0, return_inverse=True)[1].ravel()
    total = np.bincount(index, 1 / noise)
    means = [np.bincount(index, axis / noise) / total for axis in points.T]
    return np.column_stack(means), 1 / total


def _explained(points: FloatArray, noise: FloatArray, axes: list[FloatArray]) -> FloatArray:
    """The variance explained for a unit Gaussian, on the mesh with these coordinates."""
    from scipy.spatial.distance import cdist

    require_memory("The map's covariance", 24.0 * len(points) ** 2, "Set option_map_covar = 0.")
    matrix = np.exp(-0.5 * cdist(points, points, "sqeuclidean"))
    matrix[np.diag_indices(len(points))] += np.maximum(noise, 1e-10)
    factor = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    x, y, z = (
        np.exp(-0.5 * (at[:, None] - axis) ** 2) for at, axis in zip(axes, points.T, strict=True)
    )
    result = np.empty((len(x), len(y), len(z)))
    for start in range(0, result.size, BATCH_CELLS):
        batch = np.arange(start, min(start + BATCH_CELLS, result.size))
        i, j, k = np.unravel_index(batch, result.shape)
        solved = solve_triangular(
            factor, (x[i] * y[j] * z[k]).T, lower=True, overwrite_b=True, check_finite=False
        )
        result[i, j, k] = np.einsum("pc,pc->c", solved, solved)
    return result
