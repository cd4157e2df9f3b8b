"""A FastPM-style particle mesh: drift, kick, drift, with the growth factor D as time.

Each kick mixes a particle's motion with the force on it, in the proportion that keeps both first-
and second-order growth exact for a step of any size (the BullFrog scheme). So the run starts from
the lattice itself, at D = 0.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import ComplexArray, FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.numerics import fourier
from lyamap.numerics.assignment import deposit
from lyamap.numerics.threads import compiled, over_range
from lyamap.numerics.windows import BLOCK, locate
from lyamap.simulation.lagrangian import Flow, displaced, gradient, potential_modes

# From a step's number and the particles' positions, to the field whose gradient is their force.
Potential = Callable[[int, FloatArray], FloatArray]


def particle_mesh(
    lattice: Box, modes: ComplexArray, cosmology: Cosmology, redshift: float, steps: int
) -> Flow:
    """Evolve the modes of today's linear overdensity, which are overwritten.

    The force mesh is as fine as the lattice.
    """
    motion = gradient(lattice, potential_modes(lattice, modes))
    del modes
    potential = periodic_potential(lattice)
    return leapfrog(lattice, motion, potential, cosmology, redshift, steps)


def leapfrog(
    lattice: Box,
    motion: FloatArray,
    potential: Potential,
    cosmology: Cosmology,
    redshift: float,
    steps: int,
) -> Flow:
    """Move a lattice's particles, which start with this `motion`; it is overwritten.

    The `potential` is on a mesh that has the lattice's spacing and starts at the position 0.
    """
    middles, kept = schedule(cosmology, redshift, steps)
    position = displaced(lattice, motion, middles[0], np.empty_like(motion))
    drifts = np.diff([*middles, cosmology.growth_factor(redshift)])
    for step, (middle, keep, drift) in enumerate(zip(middles, kept, drifts, strict=True)):
        progress.report("Evolving", step / steps)
        factors = tuple(np.float32(value) for value in (keep, (1 - keep) / middle, drift))
        arrays = (position.reshape(-1), motion.reshape(-1), potential(step, position))
        over_range(_kick_and_drift, -(-len(position) // BLOCK), *arrays, lattice.cell_size, factors)
        del arrays
    return Flow(position, motion)


def schedule(cosmology: Cosmology, redshift: float, steps: int) -> tuple[list[float], list[float]]:
    """D at each kick, and the share of the motion that it keeps, for equal steps in a."""
    ends = [(1 + redshift) * steps / step - 1 for step in range(1, steps + 1)]
    growths = [(0.0, 0.0, 0.0)]  # D, the second-order growth E, and dE/dD
    growths += [(cosmology.growth_factor(z), *cosmology.second_order_growth(z)) for z in ends]
    middles, kept = [], []
    for (growth, second, slope), (next_growth, _, next_slope) in pairwise(growths):
        middle = (growth + next_growth) / 2
        # The force's part along psi_2, over D.
        force = (second + slope * (middle - growth)) / middle - middle
        middles.append(middle)
        kept.append((next_slope - force) / (slope - force))
    return middles, kept


def green_function(lattice: Box) -> FloatArray:
    """The inverse of the mesh's Laplacian, sharpened to undo the two cloud-in-cell windows.

    The sharpening is exact to order (k x cell)^2.
    """
    sides = lattice.cell_size
    differences = [2 * np.sin(lattice.wavenumbers(axis) * sides[axis] / 2) for axis in range(3)]
    along = np.ix_(*(difference.astype(np.float32) ** 2 for difference in differences))
    laplacian = along[0] / sides[0] ** 2 + along[1] / sides[1] ** 2 + along[2] / sides[2] ** 2
    laplacian[0, 0, 0] = np.inf
    return (1 + sum(along) / 4) / laplacian


def periodic_potential(lattice: Box) -> Potential:
    """The potential of all of a lattice's particles, on its own mesh."""
    green = green_function(lattice)
    return lambda _, position: mesh_potential(
        lattice, green, np.full(lattice.shape, -1, np.float32), position
    )


