"""Bend a closed form of the errors to match the few simulated surveys that were mapped."""

import math

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.numerics.separable import gaussian_smoothing, resampling

FITTED_CELLS = 30_000
NEWTON_STEPS = 12
INDEPENDENT = 3.0  # smoothings between places whose errors are nearly independent
# The windows in which what remains is looked for: across and along the line of sight, in spacings.
WINDOWS = ((4.0, 8.0), (0.5, 16.0), (1.0, 1.5))


def calibrated(
    missed: FloatArray,
    prior: float,
    halves: list[FloatArray],
    draws: int,
    mesh: Box,
    width: float,
    spacing: float,
) -> FloatArray:
    """The variance of a map's error, given the closed form's `missed` and the `prior` variance.

    `halves` are the mean squared errors in two halves of the `draws`, or in the only one. All are
    smoothed by `width` Mpc/h.
    """
    reach = max(width, spacing / 2)
    places = math.prod(max(1.0, side / (INDEPENDENT * reach)) for side in mesh.size)
    terms, widths = _terms(missed / prior, mesh, width, max(width, spacing))
    ratio = sum(halves) / (len(halves) * missed)
    variance = missed * np.exp(_fitted(terms, widths, ratio, draws * places))
    if len(halves) == 2:
        for across, along in WINDOWS:
            window = np.array([across, across, along]) * max(width, spacing)
            variance *= _shared_excess([half / variance for half in halves], mesh, window)
    return variance


def _terms(
    share: FloatArray, mesh: Box, width: float, unit: float
) -> tuple[list[FloatArray], FloatArray]:
    """What the log of the variance may depend on, and how large each coefficient is likely to be.

    The closed form is exact far from all data, where the `share` that is missed is 1. It knows
    nothing of the faces, where data end and smoothing is mirrored.
    """
    level = np.log(share)
    level /= np.float32(max(-level.mean(), 0.3))
    explained = 1 - share
    terms = [np.ones((1, 1, 1), np.float32), level, level**2]
    gaps = [(np.arange(n) + 0.5) * cell for n, cell in zip(mesh.shape, mesh.cell_size, strict=True)]
    for scale, power in ((width, 2), (unit, 1)):
        near = [np.exp(-((gap / scale) ** power)).astype(np.float32) for gap in gaps]
        x, y, z = np.ix_(*(one + one[::-1] for one in near))
        terms += [x + y, z, (x + y) * explained, z * explained]
    return terms, np.array([0.05, 0.3, 0.1] + [0.5] * 8)


def _fitted(
    terms: list[FloatArray], widths: FloatArray, ratio: FloatArray, samples: float
) -> FloatArray:
    """The most probable sum of `terms` for the log of a `ratio` of variances.

    The ratio is worth this many independent squares of a Gaussian.
    """
    picked = np.arange(ratio.size)
    if ratio.size > FITTED_CELLS:
        picked = np.random.default_rng(0).integers(ratio.size, size=FITTED_CELLS)
    cells = np.unravel_index(picked, ratio.shape)
    matrix = np.column_stack([np.broadcast_to(term, ratio.shape)[cells] for term in terms])
    matrix = matrix.astype(float)
    worth = samples / len(picked) / 2
    coefficients = np.zeros(len(terms))
    for _ in range(NEWTON_STEPS):
        excess = ratio[cells] * np.exp(-matrix @ coefficients)
        slope = worth * (excess - 1) @ matrix - coefficients / widths**2
        curvature = worth * (matrix.T * (1 + excess) / 2) @ matrix + np.diag(widths**-2)
        coefficients += np.linalg.solve(curvature, slope)
    fitted = np.zeros(ratio.shape, np.float32)
    for coefficient, term in zip(coefficients.astype(np.float32), terms, strict=True):
        fitted += coefficient * term
    return fitted


def _shared_excess(ratios: list[FloatArray], mesh: Box, window: FloatArray) -> FloatArray:
    """The mean of two smoothed ratios, shrunk towards 1 as far as they disagree."""
    coarse = mesh.coarsened(window / 2)
    smooth = gaussian_smoothing(mesh, window, onto=coarse)
    first, second = (smooth(ratio) - 1 for ratio in ratios)
    mean = (first + second) / 2
    trust = np.clip(np.mean(first * second) / (np.mean(mean**2) + 1e-12), 0, 1)
    return resampling(coarse, mesh)(1 + trust * mean)
