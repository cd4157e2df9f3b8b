"""Gas particles, spread by the cubic spline kernel on to cells and on to skewers.

Each task owns a stripe of planes and takes the particles in order, so the sums do not depend on the
number of threads.
"""

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.numerics.threads import compiled, in_threads, thread_count
from lyamap.simulation.optical_depth import Line, add_profile, line_profile, profile_buffer

STEPS = 1024  # table entries
VARIANCE = 0.075  # of the kernel along one axis, over its support squared


def spread(
    meshes: FloatArray, box: Box, position: FloatArray, support: FloatArray, weights: FloatArray
) -> None:
    """Add `weights` (n, particles) to `meshes` (n, *box.shape), conserving their sums.

    Lengths are in Mpc/h, and `support` is the radius at which the kernel ends. A cell's share is
    the product of the kernel's exact shares along the three axes, which holds for particles both
    smaller and larger than a cell.
    """
    weights = np.ascontiguousarray(weights, np.float32)
    _in_stripes(_spread, box, position, support, _tables()[0], weights, meshes)


def absorb(
    depths: FloatArray,
    box: Box,
    position: FloatArray,
    support: FloatArray,
    hi: FloatArray,
    temperature: FloatArray,
    velocity: FloatArray,
    line: Line,
) -> None:
    """Add particles' optical depth in real and redshift space to `depths` (2, *box.shape).

    Skewers pass through the centres of the box's cells. `hi` is a particle's HI atoms per proper
    cm^3 times its volume in (Mpc/h)^3, `temperature` is in K and `velocity` in km/s. Across the
    skewers the kernel is exact. Along them it is the Gaussian of the same variance, which merges
    with the Doppler core.
    """
    gas = (np.ascontiguousarray(values, np.float32) for values in (hi, temperature, velocity))
    real, moved = depths.reshape(2, -1, box.shape[2])
    _in_stripes(_absorb, box, position, support, _tables()[1], *gas, line, real, moved)


