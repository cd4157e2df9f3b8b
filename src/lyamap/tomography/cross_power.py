"""The covariance of one Fourier mode along z between parallel sightlines.

If sightlines are parallel and each has one noise level, the modes along them are independent. A
3D problem is then many small 2D ones. The preconditioner and the error maps both start from that.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.numerics.threads import compiled

ENTRIES = 1024
JITTER = 1e-5  # of the variance; it outweighs the error of interpolating in a table
RINGS = 160
LOWEST_K = 3e-3  # h/Mpc


class LinePower(NamedTuple):
    """What sightlines hold at each wavenumber k along them, in Mpc/h.

    `shared(k, r)` is the cross power of two that are r Mpc/h apart, with a row for each k.
    `own(k)` is the power that each has to itself, without its noise.
    """

    shared: Callable[[FloatArray, FloatArray], FloatArray]
    own: Callable[[FloatArray], FloatArray]


def table_distances(scale: float) -> FloatArray:
    """The distances at which `table_entry` takes a table to be. Half are below `scale`."""
    entry = np.arange(ENTRIES + 1)
    return scale * entry / (ENTRIES + 1 - entry)


def cross_power(
    power: Callable[[FloatArray, FloatArray], FloatArray],
    highest: float,
    k_par: FloatArray,
    distance: FloatArray,
) -> FloatArray:
    """The cross power of a 3D `power(k_perp, k_par)`, up to the `highest` k_perp in h/Mpc.

    The power is taken to be constant within rings, over which the Bessel integral is exact.
    """
    from scipy.special import j1

    edges = np.append(0, np.geomspace(LOWEST_K * min(highest, 1), highest, RINGS))[:, None]
    distance = np.maximum(distance, 1e-9)
    within = edges * j1(edges * distance) / (2 * np.pi * distance)
    return power((edges[1:] + edges[:-1]).T / 2, k_par[:, None]) @ np.diff(within, axis=0)


@compiled
def table_entry(scale: float, dx: float, dy: float) -> float:
    """Where a transverse offset falls among the `table_distances(scale)`."""
    distance = math.sqrt(dx * dx + dy * dy)
    return min((ENTRIES + 1) * distance / (distance + scale), ENTRIES - 1.0)


@compiled
def factorise(
    table: FloatArray, scale: float, points: FloatArray, count: int, factor: FloatArray
) -> None:
    """Fill `factor` with the upper Cholesky factor of the covariance of some sightlines.

    The rows of `points` are x, y and the noise power, and the first `count` columns are used.
    """
    x, y, noise = points[0], points[1], points[2]
    for i in range(count):
        for j in range(np.uint32(i), np.uint32(count)):
            factor[i, j] = table_entry(scale, x[i] - x[j], y[i] - y[j])
        for j in range(np.uint32(i), np.uint32(count)):
            entry = np.uint32(factor[i, j])
            past = factor[i, j] - entry
            factor[i, j] = table[entry] + past * (table[entry + np.uint32(1)] - table[entry])
        least = noise[i] + JITTER * table[0]
        factor[i, i] += least
        for before in range(i):
            share = factor[before, i]
            for j in range(np.uint32(i), np.uint32(count)):
                factor[i, j] -= share * factor[before, j]
        factor[i, i] = max(factor[i, i], least)
        inverse = 1 / math.sqrt(factor[i, i])
        for j in range(i, count):
            factor[i, j] *= inverse
