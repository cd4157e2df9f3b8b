"""`evolve` in tiles of the particles' lattice, each of which runs alone.

Every particle belongs to one tile. A tile gives the sums of its own particles' mass and momentum in
the cells that they reach, so the tiles add up to a box that has exactly its mass.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.fft import next_fast_len

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.numerics.tiles import Spans, Tiling, inside, lengths
from lyamap.simulation.evolve import BYTES_PER_OUTPUT_CELL, Evolution
from lyamap.simulation.lagrangian import Flow, combine_orders, displaced
from lyamap.simulation.nesting import CoarseRun, Patch, extremes
from lyamap.simulation.particle_mesh import leapfrog
from lyamap.simulation.slabs import Displacement, Slabs

FINEST_RATIO, FEWEST_COARSE = 4, 4  # the coarse run's spacing over the lattice's, and its cells
HALO_CELLS, HALO_FLOWS = 4.0, 2.5  # the least halo, in coarse cells and in rms displacements
FADING = 0.5  # the part of the halo across which the masses fade
SLACK = 1.5  # coarse cells, between the paths of the coarse run and the faces of a tile's mesh
BYTES_PER_PARTICLE, BYTES_PER_MESH_CELL, BYTES_PER_COARSE_CELL = 29, 10, 44


@dataclass(frozen=True, eq=False)
class Tiles:
    """What every tile reads: psi_1, and the `coarse` run or, for 2LPT, the `second` order.

    `ratio` is about the coarse run's spacing over the lattice's.
    """

    evolution: Evolution
    ratio: int
    first: Displacement
    second: Displacement | None
    coarse: CoarseRun | None

    @classmethod
    def prepared(cls, evolution: Evolution, slabs: Slabs) -> Tiles:
        """Do the part of the work that needs the whole box."""
        steps = evolution.method.steps
        if steps is None:
            return cls(evolution, 1, *slabs.both_orders(), None)
        ratio = coarse_ratio(evolution.lattice, slabs.memory)
        lattice = coarse_lattice(evolution.lattice, ratio)
        first, modes = slabs.first_order(lattice)
        time = evolution.cosmology, evolution.redshift, steps
        coarse = CoarseRun.of_modes(lattice, modes, *time, slabs.folder)
        return cls(evolution, ratio, first, None, coarse)

    @property
    def halo(self) -> int:
        """The cells of the output about a tile whose particles it also moves."""
        evolution = self.evolution
        flow = self.first.rms * evolution.cosmology.growth_factor(evolution.redshift)
        return halo_cells(evolution, self.ratio, flow)

    def cost(self, tiling: Tiling) -> float:
        """The most bytes that a tile needs."""
        evolution = self.evolution
        reach = self.first.largest * evolution.cosmology.growth_factor(evolution.redshift)
        return tile_bytes(evolution, self.ratio, reach, tiling)

    def sums(self, tiling: Tiling, core: Spans) -> tuple[Spans, list[FloatArray]]:
        """The cells that the particles of a `core` reach, and their `Evolution.sums` there."""
        evolution = self.evolution
        cells, flow = self._nested(tiling, core) if self.coarse else self._perturbed(tiling, core)
        return cells, evolution.sums(Box(evolution.box.part(cells).size, lengths(cells)), flow)

    def _perturbed(self, tiling: Tiling, core: Spans) -> tuple[Spans, Flow]:
        assert self.second
        evolution, points = self.evolution, self._points(core)
        motion, shift = self.first.read(points), self.second.read(points)
        combine_orders(motion, shift, evolution.cosmology, evolution.redshift)
        block = evolution.box.part(core)
        corners = extremes(shift) + np.array([block.origin, np.add(block.origin, block.size)])
        cells = self._mesh_cells(tiling, corners)
        start = evolution.lattice.part(inside(points, self._points(cells)))
        return cells, Flow(displaced(start, shift, 1.0, shift), motion)

    def _nested(self, tiling: Tiling, core: Spans) -> tuple[Spans, Flow]:
        evolution = self.evolution
        assert self.coarse and evolution.method.steps
        block = evolution.box.part(tiling.wrapped(core))
        widths = (np.multiply(tiling.halos, evolution.box.cell_size) * FADING).tolist()
        cells = self._mesh_cells(tiling, self.coarse.reach(block))
        patch = Patch.fading(evolution.lattice, block, widths, self._points(cells))
        potential = self.coarse.nested(patch, block, widths)
        time = evolution.cosmology, evolution.redshift, evolution.method.steps
        flow = leapfrog(patch.start, self.first.read(patch.points), potential, *time)
        own, shape = inside(self._points(core), patch.points), patch.start.shape
        return cells, Flow(_cropped(flow.position, shape, own), _cropped(flow.motion, shape, own))

    def _points(self, cells: Spans) -> Spans:
        """The lattice's points in some cells of the output."""
        fine = self.evolution.method.particles
        return tuple(slice(fine * span.start, fine * span.stop) for span in cells)

    def _mesh_cells(self, tiling: Tiling, corners: FloatArray) -> Spans:
        """The cells of the output that a tile's mesh covers, to hold some `corners` in Mpc/h."""
        box, spans = self.evolution.box, []
        for axis, places in enumerate((corners / box.cell_size).T):
            count = _mesh_length(self.evolution, self.ratio, np.ptp(places))
            first = round((places.min() + places.max() - count) / 2)
            is_cut = tiling.cuts[axis] > 1
            spans.append(slice(first, first + count) if is_cut else slice(0, box.shape[axis]))
        return tuple(spans)


