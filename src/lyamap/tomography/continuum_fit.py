"""What is too broad to be the forest: errors of the continuum, and of the mean flux."""

from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.tomography.ordered import Mask, OrderedPixels, weighted_median
from lyamap.tomography.sightline_layer import WANDER_LENGTH

SLAB, MOST_SLABS = 10.0, 300  # Mpc/h of depth in which the mean flux is measured
TREND_SIGMA = 0.05  # the prior on the mean flux's error, on its tilt and on its waves
TREND_LENGTH = 200.0  # Mpc/h, the Gaussian correlation length of those waves
TREND_EVIDENCE = 4.5  # in the log likelihood, that a tilt or waves must gain
BAD_STRETCH, STRETCH_WING = 0.2, 0.1  # in delta, for a stretch and for the slabs beside it
STRETCH_SLABS = 5  # that are averaged to find a bad stretch
BAD_OFFSET = 0.25  # in delta; a sightline with less is left to its continuum error
SIGNIFICANT = 4.5  # sigmas
FEWEST_LINES = 10


@dataclass(frozen=True, eq=False)
class Trend:
    """The mean delta, an `offset`, against `depth` in Mpc/h, and the `sigma` of its average."""

    depth: FloatArray
    offset: FloatArray
    sigma: float

    def __call__(self, depth: FloatArray) -> FloatArray:
        return np.interp(depth, self.depth, self.offset)


@dataclass(frozen=True, eq=False)
class _Slabs:
    """The `mean` delta in slabs of `depth`, and its `variance` from noise and real structure.

    `shared` is the covariance between slabs that the sightlines' continuum errors add.
    """

    depth: FloatArray
    mean: FloatArray
    variance: FloatArray
    shared: FloatArray

    @classmethod
    def of(cls, pixels: OrderedPixels, continuum_sigma: FloatArray) -> _Slabs:
        from scipy.sparse import csr_array

        width = max(SLAB, float(np.ptp(pixels.depth)) / MOST_SLABS)
        stretches = pixels.stretches(width)
        weight = 1 / (stretches.noise + stretches.forest)
        _, slab, lines = np.unique(
            np.floor(stretches.depth / width), return_inverse=True, return_counts=True
        )
        total = np.bincount(slab, weight)
        depth, mean = (
            np.bincount(slab, weight * values) / total
            for values in (stretches.depth, stretches.mean)
        )
        side = pixels.survey.spacing * np.sqrt(lines.clip(lines.max() / 4))
        power = pixels.spectrum(2 / side, np.full(len(side), 1 / (STRETCH_SLABS * width)))
        moved = weight / total[slab] * continuum_sigma[stretches.line]
        by_line = csr_array((moved, (stretches.line, slab)))
        shared = (by_line.T @ by_line).toarray()
        return cls(depth, mean, 1 / total + power / (side**2 * width), shared)


def mean_flux_trend(pixels: OrderedPixels, continuum_sigma: FloatArray) -> Trend:
    """The slow part of the mean delta that real structure in a field of this size cannot make.

    It is a constant, unless the data ask for a tilt, or for slow waves as well.
    """
    slabs = _Slabs.of(pixels, continuum_sigma)
    depth = slabs.depth - slabs.depth.mean()
    ramp = depth / max(float(depth.max()), SLAB)
    constant = np.ones((len(depth), len(depth)))
    tilted = constant + np.outer(ramp, ramp)
    wavy = tilted + np.exp(-0.5 * ((depth[:, None] - depth) / TREND_LENGTH) ** 2)
    noise = np.diag(slabs.variance) + slabs.shared
    evidence, offsets = [], []
    for extras, shape in enumerate((constant, tilted, wavy)):
        covariance = TREND_SIGMA**2 * shape + noise
        weights = np.linalg.solve(covariance, slabs.mean)
        misfit = slabs.mean @ weights + np.linalg.slogdet(covariance)[1]
        evidence.append(-misfit / 2 - extras * TREND_EVIDENCE)
        offsets.append(TREND_SIGMA**2 * shape @ weights)
    sigma = (np.linalg.solve(noise, constant[0]).sum() + TREND_SIGMA**-2) ** -0.5
    return Trend(slabs.depth, offsets[np.argmax(evidence)].clip(-0.9), float(sigma))


