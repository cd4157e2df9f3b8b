"""Forests and tracers in the form in which their pairs are counted, with picca's weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LYMAN_ALPHA, Cosmology

WEIGHT_PIVOT = 2.25  # the redshift about which weights follow the biases
FOREST_EVOLUTION, TRACER_EVOLUTION = 2.9, 1.44  # a bias grows as 1 + z to this power
FIRST_WAVELENGTH = 3600.0  # Angstrom
STACK_STEP, STACK_BINS = 2.5e-4, 40_001  # in redshift; narrower than any survey's pixels

PLACE = np.dtype([("direction", float, 3), ("ra", float), ("id", np.int64), ("region", np.int64)])
PIXEL = np.dtype([("distance", float), ("redshift", "f4"), ("delta", "f4"), ("weight", "f4")])


@dataclass(frozen=True, eq=False)
class ForestPixels:
    """Forests at `places`, with their `pixels` one after another, each from near to far.

    Forest n has the pixels from `starts[n]` to `starts[n + 1]`. A tracer is a forest of one pixel.
    A place's `region` is a nested index, so that dividing it by 4 gives the next larger region.
    """

    places: NDArray[Any]
    starts: IntArray
    pixels: NDArray[Any]

    def __len__(self) -> int:
        return len(self.places)

    @classmethod
    def of(cls, places: NDArray[Any], line: IntArray, **columns: Any) -> ForestPixels:
        """From pixels in order of their forest, the `line`. Forests with none are left out."""
        counts = np.bincount(line, minlength=len(places))
        pixels = np.zeros(len(line), PIXEL)
        for name, values in columns.items():
            pixels[name] = values
        return cls(places[counts > 0], _starts(counts[counts > 0]), pixels)

    @classmethod
    def joined(cls, parts: Sequence[ForestPixels]) -> ForestPixels:
        """The forests of several parts, in order."""
        places = np.concatenate([part.places for part in parts])
        counts = np.concatenate([np.diff(part.starts) for part in parts])
        return cls(places, _starts(counts), np.concatenate([part.pixels for part in parts]))

    @property
    def line(self) -> IntArray:
        """Each pixel's forest."""
        return np.arange(len(self)).repeat(np.diff(self.starts))

    def take(self, chosen: IntArray) -> ForestPixels:
        """Only the `chosen` forests."""
        counts = self.starts[chosen + 1] - self.starts[chosen]
        starts = _starts(counts)
        index = np.arange(starts[-1]) + (self.starts[chosen] - starts[:-1]).repeat(counts)
        return ForestPixels(self.places[chosen], starts, self.pixels.take(index))

    def within(self, centre: FloatArray, chord: float) -> ForestPixels:
        """The forests whose directions are within a `chord` of a `centre`."""
        apart = np.linalg.norm(self.places["direction"] - centre, axis=1)
        return self.take(np.flatnonzero(apart <= chord))

    def points(self, chosen: IntArray) -> ForestPixels:
        """The `chosen` pixels, each as a forest of its own."""
        line = np.searchsorted(self.starts, chosen, "right") - 1
        return ForestPixels(self.places[line], np.arange(len(chosen) + 1), self.pixels[chosen])

    def rebinned(self, width: float, cosmology: Cosmology) -> ForestPixels:
        """Weighted means at the centres of the `wavelength_bin`s of this width in Angstrom."""
        pixels, line = self.pixels, self.line
        step = wavelength_bin(LYMAN_ALPHA * (1 + pixels["redshift"].astype(float)), width)
        is_new = (np.diff(line, prepend=-1) > 0) | (np.diff(step, prepend=step[:1]) != 0)
        firsts = np.flatnonzero(is_new)
        weight = np.add.reduceat(pixels["weight"], firsts)
        delta = np.add.reduceat(pixels["weight"] * pixels["delta"], firsts) / weight
        redshift = (FIRST_WAVELENGTH + width * step[firsts]) / LYMAN_ALPHA - 1
        place = {"redshift": redshift, "distance": cosmology.distance(redshift)}
        return ForestPixels.of(self.places, line[firsts], delta=delta, weight=weight, **place)

    def with_delta(self, delta: FloatArray) -> ForestPixels:
        """The same pixels with other deltas."""
        pixels = self.pixels.copy()
        pixels["delta"] = delta
        return replace(self, pixels=pixels)

    @property
    def stack_bin(self) -> IntArray:
        """Each pixel's place in a `stack`."""
        return np.rint(self.pixels["redshift"] / STACK_STEP).astype(np.int64)

    def stack(self) -> FloatArray:
        """The sums of weight and of weighted delta at each observed wavelength, as two rows."""
        index, weight = self.stack_bin, self.pixels["weight"].astype(float)
        terms = (weight, weight * self.pixels["delta"])
        return np.array([np.bincount(index, term, STACK_BINS) for term in terms], float)


def wavelength_bin(wavelength: FloatArray, width: float) -> IntArray:
    """Each wavelength's bin, of this width in Angstrom. One is centred on 3600, as DESI's are."""
    return np.floor((wavelength - FIRST_WAVELENGTH) / width + 0.501).astype(np.int64)


def evolution_weight(redshift: FloatArray, evolution: float) -> FloatArray:
    """The weight that follows a signal's growth: that of its bias, times the growth factor's."""
    return ((1 + redshift) / (1 + WEIGHT_PIVOT)) ** (evolution - 1)


def smooth_mean(stack: FloatArray) -> FloatArray:
    """A parabola in redshift through the mean delta of a `stack`, at each of its bins."""
    filled = np.flatnonzero(stack[0])
    weight, total = stack[:, filled]
    degree = min(2, len(filled) - 1)
    curve = np.polynomial.Polynomial.fit(filled, total / weight, degree, w=np.sqrt(weight))
    return curve(np.arange(STACK_BINS).clip(filled[0], filled[-1]))


def _starts(counts: IntArray) -> IntArray:
    return np.append(0, np.cumsum(counts))
