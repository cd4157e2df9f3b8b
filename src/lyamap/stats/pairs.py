"""Count the pairs of pixels that a forest forms with other forests, or with tracers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError, require_positive, require_within
from lyamap.numerics.threads import in_threads
from lyamap.stats.forest_pixels import ForestPixels
from lyamap.stats.pair_kernels import add_forest, add_points, add_runs, sort_into_shells

MOST_BINS = 200
FURTHEST = 5000.0  # Mpc/h
SAME_DISTANCE = 2.0**-20  # Mpc/h
SAME_PLACE = 0.004  # Mpc/h across the line of sight, or 0.2 arcseconds
FEWEST_IN_SHELL = 4  # pixels, on average, for shells to be quicker than runs
SHELL_BYTES = 64e6  # for each thread
FORESTS_IN_PIECE = 32
LANES = 8  # a row of discs is a whole number of the processor's vectors


@dataclass(frozen=True)
class Bins:
    """Square bins of r_par and r_perp, each `width` Mpc/h wide, out to `reach` Mpc/h."""

    width: float = 4.0
    reach: float = 200.0

    def __post_init__(self) -> None:
        require_positive("bin_size", self.width)
        require_within("r_max", self.reach, 0, FURTHEST, "Mpc/h")
        steps = self.reach / self.width
        if not (1.5 < steps < MOST_BINS + 0.5 and abs(steps - round(steps)) < 1e-6):
            raise InputError(
                f"r_max is {self.reach:g} and bin_size is {self.width:g}. "
                f"Make `r_max` a whole number of bins, from 2 to {MOST_BINS}."
            )

    @property
    def count(self) -> int:
        """The number of bins from 0 to `reach`."""
        return round(self.reach / self.width)


class Partners:
    """The forests, or the tracers, with which a forest may pair.

    As in picca, a pair of forests belongs to the one at the greater right ascension, and a forest
    pairs with nothing of its own ID. Nor does it pair with a tracer on its own sightline.
    """

    def __init__(self, members: ForestPixels, bins: Bins, are_tracers: bool = False) -> None:
        self.members, self.bins, self.are_tracers = members, bins, are_tracers
        self._distance, self._values = _columns(members)
        self._nearest = self._distance[members.starts[:-1]]
        self._furthest = self._distance[members.starts[1:] - 1]
        self._direction = members.places["direction"].T.copy()
        self._ra, self._id = members.places["ra"].copy(), members.places["id"].copy()

    def one_by_one(self, forests: ForestPixels) -> FloatArray:
        """All six sums of `add_points` for some forests. Each partner must be a single pixel."""
        bins = self.bins.count
        sums = np.zeros((2 * bins if self.are_tracers else bins, bins, 6))
        for distance, values, partners, sines in self._pairs(forests):
            points = self._distance[partners], self._values[partners]
            add_points(distance, values, sines, *points, self.bins.width, sums)
        return sums

    def by_runs(self, forests: ForestPixels) -> FloatArray:
        """The same sums as `by_shells`, for partners whose pixels lie at any distances."""
        bins, starts = self.bins.count, self.members.starts
        sums = np.zeros((bins + 1, 2 * bins + 2, 2))
        for distance, values, partners, sines in self._pairs(forests):
            spans = np.column_stack([starts[partners], starts[partners + 1]])
            points = self._distance, self._values
            add_runs(distance, values, sines, spans, *points, self.bins.width, sums)
        behind, in_front = sums[:bins, bins + 1 : -1], sums[:bins, bins:0:-1]
        return (behind + in_front).transpose(1, 0, 2)

    def by_shells(self, forests: ForestPixels) -> FloatArray:
        """The sums of products and of weights for some forests, as (|r_par|, r_perp, 2)."""
        bins, (radii, shell) = self.bins.count, self._shells
        sums = np.zeros((bins + 1, 2, -(-bins // LANES) * LANES))
        room = np.empty(0, np.float32)
        reach = self.bins.reach + self.bins.width
        for distance, values, partners, sines in self._pairs(forests):
            order = np.argsort(sines)
            partners, sines = partners[order], sines[order]
            lowest, highest = np.searchsorted(radii, [distance[0] - reach, distance[-1] + reach])
            row = 3 * (len(partners) | 1)
            step = max(1, min(highest - lowest, int(SHELL_BYTES / (4 * row))))
            if len(room) < step * row:
                room = np.empty(step * row * 5 // 4, np.float32)
            shells = room[: step * row].reshape(step, -1, 3)
            pixels = self.members.starts, shell, self._values
            for first in range(lowest, highest, step):
                span = first, int(min(first + step, highest))
                counts = sort_into_shells(partners, *pixels, span, shells)
                listed = radii[first:], shells, counts
                add_forest(distance, values, sines, *listed, self.bins.width, sums)
        sums = np.diff(sums[:bins, :, :bins], prepend=0).transpose(0, 2, 1)
        # What was added to a bin and taken out again leaves only its rounding error.
        return np.where(sums[..., 1:] > 1e-11 * sums[..., 1].max(), sums, 0)

    @property
    def has_shells(self) -> bool:
        """Whether the forests share their distances, as those on one grid of wavelengths do."""
        radii, shell = self._shells
        widest = min(self.bins.reach / (2 * radii[0]), 1)
        # The cosine may lower r_par by one bin at most, and a forest may be in a shell only once.
        is_narrow = (self.bins.count + 1) * np.sqrt(1 - widest**2) > self.bins.count
        repeats = np.setdiff1d(np.flatnonzero(shell[1:] == shell[:-1]) + 1, self.members.starts)
        return is_narrow and not len(repeats) and len(shell) >= FEWEST_IN_SHELL * len(radii)

    @cached_property
    def _shells(self) -> tuple[FloatArray, IntArray]:
        """The distinct distances, and the index of each pixel's."""
        rounded = np.rint(self._distance / SAME_DISTANCE) * SAME_DISTANCE
        radii = np.unique(rounded)
        return radii, np.searchsorted(radii, rounded).astype(np.int32)

    def _pairs(
        self, forests: ForestPixels
    ) -> Iterator[tuple[FloatArray, FloatArray, IntArray, FloatArray]]:
        """Each forest's distances and values, with its partners and their sin(theta / 2)."""
        distance, values = _columns(forests)
        for place, (first, stop) in zip(forests.places, pairwise(forests.starts), strict=True):
            near, far = distance[first], distance[stop - 1]
            chords = self._direction - place["direction"][:, None]
            sines = np.sqrt(np.einsum("ij,ij->j", chords, chords)) / 2
            r_perp = sines * (self._nearest + near)
            gap = np.maximum(self._nearest - far, near - self._furthest).clip(0)
            is_partner = (r_perp < self.bins.reach) & (self._id != place["id"])
            is_partner &= gap**2 * (1 - sines**2) < self.bins.reach**2
            if self.are_tracers:
                is_partner &= r_perp > SAME_PLACE
            else:
                is_tied = (self._ra == place["ra"]) & (self._id < place["id"])
                is_partner &= (self._ra < place["ra"]) | is_tied
            partners = np.flatnonzero(is_partner)
            if len(partners):
                yield distance[first:stop], values[first:stop], partners, sines[partners]