def coarse_ratio(lattice: Box, memory: float) -> int:
    """The least ratio of spacings at which a coarse run fits in so many bytes."""
    ratio = FINEST_RATIO
    while BYTES_PER_COARSE_CELL * coarse_lattice(lattice, ratio).cells > memory:
        if ratio > max(lattice.shape):
            break
        ratio += 2
    return ratio


def coarse_lattice(lattice: Box, ratio: int) -> Box:
    """A lattice of the same box with about `ratio` times the spacing."""
    shape = [min(cells, max(FEWEST_COARSE, round(cells / ratio))) for cells in lattice.shape]
    return Box(lattice.size, tuple(shape))


def halo_cells(evolution: Evolution, ratio: int, flow: float) -> int:
    """A tile's halo in cells of the output, if the rms displacement is `flow` Mpc/h an axis."""
    if evolution.method.steps is None:
        return 0
    coarse_cell = ratio / evolution.method.particles
    return math.ceil(
        max(HALO_CELLS * coarse_cell, HALO_FLOWS * flow / min(evolution.box.cell_size))
    )


def tile_bytes(evolution: Evolution, ratio: int, reach: float, tiling: Tiling) -> float:
    """The most memory that a tile needs, if no particle moves over `reach` Mpc/h along an axis."""
    axes = zip(tiling.largest, tiling.cuts, evolution.box.cell_size, strict=True)
    mesh = math.prod(
        _mesh_length(evolution, ratio, cells + 2 * reach / side) if cuts > 1 else cells
        for cells, cuts, side in axes
    )
    fine = BYTES_PER_PARTICLE * math.prod(tiling.largest) + BYTES_PER_MESH_CELL * mesh
    return evolution.method.particles**3 * fine + BYTES_PER_OUTPUT_CELL * mesh


def _mesh_length(evolution: Evolution, ratio: int, extent: float) -> int:
    """The cells of the output in a mesh about an `extent` of them.

    It holds a whole number of coarse cells, and is quick to transform.
    """
    fine = evolution.method.particles
    unit = math.lcm(fine, ratio) // fine
    needed = extent + 2 * SLACK * ratio / fine + 1
    return unit * next_fast_len(math.ceil(needed / unit))


def _cropped(vectors: FloatArray, shape: tuple[int, ...], spans: Spans) -> FloatArray:
    """The vectors of a block within a lattice of this shape, moved to the front of their array."""
    count = math.prod(lengths(spans)[1:])
    planes = vectors.reshape(*shape, 3)[spans]
    for number, plane in enumerate(planes):
        vectors[number * count : (number + 1) * count] = plane.reshape(-1, 3)
    return vectors[: len(planes) * count]
