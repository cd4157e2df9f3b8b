"""A survey's pixels in order along each sightline, as the checks on its data read them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.sightlines import Sightlines
from lyamap.forest.fits import power_growth
from lyamap.tomography.prior import ForestSpectrum

type Mask = NDArray[np.bool_]
PER_PIXEL = ("index", "line", "depth", "delta", "sigma", "growth")
WAVENUMBERS = 256
MOST_CHANNELS = 100_000


@dataclass(frozen=True, eq=False)
class Stretches:
    """Weighted means of delta over short pieces of the sightlines, in order.

    Each has a `line`, a `depth`, and the variance of its `mean` from `noise` and from the `forest`.
    """

    line: IntArray
    depth: FloatArray
    mean: FloatArray
    noise: FloatArray
    forest: FloatArray


@dataclass(frozen=True, eq=False)
class OrderedPixels:
    """The pixels `index` of a `survey`, by `line` and then by `depth`, with corrected values.

    `growth` is the forest's power at each, over that of the `spectrum` at the survey's redshift.
    """

    survey: Sightlines
    spectrum: ForestSpectrum
    index: IntArray
    line: IntArray
    depth: FloatArray
    delta: FloatArray
    sigma: FloatArray
    growth: FloatArray

    @classmethod
    def of(cls, survey: Sightlines, spectrum: ForestSpectrum) -> OrderedPixels:
        """All of a survey's pixels."""
        order = survey.order
        growth: FloatArray = np.ones(len(order))
        if survey.frame:
            redshift = survey.frame.redshift(*survey.position.T)
            growth = power_growth(redshift, survey.redshift)[order]
        delta, sigma = (values[order].astype(float) for values in (survey.delta, survey.sigma))
        depth = survey.depth()[order]
        return cls(survey, spectrum, order, survey.line[order], depth, delta, sigma, growth)

    def without(self, bad: Mask) -> OrderedPixels:
        """The pixels that are not marked."""
        if not bad.any():
            return self
        return replace(self, **{name: getattr(self, name)[~bad] for name in PER_PIXEL})

    def divided_by(self, factor: FloatArray) -> OrderedPixels:
        """The pixels with their flux and its noise divided by a factor."""
        return replace(self, delta=(1 + self.delta) / factor - 1, sigma=self.sigma / factor)

    def line_sums(self, values: FloatArray | Mask, line: IntArray | None = None) -> FloatArray:
        """For each of the survey's sightlines, the sum over its pixels, or over other samples."""
        line = self.line if line is None else line
        return np.bincount(line, values, self.survey.count).astype(float)

    def forest_variance(self, weights: FloatArray | list[float]) -> float:
        """The forest's variance, at the survey's redshift, in a weighted sum of pixels in a row."""
        length = self.survey.pixel_length
        k = (np.arange(WAVENUMBERS) + 0.5) * min(2 * np.pi / length, 8) / WAVENUMBERS
        gain = np.exp(1j * np.outer(k * length, np.arange(len(weights)))) @ np.asarray(weights)
        seen = abs(gain * np.sinc(k * length / (2 * np.pi))) ** 2
        seen *= np.exp(-((k * self.survey.resolution_sigma) ** 2))
        return float(self.spectrum.measured_power_1d(k) @ seen) * (k[1] - k[0]) / np.pi

    @cached_property
    def weight(self) -> FloatArray:
        """One over each pixel's variance, from its noise and from the forest."""
        return 1 / (self.sigma**2 + self.forest_variance([1.0]) * self.growth + 1e-4)

    def channels(self, width: float) -> tuple[IntArray, FloatArray]:
        """Each pixel's bin of depth, and the bins' middles. They are `width` Mpc/h wide."""
        nearest = self.depth.min()
        width = max(width, float(self.depth.max() - nearest) / MOST_CHANNELS)
        channel = np.rint((self.depth - nearest) / width).astype(np.int64)
        return channel, nearest + width * np.arange(channel.max() + 1)

    def stretches(self, length: float) -> Stretches:
        """Means over pieces of about `length` Mpc/h."""
        piece = np.floor(self.depth / length)
        first = np.flatnonzero(np.append(True, (np.diff(piece) != 0) | (np.diff(self.line) != 0)))
        total = np.add.reduceat(self.weight, first)
        mean = np.add.reduceat(self.weight * self.delta, first) / total
        depth = np.add.reduceat(self.weight * self.depth, first) / total
        noise = np.add.reduceat((self.weight * self.sigma) ** 2, first) / total**2
        pixels = total**2 / np.add.reduceat(self.weight**2, first)
        # The forest's 1D power is nearly flat on these scales, until a single pixel is reached.
        power = self.spectrum.measured_power_1d(np.array(1 / length))
        forest = np.minimum(power / (pixels * self.survey.pixel_length), self.forest_variance([1]))
        return Stretches(self.line[first], depth, mean, noise, forest * self.growth[first])


def weighted_median(values: FloatArray, weights: FloatArray) -> float:
    """The value below which half of the weight lies."""
    order = np.argsort(values)
    total = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(total, total[-1] / 2)])
