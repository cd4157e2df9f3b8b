"""Gather a survey's parts by tile of sky, and count each tile's pairs with its surroundings."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.forest.fits import DEPTH_EXPONENT, MEAN_FLUX_LAW
from lyamap.io.pixel_store import LEVELS, PixelStore
from lyamap.numerics.threads import serial_blas, thread_count
from lyamap.stats.correlation_fit import fit_biases
from lyamap.stats.forest_pixels import STACK_BINS, STACK_STEP, ForestPixels, smooth_mean
from lyamap.stats.pair_correlation import PairCorrelation
from lyamap.stats.pairs import SHELL_BYTES, Bins, PairSums, auto_sums, cross_sums
from lyamap.stats.sightline_power import SightlinePower
from lyamap.stats.survey import Correlations
from lyamap.workflows.forest_parts import TILE_NSIDE, Part
from lyamap.workflows.forest_sources import Source
from lyamap.workflows.resources import PROCESS_BYTES, Resources

SUB_SAMPLES = 50  # the fewest that are wanted, counting those at the edges as parts
BYTES_PER_PIXEL = 110  # of a tile and its surroundings, while their pairs are counted
BYTES_PER_BIN = 50  # of each sub-sample, with the copies that its covariance takes
SAMPLED_PAIRS = 0.9e6  # of a pixel and a forest, at least, for the bins' mean separations
GROWTH = MEAN_FLUX_LAW[1] * DEPTH_EXPONENT  # the auto-correlation grows as 1 + z to this power
SHELL = 80  # bins of a stack, in which the pairs' redshifts are counted


class Gathered:
    """The parts of a survey so far: their pixels in a `store`, and the totals of the rest."""

    def __init__(self, source: Source, store: PixelStore) -> None:
        self.source, self.store = source, store
        self.stack, self.power = np.zeros((2, STACK_BINS)), np.zeros(())
        self.sources: list[tuple[Any, ...]] = []
        self.schemes: set[str] = set()
        self.modes, self.blur = 0, 0.0

    def add(self, part: Part) -> None:
        """Take in one more part."""
        if not len(part.forests):
            return
        self.store.add(part.forests)
        self.stack += part.forests.stack()
        self.power = self.power + part.power
        self.sources += [part.sources] if part.sources else []
        self.schemes |= {part.blinding} if part.blinding else set()
        self.modes, self.blur = max(self.modes, part.modes), max(self.blur, part.blur)

    @serial_blas()
    def measure(
        self, tracers: ForestPixels | None, bins: Bins, nside: int | None, resources: Resources
    ) -> Correlations:
        """Count the pairs, in sub-samples that are HEALPix pixels of `nside` or a box's squares."""
        source, store = self.source, self.store
        regions = np.concatenate([store.places(tile)["region"] for tile in store.tiles])
        finest = TILE_NSIDE << LEVELS
        shift = 2 * (finest // nside).bit_length() - 2 if nside else _sub_sample_shift(regions)
        redshifts = self._redshifts(tracers)
        totals = self._pair_sums(tracers, bins, regions, shift, resources)
        auto, *others = map(PairCorrelation.of, totals, itertools.repeat(bins), redshifts)
        cross = others[0] if others else None
        del totals
        record = {"forests": len(regions), "pixels": store.pixels}
        record |= {"tracers": len(tracers or ()), "sub_samples": len(auto.regions)}
        described = {"nside": None if source.box else finest >> shift // 2, "blur": self.blur}
        described |= {"continuum_modes": self.modes, "omega_m": source.cosmology.omega_m}
        described |= {"bin_size": bins.width, "r_max": bins.reach}
        return Correlations(
            auto,
            cross,
            SightlinePower.of(self.power, source.needs_mean, source.redshift),
            None if self.modes else fit_biases(auto, cross, redshifts, self.blur),
            record | described | {"redshifts": redshifts.tolist()},
            " ".join(sorted(self.schemes)) or None,
        )

    def _pair_sums(
        self,
        tracers: ForestPixels | None,
        bins: Bins,
        regions: IntArray,
        shift: int,
        resources: Resources,
    ) -> list[PairSums]:
        """The sums of the auto-correlation, and then of any cross-correlation."""
        source, store = self.source, self.store
        points = max(len(regions) / 2, SAMPLED_PAIRS / min(len(regions), 600))
        stride = max(1, int(store.pixels / points))
        surroundings = _Surroundings(store, bins)
        size = PROCESS_BYTES + BYTES_PER_PIXEL * surroundings.most_pixels
        samples = len(np.unique(regions >> shift))
        kept = BYTES_PER_BIN * samples * bins.count**2 * (3 if tracers else 1)
        if size > resources.budget:
            raise InputError(
                f"A tile of {source.name} needs {size / 1e9:.2g} GB with its surroundings, which "
                "is over `memory`.\nRaise that, lower `r_max`, or give `rebin`."
            )
        if PROCESS_BYTES + kept > resources.budget:
            raise InputError(
                f"The sums in {samples} sub-samples need {kept / 1e9:.2g} GB, which is too much "
                "for `memory`.\nRaise that or `bin_size`, or lower `nside`."
            )
        settings = bins, shift, stride, *self._means()
        jobs = ((tile, *near, *settings) for tile, near in surroundings.each(tracers))
        size += SHELL_BYTES * thread_count()
        totals = [PairSums({}, np.zeros(()))] * 2
        for sums in resources.run(_tile_sums, jobs, len(store.tiles), "Counting pairs", size):
            totals = [PairSums.total(two) for two in zip(totals, sums, strict=False)]
        return totals

    def _means(self) -> tuple[FloatArray | None, FloatArray | None]:
        """The mean deltas to divide out of skewers, or to subtract for a cross-correlation.

        picca subtracts each wavelength's mean where it has fitted continua.
        """
        if self.modes:
            weight, total = self.stack
            return None, None if self.source.box else total / np.where(weight > 0, weight, np.inf)
        return smooth_mean(self.stack) if self.source.needs_mean else None, None

    def _redshifts(self, tracers: ForestPixels | None) -> FloatArray:
        """Where each correlation has the strength that it has on average over its pairs."""
        if self.source.redshift is not None:
            return np.full(2, self.source.redshift)
        shell = np.arange(STACK_BINS) // SHELL
        weight = np.bincount(shell, self.stack[0])
        used = np.flatnonzero(weight)
        z = STACK_STEP * np.bincount(shell, self.stack[0] * np.arange(STACK_BINS))[used]
        z /= weight[used]
        cosmology = self.source.cosmology
        density = weight[used] * cosmology.hubble_rate(z) / cosmology.distance(z) ** 2
        others = np.bincount(shell, tracers.stack()[0]) + 1e-12 if tracers else weight
        return np.array([
            np.average((1 + z) ** power, weights=density * partner[used]) ** (1 / power) - 1
            for power, partner in ((GROWTH, weight), (GROWTH / 2, others))
        ])  # fmt: skip


class _Surroundings:
    """The cap of sky about each tile that holds all of its forests' partners."""

    def __init__(self, store: PixelStore, bins: Bins) -> None:
        self.store = store
        directions = [store.places(tile)["direction"] for tile in store.tiles]
        self._centres = np.array([one.mean(axis=0) for one in directions])
        pairs = zip(directions, self._centres, strict=True)
        self._radii = np.array([np.linalg.norm(one - mid, axis=1).max() for one, mid in pairs])
        self._margin = bins.reach / max(store.nearest - bins.reach, 1e-9)
        counts = np.array(list(map(len, directions)))
        most = 0
        for number, centre in enumerate(self._centres):
            near = np.concatenate([directions[other] for other in self._neighbours(number)])
            apart = np.linalg.norm(near - centre, axis=1)
            most = max(most, int(np.sum(apart <= self._radii[number] + self._margin)))
        self.most_pixels = most * store.pixels / counts.sum()

    def each(self, tracers: ForestPixels | None) -> Iterator[tuple[int, tuple[Any, Any]]]:
        """Each tile, with the forests and any tracers in its cap."""
        tiles = self.store.tiles
        for number, tile in enumerate(tiles):
            cap = self._centres[number], self._radii[number] + self._margin
            forests = self.store.within([tiles[n] for n in self._neighbours(number)], *cap)
            yield tile, (forests, tracers.within(*cap) if tracers else None)

    def _neighbours(self, number: int) -> list[int]:
        apart = np.linalg.norm(self._centres - self._centres[number], axis=1)
        return np.flatnonzero(apart <= self._radii + self._radii[number] + self._margin).tolist()


def _tile_sums(
    tile: int,
    forests: ForestPixels,
    tracers: ForestPixels | None,
    bins: Bins,
    shift: int,
    stride: int,
    divided: FloatArray | None,
    subtracted: FloatArray | None,
) -> list[PairSums]:
    region = forests.places["region"]
    sample = np.where(region >> 2 * LEVELS == tile, region >> shift, -1)
    if divided is not None:
        forests = forests.with_delta(
            (1 + forests.pixels["delta"]) / (1 + divided[forests.stack_bin]) - 1
        )
    auto = auto_sums(forests, sample, bins, stride)
    if tracers is None:
        return [auto]
    if subtracted is not None:
        forests = forests.with_delta(forests.pixels["delta"] - subtracted[forests.stack_bin])
    return [auto, cross_sums(forests, sample, bins, tracers)]


def _sub_sample_shift(regions: IntArray) -> int:
    """The bits to drop from regions, for the largest sub-samples of which there are enough."""
    for shift in range(2 * LEVELS, 0, -2):
        counts = np.unique(regions >> shift, return_counts=True)[1].astype(float)
        if counts.sum() ** 2 >= min(SUB_SAMPLES, len(regions) / 4) * np.sum(counts**2):
            return shift
    return 0