def _columns(forests: ForestPixels) -> tuple[FloatArray, FloatArray]:
    """The pixels' distances, and their rows of (weighted delta, weight, redshift)."""
    pixels = forests.pixels
    values = pixels["weight"] * pixels["delta"], pixels["weight"], pixels["redshift"]
    return pixels["distance"].copy(), np.column_stack(values)


@dataclass(frozen=True, eq=False)
class PairSums:
    """Sums in each bin: of products and weights for each sub-sample, by its region, and `all_six`.

    The last gives only the pairs' mean separations and redshift, and may be from a sample of them.
    """

    by_region: dict[int, FloatArray]
    all_six: FloatArray

    @classmethod
    def total(cls, parts: Iterable[PairSums]) -> PairSums:
        """The sum of several, in order."""
        by_region: dict[int, FloatArray] = {}
        all_six = np.zeros(())
        for part in parts:
            all_six = all_six + part.all_six
            for region, sums in part.by_region.items():
                by_region[region] = by_region[region] + sums if region in by_region else sums
        return cls(by_region, all_six)


def auto_sums(
    forests: ForestPixels, sample: IntArray, bins: Bins, geometry_stride: int
) -> PairSums:
    """The pairs that belong to the forests with a `sample` of 0 or more, among all `forests`."""
    partners = Partners(forests, bins)
    exact = partners.by_shells if partners.has_shells else partners.by_runs
    chosen = np.arange(0, len(forests.pixels), geometry_stride)
    points = Partners(forests.points(chosen), bins)

    def count(own: ForestPixels) -> tuple[FloatArray, FloatArray]:
        return exact(own), points.one_by_one(own) * geometry_stride

    return _by_sample(count, forests, sample)


def cross_sums(
    forests: ForestPixels, sample: IntArray, bins: Bins, tracers: ForestPixels
) -> PairSums:
    """The pairs of `tracers`, whose deltas are 1, and the forests with a `sample` of 0 or more."""
    partners = Partners(tracers, bins, are_tracers=True)

    def count(own: ForestPixels) -> tuple[FloatArray, FloatArray]:
        all_six = partners.one_by_one(own)
        return all_six[..., :2], all_six

    return _by_sample(count, forests, sample)


def _by_sample(
    count: Callable[[ForestPixels], tuple[FloatArray, FloatArray]],
    forests: ForestPixels,
    sample: IntArray,
) -> PairSums:
    """Share the forests among threads, in pieces that do not depend on their number."""
    pieces = []
    for region in np.unique(sample[sample >= 0]):
        members = np.flatnonzero(sample == region)
        pieces += np.array_split(members, -(-len(members) // FORESTS_IN_PIECE))

    def sums_of(piece: IntArray) -> PairSums:
        two, all_six = count(forests.take(piece))
        return PairSums({int(sample[piece[0]]): two}, all_six)

    return PairSums.total(in_threads(sums_of, pieces))
