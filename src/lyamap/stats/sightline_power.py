"""The 1D power of a survey's forests, without their noise and resolution.

Each forest is cut into segments, one for each bin of redshift. They are transformed at their
pixels' own velocities, so pixels need not be even.
"""

from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import ComplexArray, FloatArray, IntArray
from lyamap.forest import fits
from lyamap.numerics.threads import compiled

REDSHIFT_STEP, REDSHIFT_BINS = 0.2, 51
K_STEP, MODES_IN_BAND, BANDS = 4e-4, 5, 20  # in s/km
FIRST_MODE, MODES = 3, MODES_IN_BAND * BANDS  # so the bands start at 0.001 s/km
WAVENUMBER = K_STEP * (FIRST_MODE + np.arange(float(MODES)))
SHORTEST, LEAST_FILLED = 2000.0, 0.9  # a segment's length in km/s, and its share that has pixels
TAPER = 500.0  # km/s at each end, whose sharp edges would leak power past the resolution
LEAST_WINDOW = 0.1  # the power that the resolution must leave
FEWEST_SEGMENTS = 3
SUMS = ("w", "wp", "ww", "wwp", "wwpp", "wk", "wn", "wd", "count")  # w is a weight, p a power


@dataclass(frozen=True, eq=False)
class SightlinePower:
    """The 1D `power` in km/s and its error `sigma`, at each `redshift` and `k` in s/km.

    `noise` is the power that was subtracted, and `segments` counts the pieces of forest.
    """

    redshift: FloatArray
    k: FloatArray
    power: FloatArray
    sigma: FloatArray
    noise: FloatArray
    segments: IntArray

    @classmethod
    def of(cls, sums: FloatArray, about_own_mean: bool, redshift: float | None) -> SightlinePower:
        """From the total of `power_sums`, for a survey that may all be at one `redshift`.

        Deltas are taken `about_own_mean` flux in each bin, if they were made with a guess at it.
        """
        row, band = np.nonzero(sums[-1] >= FEWEST_SEGMENTS)
        w, wp, ww, wwp, wwpp, wk, wn, wd, count = sums[:, row, band]
        power = wp / w
        variance = (wwpp - 2 * power * wwp + power**2 * ww) / w**2 * count / (count - 1)
        scale = (1 + wd / w) ** -2 if about_own_mean else 1
        centres = np.round(row * REDSHIFT_STEP, 1) if redshift is None else 0 * row + redshift
        power, sigma, noise = np.array([power, np.sqrt(variance.clip(0)), wn / w]) * scale
        return cls(centres, wk / w, power, sigma, noise, count.astype(np.int64))

    @property
    def band(self) -> IntArray:
        """The index of each entry's band of k."""
        return ((self.k - WAVENUMBER[0] + K_STEP / 2) / (K_STEP * MODES_IN_BAND)).astype(int)


