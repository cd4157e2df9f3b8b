"""Smooth filters in (k, mu) that turn one power spectrum into another.

Wavenumbers are in radians per cell.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import eval_legendre

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.numerics.filters import REACH, CompactFilter
from lyamap.stats.power import PowerSpectrum, Wedges

SHELLS = np.arange(0, 2 * REACH + 1) * np.pi / REACH
EDGES = np.arange(0, 4 * REACH + 1) * np.pi / (2 * REACH)
KNOTS = SHELLS[:-3]  # out to the corner of the cube of modes
MU_BINS, ORDERS = 6, 3


def pooled_power(
    fields: Iterable[FloatArray], edges: FloatArray = EDGES, mu_bins: int = MU_BINS
) -> Wedges:
    """The power of several fields together, in units of their cells."""
    spectra = (PowerSpectrum.of(Box(field.shape, field.shape), field) for field in fields)
    return pooled_wedges(spectra, edges, mu_bins)


def pooled_wedges(
    spectra: Iterable[PowerSpectrum], edges: FloatArray, mu_bins: int = MU_BINS
) -> Wedges:
    """The mean of several spectra, as flat arrays over the bins that have modes."""
    parts = [spectrum.wedges(edges, mu_bins) for spectrum in spectra]
    modes = np.sum([part.modes for part in parts], axis=0)
    filled = modes > 0

    def mean(name: str) -> FloatArray:
        total = np.nansum([part.modes * getattr(part, name) for part in parts], axis=0)
        return total[filled] / modes[filled]

    mean_modes = -(-modes[filled] // len(parts))  # rounded up
    return Wedges(mean("k"), mean("mu"), mean_modes, np.maximum(mean("power"), 1e-30))


def monopole_error(mock: Wedges, truth: Wedges) -> float:
    """The rms fractional error of the monopole, over equal shells up to the Nyquist wavenumber."""
    edges = SHELLS[: REACH + 1]
    found = np.histogram(truth.k, edges, weights=mock.modes * mock.power)[0]
    true = np.histogram(truth.k, edges, weights=truth.modes * truth.power)[0]
    return float(np.sqrt(np.mean((found[true > 0] / true[true > 0] - 1) ** 2)))


@dataclass(frozen=True, eq=False)
class Response:
    """A gain whose logarithm is piecewise linear in k, and even Legendre polynomials in mu."""

    coefficients: FloatArray

    @classmethod
    def flat(cls) -> Response:
        """A gain of 1 everywhere."""
        return cls(np.zeros(len(KNOTS) * ORDERS))

    def improved(
        self,
        mock: Wedges,
        truth: Wedges,
        stiffness: float,
        weights: FloatArray | IntArray,
        span: float = 0,
    ) -> Response:
        """The response that would have given the true power, where this one gave the mock's.

        `weights` count each bin's modes, and `stiffness` is the count that it takes to bend the
        gain between two knots. It keeps the largest scales, which have few modes, from fitting one
        box's chance features. `span` irons out wiggles of about that many knots, however many modes
        they have.
        """
        terms = basis(truth.k, truth.mu)
        slope = differences(1)
        curvature = differences(2)
        information = terms.T @ (weights[:, None] * terms)
        firmness = span**4 * np.diag(information)[ORDERS:-ORDERS, None]
        normal = information + stiffness * slope.T @ slope
        normal += curvature.T @ (firmness * curvature)
        normal += 1e-3 * np.eye(len(information))
        fit = np.linalg.solve(normal, terms.T * weights)
        wanted = terms @ self.coefficients + np.log(truth.power / mock.power).clip(-8, 8) / 2
        coefficients = fit @ wanted
        # The logarithm of a power from few modes is biased low. Steps of Fisher scoring, which fit
        # the ratio of the powers itself, remove that bias.
        for _ in range(3):
            smooth = terms @ coefficients
            coefficients = fit @ (smooth + np.expm1(np.minimum(2 * (wanted - smooth), 2)) / 2)
        return Response(coefficients)

    def log_gain(self, k: FloatArray, mu: FloatArray) -> FloatArray:
        """The logarithm of the gain."""
        columns = self.coefficients.reshape(-1, ORDERS).T
        terms = [
            np.interp(k, KNOTS, column) * eval_legendre(2 * n, mu)
            for n, column in enumerate(columns)
        ]
        return np.sum(terms, axis=0)

    def filter(self) -> CompactFilter:
        """The filter with this gain."""
        return CompactFilter.of(lambda k, mu: np.exp(self.log_gain(k, mu)))


def differences(order: int) -> FloatArray:
    """The matrix that takes the coefficients' differences of this order, from knot to knot."""
    return np.kron(np.diff(np.eye(len(KNOTS)), order, axis=0), np.eye(ORDERS))


def basis(k: FloatArray, mu: FloatArray) -> FloatArray:
    """What each coefficient adds to the logarithm of the gain in each bin."""
    hats = np.clip(1 - abs(k[:, None] - KNOTS) / KNOTS[1], 0, None)
    legendre = np.polynomial.legendre.legvander(mu, 2 * ORDERS - 2)[:, ::2]
    return (hats[:, :, None] * legendre[:, None, :]).reshape(len(k), -1)
