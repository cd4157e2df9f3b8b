"""Assign particles to a periodic mesh whose samples lie at the cell centres.

Each thread owns some planes of x, and adds the particles that touch them in a fixed order. Every
cell therefore gets the same sum, to the last bit, from any number of threads.
"""

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, choose
from lyamap.numerics.threads import compiled, over_range
from lyamap.numerics.windows import BLOCK, add_particles, extent_along_x

WINDOWS = {"ngp": 1, "cic": 2, "tsc": 3}  # the cells that a particle touches along each axis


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
    per_length = (1 / np.array(box.cell_size)).astype(np.result_type(flat, mesh))
    extent = np.empty((-(-len(position) // BLOCK), 2))
    over_range(extent_along_x, len(extent), flat, per_length[0], extent)
    if not np.all(np.isfinite(extent)):
        raise InputError(
            "Some particle positions are NaN or infinite. Replace them with real values."
        )

    def add(start: int, stop: int) -> None:
        spare = np.zeros(mesh.shape[1:], mesh.dtype)
        x = np.arange(len(mesh) + 2) % len(mesh)
        own = mesh.ctypes.data + x * mesh[0].nbytes
        planes = np.where((start <= x) & (x < stop), own, spare.ctypes.data).astype(np.uint64)
        add_particles(start, stop, mesh, planes, flat, weights, per_length, extent, steps)

    over_range(add, len(mesh))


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