def mesh_potential(
    mesh: Box,
    green: FloatArray,
    density: FloatArray,
    position: FloatArray,
    mass: FloatArray | None = None,
) -> FloatArray:
    """The potential of particles that are added to a `density`, which is minus their mean.

    Its gradient is the force, scaled to equal the displacement in linear theory.
    """
    deposit(density, mesh, position, mass)
    modes = fourier.forward(density)
    del density
    return fourier.inverse(fourier.multiply(modes, green, modes), mesh.shape)


@compiled
def _kick_and_drift(
    start: int,
    stop: int,
    position: FloatArray,
    motion: FloatArray,
    potential: FloatArray,
    spacing: tuple[float, ...],
    factors: tuple[np.float32, ...],
) -> None:
    keep, pull, drift = factors
    first = np.empty((3, BLOCK), np.uint32)
    offset = np.empty((3, BLOCK), np.float32)
    force = np.empty(3 * BLOCK, np.float32)
    per_length = (
        np.float32(0.5 / spacing[0]),
        np.float32(0.5 / spacing[1]),
        np.float32(0.5 / spacing[2]),
    )
    for block in range(start, stop):
        x = position[3 * BLOCK * block : 3 * BLOCK * (block + 1)]
        v = motion[3 * BLOCK * block :]
        count = len(x) // 3
        for axis in range(3):
            cells = potential.shape[axis]
            per_cell = np.float32(1 / spacing[axis])
            locate(x[axis:], count, per_cell, cells, 2, first[axis], offset[axis])
        _forces(potential, first, offset, count, per_length, force)
        for n in range(len(x)):
            v[n] = keep * v[n] + pull * force[n]
            x[n] += drift * v[n]


@compiled
def _around(index: np.uint32, cells: int, stride: int) -> tuple[np.uint64, ...]:
    """The flat offsets of the cells from one before `index` to two after, on a periodic axis."""
    before = index - 1 if index else cells - 1
    after = index + 1 if index + 1 < cells else 0
    last = after + 1 if after + 1 < cells else 0
    return (
        np.uint64(before * stride),
        np.uint64(index * stride),
        np.uint64(after * stride),
        np.uint64(last * stride),
    )


@compiled
def _forces(
    potential: FloatArray,
    first: IntArray,
    offset: FloatArray,
    count: int,
    per_length: tuple[np.float32, ...],
    out: FloatArray,
) -> None:
    """Central differences of the potential, read by cloud-in-cell to avoid any self-force."""
    nx, ny, nz = potential.shape
    flat = potential.reshape(-1)
    one = np.float32(1)
    for n in range(count):
        i = _around(first[0, n], nx, ny * nz)
        j = _around(first[1, n], ny, nz)
        k = _around(first[2, n], nz, 1)
        u = (one - offset[0, n], offset[0, n])
        v = (one - offset[1, n], offset[1, n])
        w = (one - offset[2, n], offset[2, n])
        x = y = z = np.float32(0)
        for a in range(2):
            for b in range(2):
                for c in range(2):
                    share = u[a] * v[b] * w[c]
                    x += share * (
                        flat[i[a + 2] + j[b + 1] + k[c + 1]] - flat[i[a] + j[b + 1] + k[c + 1]]
                    )
                    y += share * (
                        flat[i[a + 1] + j[b + 2] + k[c + 1]] - flat[i[a + 1] + j[b] + k[c + 1]]
                    )
                    z += share * (
                        flat[i[a + 1] + j[b + 1] + k[c + 2]] - flat[i[a + 1] + j[b + 1] + k[c]]
                    )
        out[3 * n] = x * per_length[0]
        out[3 * n + 1] = y * per_length[1]
        out[3 * n + 2] = z * per_length[2]
