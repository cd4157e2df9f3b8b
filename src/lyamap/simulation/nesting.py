"""The particle mesh in one tile, nested in a coarse run of the whole box.

A tile moves a block of the lattice's particles, whose masses fade to nothing across its halo, on a
periodic mesh that holds their paths. Its force lacks the rest of the box, and has false images of
the block. The coarse run measures both at each step: the difference is its own potential, less that
of its particles in the same block on a mesh of the same period. Nearby matter cancels in that
difference, so it is smooth, and it carries the long waves with their flows and tides.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.numerics.disk import DiskArray
from lyamap.numerics.separable import Band, Separable
from lyamap.numerics.threads import by_planes, serial_blas
from lyamap.numerics.tiles import Spans, inside, lengths
from lyamap.simulation.lagrangian import displaced, gradient, potential_modes
from lyamap.simulation.particle_mesh import (
    Potential,
    green_function,
    leapfrog,
    mesh_potential,
    periodic_potential,
)


@dataclass(frozen=True, eq=False)
class Patch:
    """The particles at some `points` of a whole `lattice`, on a periodic mesh of its `cells`.

    Both may run past the box's faces. A particle's mass is the product of its `masses` along the
    three axes. Positions count from the mesh's corner.
    """

    lattice: Box
    points: Spans
    cells: Spans
    masses: Sequence[FloatArray]

    @classmethod
    def fading(cls, lattice: Box, block: Box, widths: Sequence[float], cells: Spans) -> Patch:
        """The particles that start in a block, fading over `widths` in Mpc/h towards its faces."""
        points, masses = [], []
        for axis, (width, spacing) in enumerate(zip(widths, lattice.cell_size, strict=True)):
            low, high = block.origin[axis], block.origin[axis] + block.size[axis]
            index = np.arange(*(math.ceil(face / spacing - 1e-6) for face in (low, high)))
            depth = np.minimum(index * spacing - low, high - index * spacing)
            ramp = np.clip(depth / width, 0, 1) if width else np.ones(len(index))
            points.append(slice(int(index[0]), int(index[-1]) + 1))
            masses.append((np.sin(np.pi / 2 * ramp) ** 2).astype(np.float32))
        return cls(lattice, tuple(points), cells, masses)

    @property
    def mesh(self) -> Box:
        """The mesh, whose corner is at 0."""
        return Box(self.lattice.part(self.cells).size, lengths(self.cells))

    @property
    def start(self) -> Box:
        """The box at whose cells' corners the particles start."""
        return self.lattice.part(inside(self.points, self.cells))

    def potential(self, position: FloatArray) -> FloatArray:
        """That of the particles, less what it would be had they not moved."""
        return mesh_potential(self.mesh, self._green, self._unmoved(), position, self._mass)

    @cached_property
    def _green(self) -> FloatArray:
        return green_function(self.mesh)

    @cached_property
    def _mass(self) -> FloatArray:
        return _outer(self.masses).reshape(-1)

    def _unmoved(self) -> FloatArray:
        """Minus the particles' density at the start, when each is shared by two cells an axis."""
        profiles = []
        for points, cells, mass in zip(self.points, self.cells, self.masses, strict=True):
            count = cells.stop - cells.start
            index = (np.arange(points.start, points.stop) - cells.start) % count
            at_corners = np.bincount(index, mass, count).astype(np.float32)
            profiles.append((at_corners + np.roll(at_corners, -1)) / 2)
        return _outer([-profiles[0], *profiles[1:]])


@dataclass(frozen=True)
class CoarseRun:
    """A run of the whole box on a coarse `lattice`, which is kept in scratch files.

    `lags` are the particles' starting points less their positions, at each step and at the end.
    """

    lattice: Box
    lags: Sequence[DiskArray]
    potentials: Sequence[DiskArray]

    @classmethod
    def of_modes(
        cls,
        lattice: Box,
        modes: ComplexArray,
        cosmology: Cosmology,
        redshift: float,
        steps: int,
        folder: Path,
    ) -> CoarseRun:
        """Run `particle_mesh`."""
        lags: list[DiskArray] = []
        potentials: list[DiskArray] = []
        own = periodic_potential(lattice)

        def keep(position: FloatArray) -> None:
            lag = displaced(lattice, position, -1.0, np.empty_like(position))
            path = folder / f"lag-{len(lags)}"
            lags.append(DiskArray.holding(path, lag.reshape(*lattice.shape, 3)))

        def kept(step: int, position: FloatArray) -> FloatArray:
            keep(position)
            potential = own(step, position)
            potentials.append(DiskArray.holding(folder / f"potential-{step}", potential))
            return potential

        motion = gradient(lattice, potential_modes(lattice, modes))
        keep(leapfrog(lattice, motion, kept, cosmology, redshift, steps).position)
        return cls(lattice, lags, potentials)

    def reach(self, block: Box) -> FloatArray:
        """The lowest and the highest corner of the space that a block's particles pass through."""
        points = Patch.fading(self.lattice, block, (0, 0, 0), ()).points
        lag = self.lags[-1].read(*points)
        position = displaced(self.lattice.part(points), lag, -1.0, lag)
        faces = block.origin, np.add(block.origin, block.size)
        return np.array([*faces, *extremes(position)])

    def nested(self, tile: Patch, block: Box, widths: Sequence[float]) -> Potential:
        """The whole box's potential on the mesh of a tile, which fades as the `block` does."""
        ratios = np.divide(tile.lattice.cell_size, self.lattice.cell_size)
        cells, nodes, bands = [], [], []
        for span, ratio in zip(tile.cells, ratios, strict=True):
            band = _cubic_spline((np.arange(span.start, span.stop) + 0.5) * ratio - 0.5)
            first = int(band.columns.min())
            cells.append(slice(first, first + max(1, round((span.stop - span.start) * ratio))))
            nodes.append(slice(first, int(band.columns.max()) + 1))
            bands.append(Band(band.columns - first, band.weights))
        twin = Patch.fading(self.lattice, block, widths, tuple(cells))
        periods = zip(lengths(tuple(nodes)), twin.mesh.shape, strict=True)
        repeated = np.ix_(*(np.arange(count) % period for count, period in periods))
        refined = Separable(bands)

        def potential(step: int, position: FloatArray) -> FloatArray:
            lag = self.lags[step].read(*twin.points).reshape(-1, 3)
            far = self.potentials[step].read(*nodes)
            far -= twin.potential(displaced(twin.start, lag, -1.0, lag))[repeated]
            near = tile.potential(position)
            with serial_blas():
                return by_planes(np.add, near, refined(far), out=near)

        return potential


def extremes(position: FloatArray) -> FloatArray:
    """The lowest and the highest of each coordinate."""
    along = position.reshape(-1, 3).T
    return np.array([[axis.min() for axis in along], [axis.max() for axis in along]], float)


def _outer(profiles: Sequence[FloatArray]) -> FloatArray:
    x, y, z = profiles
    return x[:, None, None] * np.outer(y, z)


def _cubic_spline(places: FloatArray) -> Band:
    """The weights of a mesh's nodes at some places, which are in cells.

    The smoothing needs no undoing, since it leaves a potential without sources as it is.
    """
    columns = np.floor(places).astype(int)[:, None] + np.arange(-1, 3)
    gap = abs(places[:, None] - columns)
    return Band(columns, ((2 - gap) ** 3 - 4 * np.maximum(1 - gap, 0) ** 3) / 6)
