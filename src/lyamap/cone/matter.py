"""Coarse matter in second-order Lagrangian perturbation theory, and what a ray meets in it.

The mesh holds today's linear density and both displacements at the Lagrangian places q. Nothing is
moved. For each point on a ray, the q that ends up there in redshift space is found instead.
"""

import math
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import ComplexArray, FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.numerics import fourier
from lyamap.numerics.threads import compiled, over_range

CELL = 3.125  # Mpc/h
CUTOFF = 0.92  # h/Mpc; finer structure is left to the skewers' own noise
STEP = CELL / 2  # Mpc/h between the samples of a ray
DENSITY, SMOOTH_DENSITY, FIRST, SECOND = 0, 1, slice(2, 5), slice(5, 8)  # a node's channels
ITERATIONS, DAMPING = 5, 0.7


def growth_terms(cosmology: Cosmology, redshift: FloatArray) -> FloatArray:
    """For each redshift, the factors on the two displacements and then on their velocities.

    The velocities are in Mpc/h of redshift space.
    """
    growth = cosmology.growth_factor(redshift)
    second, slope = cosmology.second_order_growth(redshift)
    rate = growth * cosmology.growth_rate(redshift)
    return np.column_stack([growth, second, rate, rate * slope]).astype(np.float32)


def lattice_laplacian(lattice: Box) -> FloatArray:
    """What k^2 becomes in finite differences, on the octant of a lattice's modes."""
    sides = enumerate(lattice.cell_size)
    terms = ((2 / cell * np.sin(lattice.wavenumbers(axis) * cell / 2)) ** 2 for axis, cell in sides)
    x, y, z = np.ix_(*(term.astype(np.float32) for term in terms))
    return x + y + z


def density_gain(lattice: Box) -> FloatArray:
    """The gain from the linear density to the nodes', which undoes their interpolation."""
    x, y, z = np.ix_(*(lattice.wavenumbers(axis).astype(np.float32) for axis in range(3)))
    sides = zip((x, y, z), lattice.cell_size, strict=True)
    window = math.prod(np.sinc(k * cell / (2 * np.pi)) ** 2 for k, cell in sides)
    return np.exp(-(((x**2 + y**2 + z**2) / CUTOFF**2) ** 4)) / window


def inverse_laplacian(lattice: Box) -> FloatArray:
    """The gain from a density to its potential, which drops the mean."""
    squares = lattice_laplacian(lattice)
    squares[0, 0, 0] = np.inf
    return 1 / squares


@dataclass(frozen=True, eq=False)
class Rays:
    """Straight lines, whose sample n lies at `origin` + `direction` `distance[n]`, in Mpc/h.

    `growth` has the `growth_terms` of each sample.
    """

    origin: FloatArray
    direction: FloatArray
    distance: FloatArray
    growth: FloatArray


