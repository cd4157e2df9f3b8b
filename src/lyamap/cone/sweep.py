"""A light cone, a region of sky at a time.

A region's tiles are made from the furthest to the nearest. So each quasar is known before the tiles
in front of it, and one pass finds both the quasars and the matter along their skewers. Every random
number is keyed on a place, so the result does not depend on how the sky is divided.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lyamap.cone import universe as tiles
from lyamap.cone.footprint import PIXEL_REACH, Footprint, pixel_centres, pixel_of
from lyamap.cone.matter import STEP, Rays
from lyamap.cone.painter import Painter
from lyamap.cone.quasars import FURTHEST_MOVE, QuasarRates
from lyamap.cone.skewer_model import SkewerModel
from lyamap.cone.universe import Universe
from lyamap.core import progress
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.sky import directions
from lyamap.forest.description import Forest
from lyamap.forest.fits import HIGHEST_REDSHIFT
from lyamap.survey.transmissions import Quasars, Skewers

SIDEWAYS = 15.0  # Mpc/h: the furthest that a quasar moves across the line of sight
PROBES = 4000  # directions, at most, along which a region's tiles are looked for
PROBE_STEP = 6.0  # Mpc/h between the places at which they are, if there are directions enough
TILE_SHARE = 0.6  # of a region's time


@dataclass(frozen=True, eq=False)
class Cone:
    """Everything that decides a light cone's skewers.

    Quasars are drawn at a `density` in each square degree, with redshift errors of
    `redshift_error` km/s. `nside` sets the HEALPix pixels in which they are handed out.
    """

    universe: Universe
    model: SkewerModel
    forest: Forest
    footprint: Footprint
    density: float
    redshift_error: float
    nside: int

    def skewers(
        self, pixels: IntArray, catalogue: Quasars | None = None
    ) -> Iterator[tuple[int, Skewers]]:
        """The skewers in each of these pixels that has any, in order of ID.

        They lead to the quasars of a `catalogue`, if there is one, and otherwise to drawn ones.
        """
        painter = Painter(self.model, self.forest, self.universe)
        batches = self._traced(painter, pixels, catalogue)
        if not batches:
            return
        quasars = Quasars.joined([batch.quasars for batch in batches])
        samples = np.concatenate([batch.samples for batch in batches])
        del batches
        counts = painter.sample_counts(quasars)
        starts = np.cumsum(counts) - counts
        pixel = pixel_of(quasars.ra, quasars.dec, self.nside)
        order = np.lexsort([quasars.id, pixel])
        numbers, firsts = np.unique(pixel[order], return_index=True)
        for done, rows in enumerate(np.split(order, firsts[1:])):
            progress.report("Making skewers", TILE_SHARE + (1 - TILE_SHARE) * done / len(numbers))
            yield int(numbers[done]), painter.skewers(quasars[rows], samples, starts[rows])
        progress.report("Making skewers", 1)

    def _traced(self, painter: Painter, pixels: IntArray, catalogue: Quasars | None) -> list[Batch]:
        cosmology = self.universe.cosmology
        batches = [Batch(painter, catalogue)] if catalogue else []
        rates = QuasarRates.of(self.universe, self.density) if catalogue is None else None
        furthest = HIGHEST_REDSHIFT if catalogue is None else float(catalogue.redshift.max())
        far = np.clip(cosmology.distance(furthest), *painter.distance[[0, -1]]) + FURTHEST_MOVE
        indices = self._tiles(pixels, painter.distance[0] - FURTHEST_MOVE, float(far))
        for done, index in enumerate(indices):
            progress.report("Making skewers", TILE_SHARE * done / len(indices))
            matter = functools.cache(functools.partial(self.universe.tile, index))
            if rates:
                quasars, hosts = rates.in_tile(matter(), index, self.redshift_error)
                is_wanted = self.footprint.contains(quasars.ra, quasars.dec)
                is_wanted &= np.isin(pixel_of(quasars.ra, quasars.dec, self.nside), pixels)
                if is_wanted.any():
                    batches.append(Batch(painter, quasars[is_wanted], hosts[is_wanted], index))
            for batch in batches:
                spans = batch.spans(index)
                if len(spans):
                    matter().trace(batch.rays, spans, batch.samples)
        return batches

    def _tiles(self, pixels: IntArray, near: float, far: float) -> IntArray:
        """The tiles that the footprint in these pixels may need, in an order from far to near."""
        nside, probes = self.nside, pixels
        while len(probes) < PROBES and PIXEL_REACH * far / nside > PROBE_STEP / 2:
            probes, nside = self.footprint.pixels(2 * nside, probes, nside), 2 * nside
        distance = np.linspace(near, far, math.ceil(abs(far - near) / PROBE_STEP) + 1)
        centres = pixel_centres(probes, nside)
        found: set[tuple[int, ...]] = set()
        for length in distance:
            slack = PIXEL_REACH * length / nside + SIDEWAYS + PROBE_STEP / 2
            ends = np.hstack([tiles.tile_of(length * centres + side) for side in (-slack, slack)])
            changes = np.append(True, np.any(ends[1:] != ends[:-1], axis=1))[: len(ends)]
            for bounds in set(map(tuple, ends[changes].tolist())):
                ranges = (range(bounds[axis], bounds[axis + 3] + 1) for axis in range(3))
                found.update(itertools.product(*ranges))
        # Each face that a ray crosses on its way out adds 1 to the sum of these indices' sizes.
        return np.array(sorted(found, key=lambda index: (-sum(map(abs, index)), index)))


class Batch:
    """Quasars, and room for the samples of their skewers.

    Drawn quasars come from `hosts`, their Lagrangian places in the tile `home`. Their samples are
    shared among the tiles on the way to those, which hold the skewers within their margins.
    """

    def __init__(
        self,
        painter: Painter,
        quasars: Quasars,
        hosts: FloatArray | None = None,
        home: IntArray | None = None,
    ) -> None:
        self.quasars, self.home = quasars, home
        direction = directions(quasars.ra, quasars.dec)
        self.rays = Rays(np.zeros_like(direction), direction, painter.distance, painter.growth)
        self.counts = painter.sample_counts(quasars)
        self.samples = np.full((self.counts.sum(), 3), np.nan, np.float32)
        guide = direction if hosts is None else hosts / np.linalg.norm(hosts, axis=1)[:, None]
        self._lengths = 1 / np.where(abs(guide) > 1e-12, guide, 1e-12)

    def spans(self, index: IntArray) -> IntArray:
        """The samples that belong to a tile, as `Matter.trace` takes them."""
        faces = [tiles.tile_corner(index + side) * self._lengths for side in (0, 1)]
        crossings = np.minimum(*faces).max(axis=1), np.maximum(*faces).min(axis=1)
        first, last = (
            np.ceil((one - self.rays.distance[0]) / STEP).clip(0, self.counts).astype(np.int64)
            for one in crossings
        )
        if self.home is not None and np.array_equal(index, self.home):
            last = self.counts
        ray = np.flatnonzero(last > first)
        rows = np.cumsum(self.counts) - self.counts
        return np.column_stack([ray, first[ray], last[ray], rows[ray]])
