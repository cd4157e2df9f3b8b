"""Assign particles to a periodic mesh whose samples lie at the cell centres.

Each thread owns some planes of x, and adds the particles that touch them in the order given. Every
cell therefore gets the same sum, to the last bit, from any number of threads.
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
SPLIT = np.uint64(2**64 - 1)  # stands for the index of a window that wraps around a face
SCATTERED = 1 / 4  # of a side: a block that spans more than this along x will miss the cache


def deposit(
    mesh: FloatArray,
    box: Box,
    position: FloatArray,
    weights: FloatArray | None = None,
    window: str = "cic",
) -> None:
    """Add each particle's weight, by default 1, to a float32 or float64 mesh of the box's shape.

    `position` is (particles, 3) in Mpc/h, and is wrapped periodically. `window` is "ngp", "cic" or
    "tsc".
    """
    order = WINDOWS[choose("assignment window", window, WINDOWS)]
    steps = tuple(range(order))  # Numba compiles a tuple's length in, and so can unroll the loops
    if mesh.shape != box.shape or mesh.dtype.kind != "f" or not mesh.flags.c_contiguous:
        raise InputError(
            f"The mesh is {mesh.dtype} {mesh.shape}. Give a C-ordered float array of {box.shape}."
        )
    if position.shape[1:] != (3,) or (weights is not None and weights.shape != position.shape[:1]):
        raise InputError(
            f"The positions have the shape {position.shape}. "
            "Give (particles, 3), and one weight each."
        )
    flat = np.ascontiguousarray(position, np.result_type(position, np.float32)).reshape(-1)
    if weights is not None:
        weights = np.ascontiguousarray(weights, np.result_type(weights, np.float32))
    extent = np.empty((-(-len(position) // BLOCK), 2))
    over_range(_extent_along_x, len(extent), flat, extent)
    if not np.all(np.isfinite(extent)):
        raise InputError(
            "Some particle positions are NaN or infinite. Replace them with real values."
        )
    per_length = tuple(1 / side for side in box.cell_size)
    over_range(_deposit, len(mesh), mesh, flat, weights, per_length, extent * per_length[0], steps)


def mass_weighted(total: FloatArray, mass: FloatArray) -> FloatArray:
    """`total` / `mass` on a periodic mesh.

    An empty cell takes the mass-weighted mean of the nearest cells that are not empty. With no mass
    anywhere, the result is 0.
    """
    empty = mass <= 0
    mean = np.zeros(total.shape, np.result_type(total, np.float32))
    np.divide(total, mass, out=mean, where=~empty)
    cells = np.flatnonzero(empty)
    if 0 < len(cells) < mass.size:
        _fill_inwards(mean, np.maximum(mass, 0, dtype=mean.dtype), cells)
    return mean


@compiled
def _fill_inwards(mean: FloatArray, mass: FloatArray, cells: IntArray) -> None:
    """Fill the empty `cells` a layer at a time, each from the filled among its 26 neighbours."""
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
            mass.flat[cell] = around[n]
            cells[left] = cell
            left += around[n] == 0
        if left == len(cells):  # only NaN masses remain
            return
        cells = cells[:left]


@compiled
def wrapped(cell: float, cells: int) -> np.uint32:
    """A whole-numbered coordinate as an index of a periodic axis, in range whatever the input."""
    index = cell - cells * np.floor((cell + 0.5) * (1 / cells))
    return np.uint32(np.int32(index if 0 <= index < cells else 0.0))


@compiled
def _share(offset: np.float32, step: int, order: int) -> np.float32:
    """A particle's weight in the cell `step` after its first, for an `offset` from 0 to 1."""
    if order == 1:
        return np.float32(1)
    rest = np.float32(1) - offset
    if order == 2:
        return offset if step else rest
    first = np.float32(0.5) * rest * rest
    last = np.float32(0.5) * offset * offset
    if step == 0:
        return first
    return last if step == 2 else np.float32(1) - first - last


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
        extent[block, 0] = low
        extent[block, 1] = np.nan if bad else high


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
    """Add all the particles, a block at a time, to the planes from `start` to `stop`."""
    order, nx = len(steps), len(mesh)
    first = np.empty((3, BLOCK), np.uint32)
    offset = np.empty((3, BLOCK), mesh.dtype)
    mass = np.ones(BLOCK, mesh.dtype)
    corner = np.empty(BLOCK, np.uint64)
    chosen = np.empty(BLOCK, np.uint32)
    touches = np.empty(BLOCK, np.uint8)
    for block in range(len(extent)):
        low = extent[block, 0] - order
        span = extent[block, 1] - extent[block, 0] + 2 * order
        if (low - start) % nx >= stop - start and (start - low) % nx > span:
            continue
        part = flat[3 * BLOCK * block : 3 * BLOCK * (block + 1)]
        size = len(part) // 3
        for axis in range(3):
            cells = mesh.shape[axis]
            locate(part[axis:], size, per_length[axis], cells, order, first[axis], offset[axis])
        if weights is not None:
            for n, weight in enumerate(weights[BLOCK * block : BLOCK * block + size]):
                mass[n] = weight
        _classify(start, stop, mesh.shape, order, first, size, corner, touches)
        count = np.uint64(0)
        for n in range(size):
            chosen[count] = n
            count += touches[n]
        scattered = span > SCATTERED * nx
        _add(start, stop, mesh, first, corner, offset, mass, chosen[:count], scattered, steps)