def _in_stripes(
    kernel: Callable[..., None], box: Box, position: FloatArray, support: FloatArray, *rest: Any
) -> None:
    """Run a kernel on each stripe of the box's planes."""
    # There are more stripes than threads, since a piece often fills only a part of the box.
    stripes = max(1, min(box.shape[0] // 16, 4 * thread_count()))
    bounds = [box.shape[0] * stripe // stripes for stripe in range(stripes + 1)]
    position = np.ascontiguousarray(position, np.float64)
    support = np.ascontiguousarray(support, np.float32)
    arguments = (box.shape, box.cell_size, position, support, *rest)
    in_threads(lambda span: kernel(*span, *arguments), pairwise(bounds))


@functools.cache
def _tables() -> tuple[FloatArray, FloatArray]:
    """Two tables of the kernel with a support of 1.

    The first is the mass below x, for x from -1 to 1. The second is the column density against the
    radius squared, from 0 to 1.
    """
    squares = np.linspace(0, 1, STEPS + 1)
    midpoints = (np.arange(64) + 0.5) / 64  # of an integral from 0 to 1
    q = np.sqrt(squares[:, None] + midpoints**2)
    outer, inner = np.maximum(1 - q, 0), np.maximum(0.5 - q, 0)
    columns = 32 / math.pi * (outer * outer * outer - 4 * inner * inner * inner).mean(axis=1)
    x = (np.arange(STEPS) + 0.5) * 2 / STEPS - 1
    in_planes = np.interp(x[:, None] ** 2 + midpoints**2, squares, columns).sum(axis=1)
    mass = np.append(0, np.cumsum(in_planes))
    return mass / mass[-1], columns


@compiled
def _look_up(table: FloatArray, fraction: float) -> float:
    at = min(max(fraction, 0.0), 1 - 1e-12) * STEPS
    low = np.uint32(at)
    return table[low] + (at - low) * (table[low + np.uint32(1)] - table[low])


@compiled
def _wrapped(index: int, cells: int) -> int:
    return index if 0 <= index < cells else index % cells


@compiled
def _touches(first: int, count: int, start: int, stop: int, cells: int) -> bool:
    """Whether a periodic run of planes meets a stripe."""
    first = _wrapped(first, cells)
    return count > 0 and ((first < stop and first + count > start) or first + count > start + cells)


@compiled
def _spread(
    start: int,
    stop: int,
    shape: tuple[int, ...],
    cell: tuple[float, ...],
    position: FloatArray,
    support: FloatArray,
    mass_below: FloatArray,
    weights: FloatArray,
    meshes: FloatArray,
) -> None:
    shares = np.empty((3, max(shape) + 3))
    index = np.empty((3, max(shape) + 3), np.uint32)
    counts = np.zeros(3, np.int64)
    for particle in range(len(position)):
        for axis in range(3):
            centre = position[particle, axis] / cell[axis]
            radius = min(max(support[particle] / cell[axis], 1e-6), shape[axis] / 2)
            first = math.floor(centre - radius)
            counts[axis] = math.floor(centre + radius) - first + 1
            if axis == 0 and not _touches(first, counts[0], start, stop, shape[0]):
                counts[0] = 0
                break
            below = 0.0
            for step in range(counts[axis]):
                above = _look_up(mass_below, 0.5 + (first + step + 1 - centre) / (2 * radius))
                shares[axis, step] = above - below
                index[axis, step] = _wrapped(first + step, shape[axis])
                below = above
        for i in range(counts[0]):
            if start <= index[0, i] < stop:
                for j in range(counts[1]):
                    across = shares[0, i] * shares[1, j]
                    for field in range(len(weights)):
                        weight = across * weights[field, particle]
                        for k in range(counts[2]):
                            meshes[field, index[0, i], index[1, j], index[2, k]] += (
                                weight * shares[2, k]
                            )


@compiled
def _absorb(
    start: int,
    stop: int,
    shape: tuple[int, ...],
    cell: tuple[float, ...],
    position: FloatArray,
    support: FloatArray,
    column: FloatArray,
    hi: FloatArray,
    temperature: FloatArray,
    velocity: FloatArray,
    line: Line,
    real: FloatArray,
    moved: FloatArray,
) -> None:
    at_rest, in_motion = profile_buffer(shape[2]), profile_buffer(shape[2])
    for particle in range(len(position)):
        radius = np.float64(support[particle])
        x, y = position[particle, 0] / cell[0] - 0.5, position[particle, 1] / cell[1] - 0.5
        planes = range(math.ceil(x - radius / cell[0]), math.floor(x + radius / cell[0]) + 1)
        if not _touches(planes.start, len(planes), start, stop, shape[0]):
            continue
        rows = range(math.ceil(y - radius / cell[1]), math.floor(y + radius / cell[1]) + 1)
        if len(rows) == 0:
            continue
        z = position[particle, 2] / cell[2] - 0.5
        strength = line.depth * hi[particle] / (radius**2 * cell[2])
        # The profile's own top-hat, one pixel long, already supplies 1/6 of the width squared.
        width_squared = (
            line.thermal * temperature[particle] + 2 * VARIANCE * (radius / cell[2]) ** 2 - 1 / 6
        )
        peak = strength * column[0]
        shifted = z + line.per_velocity * velocity[particle]
        rest_first, rest_count = line_profile(at_rest, line, shape[2], z, width_squared, peak)
        first, count = line_profile(in_motion, line, shape[2], shifted, width_squared, peak)
        for i in planes:
            if start <= _wrapped(i, shape[0]) < stop:
                for j in rows:
                    square = (((i - x) * cell[0]) ** 2 + ((j - y) * cell[1]) ** 2) / radius**2
                    if square < 1:
                        row = _wrapped(i, shape[0]) * shape[1] + _wrapped(j, shape[1])
                        weight = strength * _look_up(column, square)
                        add_profile(real, row, rest_first, rest_count, at_rest, weight)
                        add_profile(moved, row, first, count, in_motion, weight)