@dataclass(frozen=True, eq=False)
class Matter:
    """Eight channels at each of the `nodes`, which start at the `lattice`'s origin."""

    lattice: Box
    nodes: FloatArray

    @classmethod
    def of_modes(cls, lattice: Box, modes: ComplexArray) -> Matter:
        """The periodic matter with these modes of today's linear overdensity."""
        gain = density_gain(lattice) * inverse_laplacian(lattice)
        potential = fourier.multiply(modes, gain, np.empty_like(modes))
        return cls.of_potential(lattice, fourier.inverse(potential, lattice.shape))

    @classmethod
    def of_potential(cls, lattice: Box, potential: FloatArray) -> Matter:
        """The matter whose first displacement is this potential's gradient.

        Near the faces of an open lattice it is not to be used.
        """
        per_length = tuple(np.float32(1 / cell) for cell in lattice.cell_size)
        density, source = np.empty((2, *lattice.shape), np.float32)
        over_range(_second_derivatives, len(density), potential, per_length, density, source)
        if not lattice.periodic:
            for axis in range(3):
                np.moveaxis(source, axis, 0)[[0, -1]] = 0
        modes = fourier.forward(source)
        fourier.multiply(modes, -inverse_laplacian(lattice), modes)
        second = fourier.inverse(modes, lattice.shape)
        del modes
        nodes = np.empty((*lattice.shape, 8), np.float32)
        over_range(_fill_nodes, len(nodes), density, potential, second, per_length, nodes)
        return cls(lattice, nodes)

    def trace(self, rays: Rays, spans: IntArray, out: FloatArray, moving: bool = True) -> None:
        """Fill rows of `out` with the density, the smoothed density and the velocity in Mpc/h.

        Each row of `spans` names a ray, its first sample, its last plus one, and the row of `out`
        for its sample 0. If not `moving`, the matter is taken where it started.
        """
        cell = np.array(self.lattice.cell_size)
        start = (rays.origin - self.lattice.origin) / cell
        geometry = start, rays.direction, rays.distance, cell
        iterations = ITERATIONS if moving else 0
        over_range(_trace, len(spans), self.nodes, *geometry, rays.growth, spans, iterations, out)

    def columns(
        self, across: FloatArray, depth: FloatArray, growth: FloatArray, moving: bool = True
    ) -> FloatArray:
        """`trace` along z at each place `across`, as (rays, depths, 3), for one row of `growth`."""
        count, samples = len(across), len(depth)
        origin = np.column_stack([across, np.zeros(count)])
        direction = np.tile([0.0, 0.0, 1.0], (count, 1))
        rays = Rays(origin, direction, depth, np.repeat(growth, samples, axis=0))
        ray = np.arange(count)
        spans = np.column_stack([ray, 0 * ray, 0 * ray + samples, ray * samples])
        out = np.empty((count * samples, 3), np.float32)
        self.trace(rays, spans, out, moving)
        return out.reshape(count, samples, 3)

    def at(self, position: FloatArray) -> FloatArray:
        """The channels at Lagrangian places in Mpc/h."""
        return _at(self.nodes, (position - self.lattice.origin) / self.lattice.cell_size)


@compiled
def _second_derivatives(
    start: int,
    stop: int,
    phi: FloatArray,
    per_length: tuple[np.float32, ...],
    density: FloatArray,
    source: FloatArray,
) -> None:
    """Minus the trace of the potential's Hessian, and the sum of its principal minors."""
    nx, ny, nz = phi.shape
    a, b, c = per_length
    two, quarter = np.float32(2), np.float32(0.25)
    for i in range(start, stop):
        west, here, east = phi[i - 1], phi[i], phi[(i + 1) % nx]
        for j in range(ny):
            s, n = (j - 1) % ny, (j + 1) % ny
            for k in range(nz):
                d, u = (k - 1 if k else nz - 1), (k + 1 if k + 1 < nz else 0)
                xx = (east[j, k] + west[j, k] - two * here[j, k]) * a * a
                yy = (here[n, k] + here[s, k] - two * here[j, k]) * b * b
                zz = (here[j, u] + here[j, d] - two * here[j, k]) * c * c
                xy = (east[n, k] - east[s, k] - west[n, k] + west[s, k]) * quarter * a * b
                xz = (east[j, u] - east[j, d] - west[j, u] + west[j, d]) * quarter * a * c
                yz = (here[n, u] - here[n, d] - here[s, u] + here[s, d]) * quarter * b * c
                density[i, j, k] = -(xx + yy + zz)
                source[i, j, k] = xx * yy + (xx + yy) * zz - xy * xy - xz * xz - yz * yz


@compiled
def _fill_nodes(
    start: int,
    stop: int,
    density: FloatArray,
    first: FloatArray,
    second: FloatArray,
    per_length: tuple[np.float32, ...],
    nodes: FloatArray,
) -> None:
    nx, ny, nz = density.shape
    half, seventh = np.float32(0.5), np.float32(1 / 7)
    a, b, c = half * per_length[0], half * per_length[1], half * per_length[2]
    for i in range(start, stop):
        w, e = (i - 1) % nx, (i + 1) % nx
        for j in range(ny):
            s, n = (j - 1) % ny, (j + 1) % ny
            for k in range(nz):
                d, u = (k - 1 if k else nz - 1), (k + 1 if k + 1 < nz else 0)
                around = density[w, j, k] + density[e, j, k] + density[i, s, k] + density[i, n, k]
                around += density[i, j, d] + density[i, j, u]
                nodes[i, j, k, 0] = density[i, j, k]
                nodes[i, j, k, 1] = (density[i, j, k] + around) * seventh
                nodes[i, j, k, 2] = (first[e, j, k] - first[w, j, k]) * a
                nodes[i, j, k, 3] = (first[i, n, k] - first[i, s, k]) * b
                nodes[i, j, k, 4] = (first[i, j, u] - first[i, j, d]) * c
                nodes[i, j, k, 5] = (second[e, j, k] - second[w, j, k]) * a
                nodes[i, j, k, 6] = (second[i, n, k] - second[i, s, k]) * b
                nodes[i, j, k, 7] = (second[i, j, u] - second[i, j, d]) * c