@compiled
def locate(
    values: FloatArray,
    size: int,
    per_length: float,
    cells: int,
    order: int,
    first: IntArray,
    offset: FloatArray,
) -> None:
    """Place particles along one axis, whose coordinates are every third one of the `values`.

    `first` gets the first cell that a window of this order touches, and `offset` gets the
    particle's offset within it, from 0 to 1.
    """
    for n in range(size):
        at = values[np.uint64(3 * n)] * per_length - (order - 1) / 2
        cell = np.floor(at)
        first[n] = wrapped(cell, cells)
        offset[n] = at - cell


@compiled
def _classify(
    start: int,
    stop: int,
    shape: tuple[int, ...],
    order: int,
    first: IntArray,
    size: int,
    corner: IntArray,
    touches: IntArray,
) -> None:
    """Find whether each window `touches` these planes, and the flat index of its first cell.

    That index goes in `corner`, which holds `SPLIT` instead if the window wraps around a face.
    """
    nx, ny, nz = shape
    x, y, z = first[0], first[1], first[2]
    for n in range(size):
        i, j, k = np.int64(x[n]), np.int64(y[n]), np.int64(z[n])
        whole = (i + order <= nx) & (j + order <= ny) & (k + order <= nz)
        corner[n] = np.uint64((i * ny + j) * nz + k) if whole else SPLIT
        touches[n] = ((start < i + order) & (i < stop)) | (i + order > nx + start)


@compiled
def _add(
    start: int,
    stop: int,
    mesh: FloatArray,
    first: IntArray,
    corner: IntArray,
    offset: FloatArray,
    mass: FloatArray,
    chosen: IntArray,
    scattered: bool,
    steps: tuple[int, ...],
) -> None:
    """Add the `chosen` particles of a block to the planes from `start` to `stop`."""
    order = len(steps)
    nx, ny, nz = mesh.shape
    cells = mesh.reshape(-1)
    along_x, along_y, along_z = offset[0], offset[1], offset[2]
    address = np.uint64(cells.ctypes.data)
    width = np.uint64(cells.itemsize)
    last = len(chosen) - 1
    if last < 0:
        return
    second, third = chosen[0], chosen[min(1, last)]
    following = corner[second]
    for number in range(len(chosen)):
        # Addresses are read two particles early, so that no load has to wait to learn where a store
        # will go.
        n, cell = second, following
        second, following = third, corner[third]
        third = chosen[np.uint64(min(number + 2, last))]
        if scattered and number + AHEAD < len(chosen):
            soon = corner[chosen[np.uint64(number + AHEAD)]]
            for a in range(order):
                for b in range(order):
                    _prefetch(address + (soon + np.uint64((a * ny + b) * nz)) * width)
        u, v, w = along_x[n], along_y[n], along_z[n]
        weight = mass[n]
        plane = first[0, n]
        if cell != SPLIT:
            for a in range(order):
                if not start <= plane + a < stop:
                    continue
                for b in range(order):
                    row = cell + np.uint64((a * ny + b) * nz)
                    part = weight * _share(u, a, order) * _share(v, b, order)
                    for c in range(order):
                        cells[row + np.uint64(c)] += part * _share(w, c, order)
            continue
        for a in range(order):
            x = _next(np.int64(plane), a, nx)
            if start <= x < stop:
                for b in range(order):
                    y = _next(np.int64(first[1, n]), b, ny)
                    part = weight * _share(u, a, order) * _share(v, b, order)
                    for c in range(order):
                        z = _next(np.int64(first[2, n]), c, nz)
                        mesh[x, y, z] += part * _share(w, c, order)


@compiled
def _next(index: np.int64, step: int, cells: int) -> np.int64:
    for _ in range(step):
        index = index + 1 if index + 1 < cells else np.int64(0)
    return index


def _prefetch_code(typing: Any, address: Any) -> Any:
    """Start to load the memory at an address, for writing. This is a hint, safe at any address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(1), word(3), word(1)])

    return types.void(types.uint64), generate


_prefetch: Any = intrinsic(_prefetch_code)