def bad_stretches(pixels: OrderedPixels) -> Mask:
    """The pixels at depths where the mean flux is far from a straight line through the rest."""
    slabs = _Slabs.of(pixels, np.zeros(pixels.survey.count))
    bad = np.zeros(len(slabs.depth), bool)
    if len(bad) < 3 * STRETCH_SLABS:
        return np.zeros(len(pixels.delta), bool)
    weight = 1 / slabs.variance
    total = np.convolve(weight, np.ones(STRETCH_SLABS), "same")
    usual = np.full(len(bad), weighted_median(slabs.mean, weight))
    for _ in range(3):
        offset = np.convolve(weight * (slabs.mean - usual), np.ones(STRETCH_SLABS), "same") / total
        is_clear = abs(offset) > np.maximum(BAD_STRETCH, SIGNIFICANT / np.sqrt(total))
        # Slabs too noisy to vouch for themselves go with their neighbours.
        doubtful = (abs(offset) > STRETCH_WING) | (total < BAD_STRETCH**-2)
        run = np.cumsum(~doubtful)
        bad = doubtful & np.isin(run, run[is_clear])
        if np.sum(~bad) < 2:
            return np.zeros(len(pixels.delta), bool)
        line = np.polyfit(slabs.depth[~bad], slabs.mean[~bad], 1, w=np.sqrt(weight[~bad]))
        usual = np.polyval(line, slabs.depth)
    return np.interp(pixels.depth, slabs.depth, bad) > 0.25


@dataclass(frozen=True, eq=False)
class ContinuumErrors:
    """Each sightline's rms `offset` and slow `wander`, and whether it is too `far_off` to use."""

    offset: FloatArray
    wander: FloatArray
    far_off: Mask


def continuum_errors(pixels: OrderedPixels, stated: FloatArray | None) -> ContinuumErrors:
    """The continuum errors that the sightlines' broad stretches show, unless they are `stated`."""
    count = pixels.survey.count
    stretches = pixels.stretches(WANDER_LENGTH)
    line = stretches.line
    weight = 1 / (stretches.noise + stretches.forest)
    total = pixels.line_sums(weight, line)
    seen = total > 0
    if seen.sum() < FEWEST_LINES:
        nothing = np.zeros(count)
        return ContinuumErrors(nothing if stated is None else stated, nothing, nothing > 0)
    total = total.clip(1e-30)
    mean = pixels.line_sums(weight * stretches.mean, line) / total
    offset: FloatArray = mean - weighted_median(mean[seen], np.ones(seen.sum()))
    pixel_noise = pixels.line_sums(pixels.weight * pixels.sigma**2)
    pixel_noise /= pixels.line_sums(pixels.weight).clip(1e-30)

    if stated is None:
        law = _error_law(offset**2, 1 / total, seen.astype(float), pixel_noise)
    else:
        law = stated**2
    far_off = seen & (abs(offset) > np.maximum(BAD_OFFSET, SIGNIFICANT * np.sqrt(law + 1 / total)))
    if stated is not None:
        return ContinuumErrors(stated, np.zeros(count), far_off)

    # About its own mean, a sightline's stretches vary by the noise, the forest and the wander.
    squares = pixels.line_sums(weight * (stretches.mean - mean[line]) ** 2, line)
    spread = (total - pixels.line_sums(weight**2, line) / total).clip(1e-30)
    freedom = np.where(far_off, 0, np.bincount(line, minlength=count) - 1.0).clip(0)
    square, expected = squares / spread, freedom / spread
    wander = _error_law(square, expected, freedom, pixel_noise)
    offset = _own_variance(law, offset**2 - 1 / total, 1 / total, seen.astype(float))
    wander = _own_variance(wander, square - expected, expected, freedom)
    return ContinuumErrors(np.sqrt(offset), np.sqrt(wander), far_off)


def _error_law(
    square: FloatArray, expected: FloatArray, freedom: FloatArray, noise: FloatArray
) -> FloatArray:
    """The variance a + b `noise` by which each sightline's mean `square` passes the `expected`.

    It is 0 unless the survey as a whole shows an excess.
    """
    from scipy.optimize import nnls

    law: FloatArray = np.zeros(len(square))
    used = freedom > 0
    if used.sum() < FEWEST_LINES:
        return law
    terms = np.column_stack([np.ones(len(noise)), noise.clip(None, 9 * np.median(noise[used]))])
    for _ in range(6):
        total = (expected + law)[used]
        root = np.sqrt(freedom[used] / 2) / total
        excess = np.minimum(square[used], 9 * total) - expected[used]
        law = terms @ nnls(terms[used] * root[:, None], excess * root)[0]
    significance = np.sqrt(np.sum(freedom[used] / 2 * (law[used] / expected[used]) ** 2))
    return law if significance > 3 else 0 * law


def _own_variance(
    law: FloatArray, excess: FloatArray, expected: FloatArray, freedom: FloatArray
) -> FloatArray:
    """The law's variance, raised on the sightlines whose own `excess` is clearly larger."""
    error = (law + expected) * np.sqrt(2 / freedom.clip(1e-9))
    is_larger = (freedom > 0) & (excess > law + SIGNIFICANT * error)
    return np.where(is_larger, excess, law)
