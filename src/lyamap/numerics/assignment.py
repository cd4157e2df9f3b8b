"""Assign particles to a periodic mesh whose samples lie at the cell centres.

Each thread owns some planes of x, and adds the particles that touch them in the order given. Every cell therefore
gets the same sum, to the last bit, from any number of threads.
"""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, choose
from lyamap.numerics.threads import compiled, over_range

WINDOWS = {"ngp": 1, "cic": 2, "tsc": 3}  # the cells that a particle touches along each axis
BLOCK = 512  # particles
AHEAD = 12  # particles between asking for a cell's memory and using it
SCATTERED = 1 / 4  # of a side: a block that spans more than this along x will miss the cache


def deposit(
    mesh: FloatArray, box: Box, position: FloatArray, weights: FloatArray | None = None, window: str = "cic"
) -> None:
    """Add each particle's weight, by default 1, to a float32 or float64 mesh of the box's shape.

    `position` is (particles, 3) in Mpc/h, and is wrapped periodically. `window` is "ngp", "cic" or "tsc".
    """
    steps = tuple(range(WINDOWS[choose("assignment window", window, WINDOWS)]))  # a tuple's length is compiled in
    if mesh.shape != box.shape or mesh.dtype.kind != "f" or not mesh.flags.c_contiguous:
        raise InputError(f"The mesh is {mesh.dtype} {mesh.shape}. Give a C-ordered float array of {box.shape}.")
    if position.shape[1:] != (3,) or (weights is not None and weights.shape != position.shape[:1]):
        raise InputError(f"The positions have the shape {position.shape}. Give (particles, 3), and one weight each.")
    flat = np.ascontiguousarray(position, np.result_type(position, np.float32)).reshape(-1)
    weights = None if weights is None else np.ascontiguousarray(weights, np.result_type(weights, np.float32))
    extent = np.empty((-(-len(position) // BLOCK), 2))
    over_range(_extent_along_x, len(extent), flat, extent)
    if not np.all(np.isfinite(extent)):
        raise InputError("Some particle positions are NaN or infinite. Replace them with real values.")
    per_length = tuple(1 / side for side in box.cell_size)
    over_range(_deposit, len(mesh), mesh, flat, weights, per_length, extent * per_length[0], steps)


def mass_weighted(total: FloatArray, mass: FloatArray) -> FloatArray:
    """`total` / `mass` on a periodic mesh. An empty cell takes the mass-weighted mean of the nearest that are not.

    With no mass anywhere the result is 0.
    """
    empty = mass <= 0
    mean = np.divide(total, mass, out=np.zeros(total.shape, np.result_type(total, np.float32)), where=~empty)
    cells = np.flatnonzero(empty)
    if 0 < len(cells) < mass.size:
        _fill_inwards(mean, np.maximum(mass, 0, dtype=mean.dtype), cells)
    return mean


@compiled
def _fill_inwards(mean: FloatArray, mass: FloatArray, cells: IntArray) -> None:
    """Fill the empty `cells` a layer at a time, each from those of its 26 neighbours that have a value."""
    nx, ny, nz = mean.shape
    around = np.empty(len(cells), mass.dtype)
    while len(cells):
        for n, cell in enumerate(cells):
            i, j, k = cell // (ny * nz), cell // nz % ny, cell % nz
            total, weight, count = 0.0, 0.0, 0
            for x in (i - 1, i, i + 1 - nx):
                for y in (j - 1, j, j + 1 - ny):
                    for z in (k - 1, k, k + 1 - nz):
                        total += np.float64(mass[x, y, z]) * mean[x, y, z]
                        weight += mass[x, y, z]
                        count += mass[x, y, z] > 0
            mean[i, j, k], around[n] = (total / weight, weight / count) if count else (0.0, 0.0)
        left = 0
        for n, cell in enumerate(cells):
            mass.flat[cell], cells[left] = around[n], cell
            left += around[n] == 0
        if left == len(cells):  # only NaN masses remain
            return
        cells = cells[:left]


@compiled
def wrapped(cell: float, cells: int) -> np.uint32:
    """A whole-numbered coordinate as an index of a periodic axis. It is in range whatever the input."""
    index = cell - cells * np.floor((cell + 0.5) * (1 / cells))
    return np.uint32(np.int32(index if 0 <= index < cells else 0.0))


@compiled
def _share(offset: np.float32, step: int, order: int) -> np.float32:
    """The part of a particle that goes to the cell `step` after its first, for an `offset` from 0 to 1."""
    rest = np.float32(1) - offset
    if order < 3:
        return np.float32(1) if order == 1 else offset if step else rest
    first, last = np.float32(0.5) * rest * rest, np.float32(0.5) * offset * offset
    return first if step == 0 else last if step == 2 else np.float32(1) - first - last


@compiled
def _extent_along_x(start: int, stop: int, flat: FloatArray, extent: FloatArray) -> None:
    """The lowest and highest x in each block, or NaN if any of its coordinates is not finite."""
    for block in range(start, stop):
        part = flat[3 * BLOCK * block : 3 * BLOCK * (block + 1)]
        low, high, bad = part[0], part[0], 0
        for n in range(len(part) // 3):
            low, high = min(low, part[3 * n]), max(high, part[3 * n])
        for n in range(len(part)):
            bad |= not abs(part[n]) < np.inf
        extent[block, 0], extent[block, 1] = low, np.nan if bad else high


@compiled
def _deposit(
    start: int,
    stop: int,
    mesh: FloatArray,
    flat: FloatArray,
    weights: FloatArray | None,
    per_length: tuple[float, ...],
    extent: FloatArray,
    steps: tuple[int, ...],
) -> None:
    order, nx = len(steps), len(mesh)
    first, offset = np.empty((3, BLOCK), np.uint32), np.empty((3, BLOCK), mesh.dtype)
    chosen, mass = np.empty(BLOCK, np.uint32), np.ones(BLOCK, mesh.dtype)
    for block in range(len(extent)):
        low, span = extent[block, 0] - order, extent[block, 1] - extent[block, 0] + 2 * order
        if (low - start) % nx >= stop - start and (start - low) % nx > span:
            continue
        part, count = flat[3 * BLOCK * block : 3 * BLOCK * (block + 1)], 0
        size = len(part) // 3
        for axis in range(3):
            locate(part[axis:], size, per_length[axis], mesh.shape[axis], order, first[axis], offset[axis])
        if weights is not None:
            mass[:size] = weights[BLOCK * block : BLOCK * block + size]
        for n in range(size):
            last = np.int64(first[0, n]) + order - 1 - start
            chosen[count] = n
            count += int((np.uint64(last) < stop - start + order - 1) | (last >= nx))
        _add(start, stop, mesh, first, offset, mass, chosen[:count], span > SCATTERED * nx, steps)


@compiled
def locate(
    values: FloatArray, size: int, per_length: float, cells: int, order: int, first: IntArray, offset: FloatArray
) -> None:
    """Along one axis: the first cell that each particle touches, and its offset as `_share` takes it."""
    for n in range(size):
        at = values[3 * n] * per_length - (order - 1) / 2
        cell = np.floor(at)
        first[n], offset[n] = wrapped(cell, cells), at - cell


@compiled
def _next(index: np.uint64, step: int, cells: np.uint64) -> np.uint64:
    for _ in range(step):
        index = index + np.uint64(1) if index + np.uint64(1) < cells else np.uint64(0)
    return index


@compiled
def _add(
    start: int,
    stop: int,
    mesh: FloatArray,
    first: IntArray,
    offset: FloatArray,
    mass: FloatArray,
    chosen: IntArray,
    scattered: bool,
    steps: tuple[int, ...],
) -> None:
    order, nx, ny, nz = len(steps), np.uint64(mesh.shape[0]), np.uint64(mesh.shape[1]), np.uint64(mesh.shape[2])
    for number, n in enumerate(chosen):
        if scattered and number + AHEAD < len(chosen):
            soon = chosen[number + AHEAD]
            for a in range(order):
                for b in range(order):
                    row = (np.uint64(first[0, soon]) + np.uint64(a)) * ny + first[1, soon] + np.uint64(b)
                    _prefetch(mesh.ctypes.data + (row * nz + first[2, soon]) * np.uint64(mesh.itemsize))
        i, j, k = np.uint64(first[0, n]), np.uint64(first[1, n]), np.uint64(first[2, n])
        u, v, w, weight = offset[0, n], offset[1, n], offset[2, n], mass[n]
        for a in range(order):
            x = _next(i, a, nx)
            if np.uint64(start) <= x < np.uint64(stop):
                for b in range(order):
                    y, part = _next(j, b, ny), weight * _share(u, a, order) * _share(v, b, order)
                    for c in range(order):
                        mesh[x, y, _next(k, c, nz)] += part * _share(w, c, order)


def _prefetch_code(typing: Any, address: Any) -> Any:
    """Start to load the memory at an address, for writing. It is only a hint, so any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(1), word(3), word(1)])

    return types.void(types.uint64), generate


_prefetch: Any = intrinsic(_prefetch_code)
