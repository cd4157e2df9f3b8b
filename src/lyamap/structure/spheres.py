"""Spherical overdensity: grow spheres from seed cells, and keep the largest that do not overlap."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.numerics.threads import compiled, in_threads

REACHES = (16, 32, 64)  # cells; the few spheres that outgrow one reach are grown again to the next
SLAB = 32  # planes whose seeds are grown at one time, which bounds the memory
RUN = 256  # the most neighbouring seeds that grow together
LANES = 8  # the multiple to which their number is rounded up, to fill vector instructions


@dataclass(frozen=True, eq=False)
class Spheres:
    """Spheres by falling `radius` in Mpc/h, centred on the `cells` (spheres, 3)."""

    cells: IntArray
    radius: FloatArray


@dataclass(frozen=True, eq=False)
class Shells:
    """Cell `offsets` by rising distance.

    Shell n is at `radii[n]` Mpc/h, and holds `offsets[starts[n]:starts[n + 1]]`.
    """

    offsets: IntArray
    starts: IntArray
    radii: FloatArray


@functools.lru_cache(4)
def shells(cell_size: tuple[float, ...], radius: float) -> Shells:
    """The shells of a mesh out to `radius` Mpc/h."""
    axes = (np.arange(-int(radius / cell), int(radius / cell) + 1) * cell for cell in cell_size)
    x, y, z = np.ix_(*axes)
    distance = np.sqrt(x**2 + y**2 + z**2).round(9)
    inside = np.argwhere(distance <= radius)
    order = np.argsort(distance[tuple(inside.T)], kind="stable")
    radii, starts = np.unique(distance[tuple(inside[order].T)], return_index=True)
    offsets = (inside[order] - np.array(distance.shape) // 2).astype(np.int32)
    return Shells(offsets, np.append(starts, len(order)), radii)


def largest_radius(box: Box) -> float:
    """The radius at which growth stops, in Mpc/h: a periodic sphere must not meet itself."""
    half = (1 - 1e-6) * min(box.size) / 2 if box.periodic else max(box.size) / 2
    return min(half, REACHES[-1] * math.prod(box.cell_size) ** (1 / 3))


def find_spheres(
    field: FloatArray,
    box: Box,
    seed_level: float,
    mean_level: float,
    min_radius: float,
    outside: float | None = None,
) -> Spheres:
    """The largest spheres that do not overlap, about the cells above `seed_level`.

    Each grows to the last shell before its enclosed mean drops below `mean_level`. The field is
    `outside` beyond an open box; if that is None, means are over the cells inside the box. Among
    equal radii, the higher seed wins.
    """
    found = []
    for first in range(0, len(field), SLAB):
        planes = slice(first, min(first + SLAB, len(field)))
        seeds = np.flatnonzero(field[planes] > seed_level)
        radius = _radii(field, box, planes, seeds, mean_level, outside)
        is_large = radius >= min_radius
        found.append((first * field[0].size + seeds[is_large], radius[is_large]))
    seeds, radius = map(np.concatenate, zip(*found, strict=True))
    del found
    order = np.lexsort((-field.ravel()[seeds], -radius))
    room = np.full(box.shape, np.inf, np.float32)
    kept = _keep_apart(order, seeds, radius, room, np.array(box.cell_size), box.periodic)
    return Spheres(np.column_stack(np.unravel_index(seeds[kept], box.shape)), radius[kept])


def _radii(
    field: FloatArray, box: Box, planes: slice, seeds: IntArray, level: float, outside: float | None
) -> FloatArray:
    """The radius to which each seed grows, or -1. The seeds are numbered within the `planes`."""
    radius = np.full(len(seeds), -1.0)
    growing = np.arange(len(seeds))
    for reach in REACHES:
        if len(growing) == 0:
            break
        limit = min(reach * math.prod(box.cell_size) ** (1 / 3), largest_radius(box))
        table = shells(box.cell_size, limit)
        excess = _excess(field, box.periodic, planes, table.offsets.max(axis=0), level, outside)
        passed = _grow_all(excess, np.unravel_index(seeds[growing], field[planes].shape), table)
        del excess
        radius[growing] = np.append(-1, table.radii)[passed]
        growing = growing[(passed == len(table.radii)) & (limit < largest_radius(box))]
    return radius


def _excess(
    field: FloatArray,
    periodic: bool,
    planes: slice,
    margin: IntArray,
    level: float,
    outside: float | None,
) -> FloatArray:
    """Some planes of the field less the level, with a margin along each axis.

    A mean then passes if its sum is not negative. Cells that do not count can therefore hold 0.
    """
    nx, ny, nz = field.shape
    x, y, z = margin
    places = range(planes.start - x, planes.stop + x)
    shape = len(places), ny + 2 * y, nz + 2 * z + LANES
    excess = np.full(shape, 0 if outside is None else outside - level, np.float32)
    for plane, place in zip(excess, places, strict=True):
        if periodic:
            plane[:] = np.pad(
                field[place % nx] - np.float32(level), [(y, y), (z, z + LANES)], "wrap"
            )
        elif 0 <= place < nx:
            plane[y : y + ny, z : z + nz] = field[place] - np.float32(level)
    return excess


def _grow_all(excess: FloatArray, seeds: tuple[IntArray, ...], table: Shells) -> IntArray:
    """The count of shells that each seed passes."""
    margin = table.offsets.max(axis=0)
    corners: IntArray = np.ravel_multi_index(seeds, excess.shape)
    offsets: IntArray = np.ravel_multi_index(tuple((table.offsets + margin).T), excess.shape)
    # A run is a row of seeds that are neighbours along z, and is at most `RUN` long.
    first = np.flatnonzero((np.diff(corners, prepend=-2) > 1) | (corners % RUN == 0))
    runs = np.column_stack([first, np.append(first, len(corners))[1:]])
    # Unsigned indices spare the kernel Numba's checks for negative ones.
    corners, offsets, starts = (one.astype(np.uint64) for one in (corners, offsets, table.starts))
    passed = np.zeros(len(corners), np.int64)

    def grow(some_runs: IntArray) -> None:
        _grow(some_runs, corners, excess.ravel(), offsets, starts, passed)

    in_threads(grow, np.array_split(runs, 32))
    return passed


@compiled
def _grow(
    runs: IntArray,
    corners: IntArray,
    excess: FloatArray,
    offsets: IntArray,
    starts: IntArray,
    passed: IntArray,
) -> None:
    """Grow each run of seeds along z together, so that one cell offset is one vector sum."""
    total = np.empty(RUN)
    shell_sum = np.empty(RUN + LANES, np.float32)
    for first, last in runs:
        total[:] = 0
        low, high = 0, last - first  # the part of the run in which some seeds still grow
        for shell in range(len(starts) - 1):
            width = np.uint64((high - low + LANES - 1) // LANES * LANES)
            corner = corners[first + low]
            for n in range(width):
                shell_sum[n] = excess[corner + offsets[0] + n] if shell == 0 else 0
            # Every later shell is made of opposite pairs.
            for cell in range(starts[shell], starts[shell + 1] - np.uint64(1), np.uint64(2)):
                one, other = corner + offsets[cell], corner + offsets[cell + np.uint64(1)]
                for n in range(width):
                    shell_sum[n] += excess[one + n] + excess[other + n]
            for n in range(low, high):
                total[n] += shell_sum[n - low]
                passed[first + n] += passed[first + n] == shell and total[n] >= 0
            while low < high and passed[first + low] <= shell:
                low += 1
            while low < high and passed[first + high - 1] <= shell:
                high -= 1
            if low == high:
                break


@compiled
def _keep_apart(
    order: IntArray,
    seeds: IntArray,
    radius: FloatArray,
    room: FloatArray,
    cell: FloatArray,
    periodic: bool,
) -> IntArray:
    """The spheres, in this `order`, that overlap no earlier one that was kept.

    `room` tracks each cell's distance to the nearest surface of a kept sphere.
    """
    _, ny, nz = room.shape
    flat, kept = room.reshape(-1), np.zeros(len(order), np.bool_)
    for rank, n in enumerate(order):
        if flat[seeds[n]] >= radius[n] - 1e-5:
            kept[rank] = True
            centre = np.array([seeds[n] // (ny * nz), seeds[n] // nz % ny, seeds[n] % nz]) + 0.0
            # Later spheres are no larger, so none beyond twice this radius can overlap it.
            _lower_to_distance(room, centre, radius[n], 2 * radius[n], cell, periodic)
    return order[kept]


@compiled
def _lower_to_distance(
    room: FloatArray,
    centre: FloatArray,
    radius: float,
    reach: float,
    cell: FloatArray,
    periodic: bool,
) -> None:
    """Lower `room` to the distance from a sphere's surface, within `reach` of its centre.

    The centre is in cells, and the other lengths are in Mpc/h.
    """
    nx, ny, nz = room.shape
    shape = np.array(room.shape)
    low = np.ceil(centre - reach / cell - 1e-6).astype(np.int64)
    high = np.floor(centre + reach / cell + 1e-6).astype(np.int64) + 1
    if not periodic:
        low, high = np.maximum(low, 0), np.minimum(high, shape)
    for i in range(low[0], high[0]):
        for j in range(low[1], high[1]):
            across = ((i - centre[0]) * cell[0]) ** 2 + ((j - centre[1]) * cell[1]) ** 2
            column = room[i % nx, j % ny]
            for k in range(low[2], high[2]):
                at = k if 0 <= k < nz else k % nz
                distance = math.sqrt(across + ((k - centre[2]) * cell[2]) ** 2)
                column[at] = min(column[at], distance - radius)


def covered(box: Box, position: FloatArray, radius: FloatArray) -> NDArray[np.bool_]:
    """The cells whose centres lie in any of the spheres, given in Mpc/h."""
    room = np.full(box.shape, np.inf, np.float32)
    cell = np.array(box.cell_size)
    for centre, size in zip(position / cell - 0.5, radius, strict=True):
        _lower_to_distance(room, centre, float(size), float(size), cell, box.periodic)
    return room <= 1e-6


def neighbourhood(
    field: NDArray[Any],
    box: Box,
    position: FloatArray,
    reach: float,
    known: NDArray[np.bool_] | None = None,
) -> tuple[FloatArray, NDArray[Any]]:
    """The distances and values of the cells within `reach` Mpc/h of a position.

    Only cells in the box count, and only the `known` ones if that mask is given.
    """
    indices, squares = [], []
    for centre, cell, cells in zip(position, box.cell_size, box.shape, strict=True):
        index = np.arange(math.floor((centre - reach) / cell), math.ceil((centre + reach) / cell))
        if not box.periodic:
            index = index[(index >= 0) & (index < cells)]
        indices.append(index % cells)
        squares.append(((index + 0.5) * cell - centre) ** 2)
    distance = np.sqrt(sum(np.ix_(*squares)))
    inside = distance <= reach + 1e-6
    if known is not None:
        inside &= known[np.ix_(*indices)]
    return distance[inside], field[np.ix_(*indices)][inside]
