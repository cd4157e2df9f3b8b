"""The true scale of the noise, from the pixels' own scatter.

Noise is white, and a spectrograph leaves the forest little power over a few pixels. The filter used
here peaks at 0.6 of the Nyquist frequency: nearer to that, resampling has smoothed real noise away.
"""

import math
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.tomography.ordered import Mask, OrderedPixels

FILTER = np.array([1, -1, -1, 1]) / 2
INDEPENDENT = 0.6  # the information in overlapping filters, over that in separate ones
LEAK_ERROR = 0.7  # the share by which the forest's part of the scatter is uncertain
METHOD_ERROR = 0.03  # in the variance
CAP = 16.0  # times its expected value, at which a square is capped
FEWEST = 200  # places
SIGNIFICANT = 3.0  # sigmas
LEAST_VARIANCE = 0.25  # over the stated one
NOISIER = 2.0  # times the variance, from which a sightline or a band gets its own scale
BAND = 64  # pixels in a band of wavelength
DEAD, WILD = 0.2, 4.0  # a sightline's scatter over the survey's, beyond which it is not data


@dataclass(frozen=True, eq=False)
class NoiseScale:
    """The true noise over the stated: `overall`, and in `each` pixel. `broken` marks sightlines."""

    overall: float
    each: FloatArray
    broken: Mask


@dataclass(frozen=True, eq=False)
class _Scatter:
    """Where four pixels lie in a row: the filter's `square`, its `stated` variance, and the part
    that the forest should `leak`. `first` is the first of the four.
    """

    first: IntArray
    square: FloatArray
    stated: FloatArray
    leak: FloatArray

    @classmethod
    def of(cls, pixels: OrderedPixels) -> _Scatter:
        if len(pixels.delta) < len(FILTER):
            return cls(np.zeros(0, int), *np.zeros((3, 0)))
        span = pixels.depth[3:] - pixels.depth[:-3]
        in_a_row = (pixels.line[3:] == pixels.line[:-3]) & (span < 5 * pixels.survey.pixel_length)
        first = np.flatnonzero(in_a_row)
        square = np.convolve(pixels.delta, FILTER, "valid")[first] ** 2
        stated = np.convolve(pixels.sigma**2, FILTER**2, "valid")[first]
        return cls(first, square, stated, pixels.forest_variance(FILTER) * pixels.growth[first])

    def ratios(self, group: IntArray, scale: FloatArray, count: int) -> tuple[FloatArray, ...]:
        """In each group, the noise variance over `scale` times the stated one, and its error."""
        noise = scale * self.stated
        share = noise / (noise + self.leak)
        excess = np.minimum(self.square / (noise + self.leak), CAP) - 1
        total = np.bincount(group, share**2, count) + 1e-9
        ratio = 1 + np.bincount(group, share * excess, count) / total
        leaked = np.bincount(group, share * (1 - share), count) / total
        return ratio, np.sqrt(2 / (INDEPENDENT * total) + (LEAK_ERROR * leaked) ** 2)


def noise_scale(pixels: OrderedPixels) -> NoiseScale:
    """The noise's scale overall, on each sightline and at each wavelength.

    Each part is 1 unless the data show that it is not.
    """
    count = pixels.survey.count
    scatter = _Scatter.of(pixels)
    if len(scatter.first) < FEWEST:
        return NoiseScale(1.0, np.ones(len(pixels.delta)), np.zeros(count, bool))
    line = pixels.line[scatter.first]
    sample = slice(None, None, len(line) // 20_000 + 1)
    typical = np.median((scatter.square / (scatter.stated + scatter.leak))[sample]) / 0.455
    overall = max(float(typical), LEAST_VARIANCE)  # 0.455 is the median of a squared normal
    (ratio,), (error,) = scatter.ratios(0 * line, np.array(overall), 1)
    error = math.hypot(error * overall, METHOD_ERROR)
    overall = max(overall * ratio, LEAST_VARIANCE)
    if abs(overall - 1) < SIGNIFICANT * error:
        overall = 1.0

    by_line, line_error = scatter.ratios(line, np.array(overall), count)
    broken = (by_line < DEAD**2) & (line_error < 0.3) & (typical > 2 * LEAST_VARIANCE)
    if np.any(by_line > CAP / 4):  # the cap has hidden how noisy these sightlines are
        rough = np.where(by_line > CAP / 4, by_line, 1)
        by_line = rough * scatter.ratios(line, overall * rough[line], count)[0]
    broken |= (by_line > WILD**2) & (line_error < 0.3)
    variance = overall * _if_clear(by_line, line_error)[pixels.line]

    band, middles = pixels.channels(BAND * pixels.survey.pixel_length)
    by_band = scatter.ratios(band[scatter.first], variance[scatter.first], len(middles))
    variance *= np.interp(pixels.depth, middles, _if_clear(*by_band))
    return NoiseScale(math.sqrt(overall), np.sqrt(variance.clip(LEAST_VARIANCE)), broken)


def _if_clear(ratio: FloatArray, error: FloatArray) -> FloatArray:
    """The ratios that are far above 1, and 1 for the others.

    Resampling changes the scatter between neighbouring pixels by tens of percent from one spectrum
    to the next, and leaves alone the noise on the scales that a map holds.
    """
    return np.where(ratio > np.maximum(NOISIER, 1 + 5 * error), ratio / (1 + error), 1)