@compiled
def _neighbours(place: float, count: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """The nodes below and above a place along a periodic axis, and the upper one's weight."""
    below = math.floor(place)
    weight = np.float32(place - below)
    if below < 0 or below >= count:
        below %= count
    return np.uint64(below), np.uint64(below + 1 if below + 1 < count else 0), weight


@compiled
def _interpolate(nodes: FloatArray, x: float, y: float, z: float, out: FloatArray) -> None:
    """The channels at a place in cells, by trilinear interpolation."""
    i0, i1, a = _neighbours(x, nodes.shape[0])
    j0, j1, b = _neighbours(y, nodes.shape[1])
    k0, k1, c = _neighbours(z, nodes.shape[2])
    for n in range(8):
        v00 = nodes[i0, j0, k0, n] + c * (nodes[i0, j0, k1, n] - nodes[i0, j0, k0, n])
        v01 = nodes[i0, j1, k0, n] + c * (nodes[i0, j1, k1, n] - nodes[i0, j1, k0, n])
        v10 = nodes[i1, j0, k0, n] + c * (nodes[i1, j0, k1, n] - nodes[i1, j0, k0, n])
        v11 = nodes[i1, j1, k0, n] + c * (nodes[i1, j1, k1, n] - nodes[i1, j1, k0, n])
        v0, v1 = v00 + b * (v01 - v00), v10 + b * (v11 - v10)
        out[n] = v0 + a * (v1 - v0)


@compiled
def _at(nodes: FloatArray, places: FloatArray) -> FloatArray:
    out = np.empty((len(places), 8), np.float32)
    for n in range(len(places)):
        _interpolate(nodes, places[n, 0], places[n, 1], places[n, 2], out[n])
    return out


@compiled
def _trace(
    start: int,
    stop: int,
    nodes: FloatArray,
    origin: FloatArray,
    direction: FloatArray,
    distance: FloatArray,
    cell: FloatArray,
    growth: FloatArray,
    spans: IntArray,
    iterations: int,
    out: FloatArray,
) -> None:
    """Solve q + shift(q) = s by damped iteration, for all of a span's samples in each pass."""
    at = np.empty(8, np.float32)
    shifts = np.empty((len(distance), 3))
    for span in range(start, stop):
        ray, first, last, row = spans[span]
        along = direction[ray]
        shifts[first:last] = 0
        for iteration in range(iterations + 1):
            damping = DAMPING if iteration else 1.0
            for n in range(first, last):
                x = origin[ray, 0] + (along[0] * distance[n] - shifts[n, 0]) / cell[0]
                y = origin[ray, 1] + (along[1] * distance[n] - shifts[n, 1]) / cell[1]
                z = origin[ray, 2] + (along[2] * distance[n] - shifts[n, 2]) / cell[2]
                _interpolate(nodes, x, y, z, at)
                speed = 0.0
                for axis in range(3):
                    motion = growth[n, 2] * at[2 + axis] + growth[n, 3] * at[5 + axis]
                    speed += along[axis] * motion
                for axis in range(3):
                    moved = growth[n, 0] * at[2 + axis] + growth[n, 1] * at[5 + axis]
                    shifts[n, axis] += damping * (moved + speed * along[axis] - shifts[n, axis])
                out[row + n, 0] = growth[n, 0] * at[0]
                out[row + n, 1] = growth[n, 0] * at[1]
                out[row + n, 2] = speed