def power_sums(
    line: IntArray,
    redshift: FloatArray,
    velocity: FloatArray,
    delta: FloatArray,
    sigma: FloatArray,
    resolution: FloatArray,
    is_top_hat: bool,
) -> FloatArray:
    """The `SUMS` in each bin of redshift and band of k, for pixels in order along each forest.

    `velocity` and `resolution`, a Gaussian sigma, are in km/s for each pixel. Pixels that are top
    hats have that window removed too. Segments are weighted by their inverse variance.
    """
    sums = np.zeros((len(SUMS), REDSHIFT_BINS, BANDS))
    if not len(line):
        return sums
    row = np.rint(redshift / REDSHIFT_STEP).astype(int)
    firsts = np.flatnonzero(np.diff(line * REDSHIFT_BINS + row, prepend=-1))
    counts = np.diff(firsts, append=len(line))
    if np.ptp(redshift):  # bring each pixel's power to that at the centre of its bin
        scale = fits.power_growth(redshift, row * REDSHIFT_STEP) ** -0.5
    else:
        scale = np.ones(1)
    mean = np.add.reduceat(delta, firsts, dtype=float) / counts
    step = _pixel_widths(velocity, firsts, counts)
    near, far = velocity[firsts] - step / 2, velocity[firsts + counts - 1] + step / 2
    inside = np.minimum(velocity - near.repeat(counts), far.repeat(counts) - velocity)
    taper = np.sin(np.pi / 2 * np.minimum(inside / TAPER, 1)) ** 2
    pixels = np.add.reduceat(taper**2, firsts) + 1e-30
    variance = np.add.reduceat((sigma * scale * taper) ** 2, firsts) / pixels
    length = far - near
    good = np.flatnonzero((length > SHORTEST) & (counts * step > LEAST_FILLED * length))
    delta, turn = (delta - mean.repeat(counts)) * scale, np.exp(1j * K_STEP * velocity)
    squares = _periodograms(delta, taper * turn**FIRST_MODE, turn, firsts[good], counts[good])

    row, step, length = row[firsts[good]], step[good, None], length[good, None]
    k = WAVENUMBER
    window = np.exp(-((k * resolution[firsts[good] + counts[good] // 2, None]) ** 2))
    if is_top_hat:
        window *= np.sinc(k * step / (2 * np.pi)) ** 2
    # Above half of the Nyquist wavenumber, the power of smaller scales leaks in.
    is_used = (k * length > 2 * np.pi) & (k * step < np.pi / 2) & (window > LEAST_WINDOW)
    window = np.maximum(window, LEAST_WINDOW)
    noise = variance[good, None] * step / window
    power = squares * step / window - noise

    def in_bands(values: FloatArray) -> FloatArray:
        return (values * is_used).reshape(-1, BANDS, MODES_IN_BAND).sum(axis=2)

    modes = in_bands(np.ones(1))
    p, n, k = (in_bands(values) / np.maximum(modes, 1) for values in (power, noise, k))
    centres = WAVENUMBER[MODES_IN_BAND // 2 :: MODES_IN_BAND]
    expected = fits.power_1d(centres, REDSHIFT_STEP * np.arange(REDSHIFT_BINS)[:, None])
    w = modes * length / (expected[row] + n) ** 2
    terms = w, w * p, w * w, w * w * p, (w * p) ** 2, w * k, w * n, w * mean[good, None], w > 0
    for total, term in zip(sums, terms, strict=True):
        np.add.at(total, row, term)
    return sums


def _pixel_widths(velocity: FloatArray, firsts: IntArray, counts: IntArray) -> FloatArray:
    """The mean step between the pixels of each segment, leaving out those across gaps."""
    steps = np.diff(velocity, prepend=velocity[0])
    steps[firsts] = 0
    mean = np.add.reduceat(steps, firsts) / np.maximum(counts - 1, 1)
    steps[steps > 1.5 * mean.repeat(counts)] = 0
    return np.add.reduceat(steps, firsts) / np.add.reduceat(steps > 0, firsts, dtype=int).clip(1)


@compiled
def _periodograms(
    delta: FloatArray, phase: ComplexArray, turn: ComplexArray, firsts: IntArray, counts: IntArray
) -> FloatArray:
    """Each segment's squared modes, which average 1 for white noise.

    Each pixel's `phase` is the first mode's times its taper, and a `turn` takes it to the next.
    """
    squares = np.empty((len(firsts), MODES))
    for segment in range(len(firsts)):
        first, count = firsts[segment], counts[segment]
        size = 0.0
        for pixel in range(first, first + count):
            size += abs(phase[pixel]) ** 2
        for mode in range(MODES):
            total = window = 0j
            for pixel in range(np.uint64(first), np.uint64(first + count)):
                one = phase[pixel]
                total += complex(delta[pixel] * one.real, delta[pixel] * one.imag)
                window += one
                phase[pixel] = one * turn[pixel]
            # Taking out the mean has left each mode this many of the pixels.
            squares[segment, mode] = abs(total) ** 2 / (size - abs(window) ** 2 / count + 1e-9)
    return squares
