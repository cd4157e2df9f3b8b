"""The kernels of mass assignment, which work on a block of particles at a time.

Every stage but the last is a plain loop that the compiler turns into vector instructions. The last
adds each window at the addresses that a table gives for its planes, whichever thread owns them.
"""

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.numerics.intrinsics import add_outer, prefetch
from lyamap.numerics.threads import compiled

BLOCK = 512  # particles
STRANDS = 8  # a block's parts, which are added in turn, so that no sum waits for its neighbour's
AHEAD = 16  # particles between asking for a cell's memory and using it
SPLIT = np.uint32(2**32 - 1)  # stands for the place of a window that wraps around in y or z
FURTHEST = np.float32(2**20)  # cells: any thread may own a particle that is further away than this
SCATTERED = 1 / 4  # of a side: a block that spans more than this along x will miss the cache


@compiled
def extent_along_x(
    start: int, stop: int, flat: FloatArray, per_length: np.floating, extent: FloatArray
) -> None:
    """Bounds on x in each block, in cells, or NaN if any of its coordinates is not finite."""
    for block in range(start, stop):
        part = flat[3 * BLOCK * block : 3 * BLOCK * (block + 1)]
        low, high, faults = np.int32(FURTHEST), np.int32(-FURTHEST), np.int32(0)
        for n in range(len(part)):
            faults = np.int32(faults | (part[n] - part[n] != 0))
        for n in range(len(part) // 3):
            at = part[np.uint64(3 * n)] * per_length
            cell = np.int32(at if abs(at) < FURTHEST else FURTHEST)
            low, high = min(low, cell), max(high, cell)
        extent[block, 0] = -(2.0**40) if high == FURTHEST else low - 1
        extent[block, 1] = np.nan if faults else high + 1


@compiled
def add_particles(
    start: int,
    stop: int,
    mesh: FloatArray,
    planes: IntArray,
    flat: FloatArray,
    weights: FloatArray | None,
    per_length: FloatArray,
    extent: FloatArray,
    steps: tuple[int, ...],
) -> None:
    """Add all the particles to the planes from `start` to `stop`.

    `planes` has the address of each plane, and of the first two again. Outside that range they are
    those of a spare one.
    """
    order, nx = len(steps), len(mesh)
    every, some = np.empty(BLOCK + AHEAD, np.uint32), np.zeros(BLOCK + AHEAD, np.uint32)
    for n in range(len(every)):
        every[n] = n % STRANDS * (BLOCK // STRANDS) + n % BLOCK // STRANDS
    first = np.zeros((4, BLOCK), np.uint32)  # along each axis, and then within a plane
    offset = np.empty((3, BLOCK), mesh.dtype)
    mass = np.ones(BLOCK, mesh.dtype)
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
            own = weights[BLOCK * block :]
            for n in range(size):
                mass[n] = own[n]
        _place(mesh.shape, order, first)
        chosen = every
        if size < BLOCK or (stop - start < nx and not start <= low < stop - span):
            size = _choose(start, stop, nx, order, first[0], size, touches, every, some)
            chosen = some
        scattered = span > SCATTERED * nx
        _add(start, stop, mesh, planes, first, offset, mass, chosen, size, scattered, steps)


@compiled
def locate(
    values: FloatArray,
    size: int,
    per_length: np.floating,
    cells: int,
    order: int,
    first: IntArray,
    offset: FloatArray,
) -> None:
    """Place particles along one periodic axis, whose coordinates are every third of the `values`.

    `first` gets the first cell that a window of this order touches, which is in range whatever the
    input. `offset` gets the particle's offset within it, from 0 to 1. The arithmetic has the
    precision of `per_length`.
    """
    real = type(per_length)
    shift, period, per_period = real((order - 1) / 2), real(cells), real(1 / cells)
    for n in range(size):
        at = values[np.uint64(3 * n)] * per_length - shift
        cell = np.floor(at)
        index = cell - period * np.floor((cell + real(0.5)) * per_period)
        first[n] = np.int32(index if (index >= 0) & (index < period) else real(0))
        offset[n] = at - cell


@compiled
def _place(shape: tuple[int, ...], order: int, first: IntArray) -> None:
    """Find where each window starts within a plane, from its `first` cells along y and z."""
    nx, ny, nz = shape
    y, z, place = first[1], first[2], first[3]
    last_y = np.int32(ny - order if nx >= order and ny * nz < SPLIT else -1)
    last_z = np.int32(nz - order)
    for n in range(BLOCK):
        whole = (np.int32(y[n]) <= last_y) & (np.int32(z[n]) <= last_z)
        place[n] = np.uint32(y[n] * nz + z[n]) if whole else SPLIT


@compiled
def _choose(
    start: int,
    stop: int,
    nx: int,
    order: int,
    first: IntArray,
    size: int,
    touches: IntArray,
    every: IntArray,
    chosen: IntArray,
) -> int:
    """List the particles that touch these planes, in the order of `every`, and count them."""
    low, high, wrapping = np.int32(start - order), np.int32(stop), np.int32(nx + start - order)
    for n in range(BLOCK):
        i = np.int32(first[n])
        touches[n] = ((low < i) & (i < high)) | (i > wrapping)
    touches[size:] = 0
    count = np.uint64(0)
    for n in range(0, BLOCK, 4):  # four are read at once, so that fewer loads wait for a store
        group = every[n], every[n + 1], every[n + 2], every[n + 3]
        counts = touches[group[0]], touches[group[1]], touches[group[2]], touches[group[3]]
        for member in range(4):
            chosen[count] = group[member]
            count += counts[member]
    return int(np.int64(count))


@compiled
def _shares(offset: np.float32, order: int) -> tuple[np.float32, ...]:
    """A particle's weights in three cells from its first, for an `offset` from 0 to 1."""
    rest, none = np.float32(1) - offset, np.float32(0) * offset
    if order == 1:
        return np.float32(1) + none, none, none
    if order == 2:
        return rest, offset, none
    first = np.float32(0.5) * rest * rest
    last = np.float32(0.5) * offset * offset
    return first, np.float32(1) - first - last, last


@compiled
def _add(
    start: int,
    stop: int,
    mesh: FloatArray,
    planes: IntArray,
    first: IntArray,
    offset: FloatArray,
    mass: FloatArray,
    chosen: IntArray,
    count: int,
    scattered: bool,
    steps: tuple[int, ...],
) -> None:
    """Add the first `count` of a block's `chosen` particles."""
    order = len(steps)
    nx, ny, nz = mesh.shape
    stride, width = np.uint64(nz * mesh.itemsize), np.uint64(mesh.itemsize)
    cells, offsets = first.reshape(-1), offset.reshape(-1)

    def addresses(n: np.uint32) -> tuple[np.uint64, ...]:
        x, shift = cells[n], cells[3 * BLOCK + n] * width
        return planes[x] + shift, planes[x + 1] + shift, planes[x + 2] + shift

    second, third = chosen[0], chosen[1]
    following = addresses(second)
    for number in range(count):
        # Addresses are read early, so that no load has to wait to learn where a store will go.
        n, rows = second, following
        second, third = third, chosen[number + 2]
        following = addresses(second)
        if scattered:
            soon = addresses(chosen[number + AHEAD])
            for a in range(order):
                for b in range(order):
                    prefetch(soon[a] + np.uint64(b) * stride)
        u = _shares(offsets[n], order)
        u = mass[n] * u[0], mass[n] * u[1], mass[n] * u[2]
        v, w = _shares(offsets[BLOCK + n], order), _shares(offsets[2 * BLOCK + n], order)
        if cells[3 * BLOCK + n] != SPLIT:
            add_outer(rows, stride, u, v, w, steps)
            continue
        for a in range(order):
            x = _next(np.int64(first[0, n]), a, nx)
            if start <= x < stop:
                for b in range(order):
                    y = _next(np.int64(first[1, n]), b, ny)
                    for c in range(order):
                        z = _next(np.int64(first[2, n]), c, nz)
                        mesh[x, y, z] += u[a] * v[b] * w[c]


@compiled
def _next(index: np.int64, step: int, cells: int) -> np.int64:
    for _ in range(step):
        index = index + 1 if index + 1 < cells else np.int64(0)
    return index
