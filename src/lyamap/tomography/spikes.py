"""What is too narrow to be the forest: single bad pixels, and lines at one wavelength."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lyamap.core.arrays import FloatArray
from lyamap.tomography.ordered import Mask, OrderedPixels

OUTLIER = 4.5  # sigmas
TAILS = 6.0  # times the forest's variance, since its narrow absorbers are far from Gaussian
CONTINUUM_ROOM = 0.6  # the share by which a continuum may be wrong
LINE, LINE_WING = 5.0, 2.5  # sigmas, for a sky line and for the wavelengths beside it
LINE_REACH = 6.0  # Mpc/h, either side of a wavelength, over which its neighbours are taken
LEAST_OFFSET = 0.05  # in delta; a weaker line does less harm than a gap would
LEAST_SCATTER = 2.0  # times the usual variance
FEWEST_IN_CHANNEL = 8  # pixels


def roughness(pixels: OrderedPixels) -> FloatArray:
    """Each pixel's distance from the median of its four neighbours, in units of its own scatter.

    That comes from the noise and the forest, or from the sightline itself if it is rougher.
    """
    at = np.arange(len(pixels.delta))
    counts = np.bincount(pixels.line)
    last = (np.cumsum(counts) - 1)[pixels.line]
    first = last - counts[pixels.line] + 1
    beside = []
    for step in (-2, -1, 1, 2):
        # At a sightline's end, a pixel from further along the other side stands in.
        inside = (at + step >= first) & (at + step <= last)
        beside.append(np.where(inside, at + step, at - step - 2 * np.sign(step)).clip(first, last))
    variance = pixels.sigma**2
    variance = variance + 0.3 * _middle([variance[one] for one in beside])
    variance += TAILS * pixels.forest_variance([-0.25, -0.25, 1, -0.25, -0.25]) * pixels.growth
    rough = (pixels.delta - _middle([pixels.delta[one] for one in beside])) / np.sqrt(variance)
    rough[counts[pixels.line] < 5] = 0

    overall = max(float(np.median(abs(rough[:: len(rough) // 20_000 + 1]))) / 0.6745, 0.5) ** 2
    scale = np.full(len(counts), overall)
    for _ in range(3):
        capped = np.minimum(rough**2, 9 * scale[pixels.line])
        scale = np.maximum(np.bincount(pixels.line, capped) / counts.clip(1), overall)
    return rough / np.sqrt(scale)[pixels.line]


def _middle(four: list[FloatArray]) -> FloatArray:
    """The median of four arrays."""
    a, b, c, d = four
    upper = np.minimum(np.maximum(a, b), np.maximum(c, d))
    lower = np.maximum(np.minimum(a, b), np.minimum(c, d))
    return (upper + lower) / 2


def unphysical(pixels: OrderedPixels) -> Mask:
    """The pixels whose flux is too far below 0 or above 1 for their noise and any continuum."""
    ceiling = (1 + CONTINUUM_ROOM) / pixels.survey.mean_flux ** np.maximum(pixels.growth, 1) - 1
    margin = OUTLIER * pixels.sigma
    return (pixels.delta < -1 - CONTINUUM_ROOM - margin) | (pixels.delta > ceiling + margin)


def sky_lines(pixels: OrderedPixels, rough: FloatArray) -> Mask:
    """The pixels at wavelengths where all the sightlines are offset, or scatter too much."""
    length = pixels.survey.pixel_length
    channel, _ = pixels.channels(length)
    count = np.bincount(channel)
    filled = np.flatnonzero(count >= FEWEST_IN_CHANNEL)
    reach = int(np.clip(LINE_REACH / length, 4, 40))
    if len(filled) <= 2 * reach:
        return np.zeros(len(channel), bool)

    # A mean that one wild pixel cannot move.
    room = 1 + 3 / np.sqrt(pixels.weight)
    total = np.bincount(channel, pixels.weight)[filled]
    mean = np.bincount(channel, pixels.weight * pixels.delta.clip(-room, room))[filled] / total
    offset = mean - _running_median(mean, reach)
    # In a small field, real structure adds to the noise of each wavelength's mean.
    shift = _in_own_scatter(offset * np.sqrt(total))
    shift[abs(offset) < LEAST_OFFSET] = 0

    square = np.bincount(channel, np.minimum(rough**2, OUTLIER**2))[filled] / count[filled]
    ratio = square / np.maximum(_running_median(square, reach), 0.5)
    # The cube root of a chi-squared is nearly normal. One wild pixel is left out of it.
    trimmed = np.maximum(ratio - OUTLIER**2 / count[filled], 0)
    scatter = (np.cbrt(trimmed) - 1) * np.sqrt(4.5 * count[filled])
    scatter[ratio <= LEAST_SCATTER] = 0
    scatter[:2] = scatter[-2:] = 0  # a pixel with neighbours on one side only seems rougher

    bad = np.zeros(len(count), bool)
    bad[filled] = _with_wings(abs(shift))
    # A line's sharp edge also roughens the wavelengths beside it.
    beside = np.convolve(bad, np.ones(5), "same")[filled] > 0
    bad[filled] |= (scatter > LINE) & ~beside
    return bad[channel]


def _running_median(values: FloatArray, reach: int) -> FloatArray:
    return np.median(sliding_window_view(np.pad(values, reach, "reflect"), 2 * reach + 1), axis=1)


def _in_own_scatter(values: FloatArray) -> FloatArray:
    """Values of unit variance, scaled down if most of them vary by more."""
    return values / max(float(np.quantile(abs(values), 0.8)) / 1.28, 1)


def _with_wings(significance: FloatArray) -> Mask:
    """The runs of channels above `LINE_WING` that somewhere pass `LINE`."""
    raised = significance > LINE_WING
    run = np.cumsum(~raised)
    return raised & np.isin(run, run[significance > LINE])
