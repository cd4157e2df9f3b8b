"""The real forest's correlation functions, and the linear biases that fit a survey's."""

from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.forest import fits
from lyamap.stats.pair_correlation import PairCorrelation

SEPARATIONS = (16.0, 80.0)  # Mpc/h: linear scales, below the acoustic peak
LEAST_R_PERP = 8.0  # Mpc/h; metals and strong absorbers lie closer to the line of sight
FEWEST_BINS, FEWEST_REGIONS, JACKKNIFE_REGIONS = 10, 4, 16
LEAST_FILLED = 0.95  # of those bins; a smaller survey has lost their power with its mean
HIGHEST_K, WAVENUMBERS = 2.5, 400  # in h/Mpc


@dataclass(frozen=True)
class BiasFit:
    """The forest's linear `bias` and `beta` at `redshift`, and any tracer's bias at its own.

    `bias_along` is bias (1 + beta), which is the best measured. Errors are from a jackknife.
    """

    redshift: float
    bias: float
    bias_error: float
    beta: float
    beta_error: float
    bias_along: float
    bias_along_error: float
    tracer_redshift: float | None = None
    tracer_bias: float | None = None
    tracer_bias_error: float | None = None


def model_terms(found: PairCorrelation, redshift: float, blur: float) -> FloatArray:
    """The correlations that go with mu^0, mu^2 and mu^4, as (3, r_par, r_perp).

    They are the linear matter's in the Planck cosmology, with the forest's non-linear factor,
    averaged over each bin. `blur` is the Gaussian sigma of a pixel's smoothing, in Mpc/h.
    """
    from scipy.special import j1

    forests, width = 1 if found.is_cross else 2, found.bins.width
    root = (np.arange(WAVENUMBERS) + 0.5) / WAVENUMBERS  # steps are finer on large scales
    k, step = HIGHEST_K * root**2, 2 * HIGHEST_K * root / WAVENUMBERS
    size = np.hypot(k[:, None], k)
    mu = k[:, None] / size
    z = np.clip(np.array(redshift), fits.LOWEST_REDSHIFT, fits.HIGHEST_REDSHIFT)
    power = fits.matter_power(size, redshift) * fits.nonlinear_factor(size, mu, z) ** (forests / 2)
    power *= np.exp(-((1.5 * size / HIGHEST_K) ** 6) - forests * (k[:, None] * blur) ** 2 / 2)

    r_par = np.average(found.r_par, axis=1, weights=found.weight + 1e-30)
    along = np.cos(np.outer(r_par, k)) * np.sinc(k * width / (2 * np.pi)) * step
    edges = width * np.arange(found.bins.count + 1)[:, None]
    across = 2 * np.diff(edges * j1(edges * k), axis=0) / np.diff(edges**2, axis=0) * step
    return np.array([along @ (power * mu**n) @ across.T for n in (0, 2, 4)]) / (2 * np.pi**2)


def amplitudes(bias: float, beta: float, other: float, other_rate: float) -> FloatArray:
    """The `model_terms`' factors, for the forest and a field with `other` + `other_rate` mu^2."""
    return bias * np.array([other, beta * other + other_rate, beta * other_rate])


def fit_biases(
    auto: PairCorrelation, cross: PairCorrelation | None, redshifts: FloatArray, blur: float
) -> BiasFit | None:
    """Fit the auto-correlation, and then any tracer's bias. A small survey has no fit.

    `redshifts` are the effective ones of the two correlations.
    """
    from scipy.optimize import leastsq

    groups = _jackknife_groups(auto)
    equations = _normal_equations(auto, groups, redshifts[0], blur)
    if equations is None:
        return None

    def solve(matrix: FloatArray, vector: FloatArray) -> FloatArray:
        root = np.linalg.cholesky(matrix).T
        target = np.linalg.solve(root.T, vector)

        def misfit(guess: FloatArray) -> FloatArray:
            across, rate = guess
            return root @ np.array([across**2, 2 * across * rate, rate**2]) - target

        across, rate = leastsq(misfit, [0.12, 0.2], full_output=True)[0]
        return np.array([-abs(across), rate / across, -abs(across) * (1 + rate / across)])

    found = np.array([solve(*one) for one in zip(*equations, strict=True)])
    values = np.column_stack([found[0], _jackknife_error(found)]).ravel().tolist()
    equations = _normal_equations(cross, groups, redshifts[1], blur) if cross else None
    if equations is None:
        return BiasFit(float(redshifts[0]), *values)

    growth = [np.divide(*law(redshifts)[::-1]) for law in (fits.bias, fits.beta)]
    rate = fits.PLANCK.growth_rate(float(redshifts[1]))
    tracer = []
    for (bias, beta), matrix, vector in zip(found[:, :2] * growth, *equations, strict=True):
        slope, fixed = amplitudes(bias, beta, 1, 0), amplitudes(bias, beta, 0, rate)
        tracer.append(slope @ (vector - matrix @ fixed) / (slope @ matrix @ slope))
    values += [float(redshifts[1]), float(tracer[0]), float(_jackknife_error(np.array(tracer)))]
    return BiasFit(float(redshifts[0]), *values)


def _jackknife_groups(found: PairCorrelation) -> FloatArray:
    """Rows that sum the sub-samples: all of them, and then all but each compact group in turn."""
    weight = found.weights.sum(axis=(1, 2))
    middle = (np.cumsum(weight) - weight / 2) / (weight.sum() or 1)
    group = np.minimum(middle * JACKKNIFE_REGIONS, JACKKNIFE_REGIONS - 1).astype(int)
    return (group != np.append(-1, np.unique(group))[:, None]).astype(float)


def _normal_equations(
    found: PairCorrelation, groups: FloatArray, redshift: float, blur: float
) -> tuple[FloatArray, FloatArray] | None:
    """Those of the three terms, for each row of `groups`.

    Bins count as their pairs' weight over r^2, since cosmic variance joins up the distant ones.
    """
    r = np.hypot(found.r_par, found.r_perp)
    used = (r > SEPARATIONS[0]) & (r < SEPARATIONS[1]) & (found.r_perp > LEAST_R_PERP)
    scale = 1 / (r[used] ** 2 * (found.weight.mean() or 1))
    weights, products = (groups @ one[:, used] * scale for one in (found.weights, found.products))
    if len(groups) <= FEWEST_REGIONS or np.sum(weights > 0, axis=1).min() < FEWEST_BINS:
        return None
    if np.mean(weights[0] > 0) < LEAST_FILLED:
        return None
    terms = model_terms(found, redshift, blur)[:, used]
    means = weights @ terms.T / weights.sum(axis=1, keepdims=True)
    # An error in the mean flux adds a constant to a cross-correlation, so that is fitted too.
    terms = terms - means[..., None] * found.is_cross
    matrices = np.einsum("gb,gib,gjb->gij", weights, terms, terms)
    return matrices, np.einsum("gb,gib->gi", products, terms)


def _jackknife_error(values: FloatArray) -> FloatArray:
    """From the value for the whole, followed by those that each leave out one group."""
    return np.sqrt((len(values) - 2) * np.var(values[1:], axis=0))
