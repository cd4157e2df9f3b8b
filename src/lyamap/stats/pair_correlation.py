"""A survey's correlation function in bins of (r_par, r_perp), and its wedges and multipoles."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.polynomial import Legendre
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.stats.pair_kernels import COUNT, PRODUCT, R_PAR, R_PERP, REDSHIFT, WEIGHT
from lyamap.stats.pairs import Bins, PairSums

WEDGES = (0, 0.5, 0.8, 0.95, 1)  # the edges in |mu| of BOSS's and DESI's figures
MULTIPOLES = {"monopole": 0, "quadrupole": 2, "hexadecapole": 4}
POINTS = 6  # along each side of a bin, to share it among shells and wedges
LEAST_COVERED = 0.9  # of a shell, by bins that have pairs, for it to have multipoles


@dataclass(frozen=True, eq=False)
class Profiles:
    """Curves of `xi` against `r` in Mpc/h, one after another, and the `statistic` of each entry.

    An entry is the product of its row of `matrix` with the bins. It is NaN if they lack pairs.
    """

    statistic: tuple[str, ...]
    r: FloatArray
    xi: FloatArray
    covariance: FloatArray
    matrix: FloatArray

    @property
    def sigma(self) -> FloatArray:
        """The standard error of each entry."""
        return np.sqrt(self.covariance.diagonal())


@dataclass(frozen=True, eq=False, repr=False)
class PairCorrelation:
    """A correlation function in `bins`. Its arrays are (r_par, r_perp), as in picca's files.

    `products` and `weights` are the sums in each of the sub-samples, the `regions`. `r_par` and
    `r_perp` in Mpc/h and `redshift` are the means of each bin's `pairs`. In a cross-correlation,
    r_par is signed, and is positive where the pixel lies behind the tracer.
    """

    bins: Bins
    regions: IntArray
    products: FloatArray
    weights: FloatArray
    r_par: FloatArray
    r_perp: FloatArray
    redshift: FloatArray
    pairs: IntArray

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.xi.shape))
        return f"<PairCorrelation in {shape} bins, from {len(self.regions)} sub-samples>"

    @classmethod
    def of(cls, sums: PairSums, bins: Bins, redshift: float) -> PairCorrelation:
        """From the sums. A bin with no sampled pairs is given its centre, and this `redshift`."""
        regions = np.array(sorted(sums.by_region))
        products, weights = (
            np.array([sums.by_region[region][..., term] for region in regions])
            for term in (PRODUCT, WEIGHT)
        )
        sampled, total = sums.all_six[..., WEIGHT], weights.sum(axis=0)

        def mean(term: int, otherwise: FloatArray | float) -> FloatArray:
            return np.where(sampled > 0, _ratio(sums.all_six[..., term], sampled), otherwise)

        along, across = _centres(bins, len(total))
        pairs = total * mean(COUNT, float(sums.all_six[..., COUNT].sum() / (sampled.sum() or 1)))
        means = mean(R_PAR, along), mean(R_PERP, across), mean(REDSHIFT, redshift)
        counts = np.maximum(np.rint(pairs), total > 0).astype(np.int64)
        return cls(bins, regions, products, weights, *means, counts)

    @property
    def is_cross(self) -> bool:
        """Whether it is between the forest and tracers."""
        return len(self.r_par) > self.bins.count

    @cached_property
    def weight(self) -> FloatArray:
        """The total weight of each bin's pairs."""
        return self.weights.sum(axis=0)

    @cached_property
    def xi(self) -> FloatArray:
        """The correlation, which is 0 in a bin with no pairs."""
        return _ratio(self.products.sum(axis=0), self.weight)

    @property
    def sigma(self) -> FloatArray:
        """Each bin's standard error, from the scatter between sub-samples."""
        return np.linalg.norm(self._residuals, axis=0).reshape(self.xi.shape)

    @property
    def covariance(self) -> FloatArray:
        """The covariance of the flattened bins. Its rank is below the number of sub-samples."""
        return self._residuals.T @ self._residuals

    @cached_property
    def wedges(self) -> Profiles:
        """The weighted mean correlation in wedges of |mu|."""
        _, mu, _ = self._points
        wedge = np.searchsorted(WEDGES, mu) - 1
        names = [f"wedge {low:g} to {high:g}" for low, high in pairwise(WEDGES)]
        weight = self.weight.reshape(-1, 1)
        matrix = np.vstack([self._shared(weight * (wedge == n)) for n in range(len(names))])
        total = matrix.sum(axis=1, keepdims=True)
        return self._profiles(names, _ratio(matrix, total), total.ravel() > 0)

    @cached_property
    def multipoles(self) -> Profiles:
        """The monopole, quadrupole and hexadecapole, as least-squares fits in each shell."""
        _, mu, r_perp = self._points
        volume = r_perp * (self.weight.reshape(-1, 1) > 0)
        covered = self._shared(volume).sum(axis=1) / self._shared(r_perp).sum(axis=1)
        terms = [Legendre.basis(order)(mu) for order in MULTIPOLES.values()]
        rows = np.stack([self._shared(volume * term) for term in terms], axis=1)
        sizes = [[self._shared(volume * a * b).sum(axis=1) for a in terms] for b in terms]
        matrix = np.linalg.pinv(np.transpose(sizes)) @ rows
        matrix = matrix.transpose(1, 0, 2).reshape(-1, self.xi.size)
        is_known = np.tile(covered > LEAST_COVERED, len(terms))
        return self._profiles(list(MULTIPOLES), matrix, is_known)

    @cached_property
    def _residuals(self) -> FloatArray:
        """Each sub-sample's pull on each bin, scaled so that their squares sum to its variance."""
        pulls = _ratio(self.products - self.weights * self.xi, self.weight)
        shares = self.weights.sum(axis=(1, 2)) / (self.weight.sum() or 1)
        freedom = 1 - np.sum(shares**2)  # which the mean has not used up
        return pulls.reshape(len(pulls), -1) * (freedom**-0.5 if freedom > 1e-9 else np.nan)

    @cached_property
    def _points(self) -> tuple[IntArray, FloatArray, FloatArray]:
        """The shell of r, |mu| and r_perp of points that fill the bins, as (bins, points)."""
        along, across = _centres(self.bins, len(self.xi))
        offsets = ((np.arange(POINTS) + 0.5) / POINTS - 0.5) * self.bins.width
        r_par = along.reshape(-1, 1) + offsets.repeat(POINTS)
        r_perp = across.reshape(-1, 1) + np.tile(offsets, POINTS)
        r = np.hypot(r_par, r_perp)
        return (r / self.bins.width).astype(int).clip(0, self.bins.count), abs(r_par) / r, r_perp

    def _shared(self, values: FloatArray) -> FloatArray:
        """The sums of the points' values, as (shells, bins)."""
        size = self.xi.size
        index = self._points[0] * size + np.arange(size)[:, None]
        sums = np.bincount(index.ravel(), values.ravel(), (self.bins.count + 1) * size)
        return np.asarray(sums, float).reshape(-1, size)[:-1]

    def _profiles(
        self, names: list[str], matrix: FloatArray, is_known: NDArray[np.bool_]
    ) -> Profiles:
        r = (np.arange(self.bins.count) + 0.5) * self.bins.width
        known = np.where(is_known, 1, np.nan)
        pulls = self._residuals @ matrix.T * known
        statistic = tuple(name for name in names for _ in r)
        xi = matrix @ self.xi.ravel() * known
        return Profiles(statistic, np.tile(r, len(names)), xi, pulls.T @ pulls, matrix)


def _centres(bins: Bins, rows: int) -> tuple[FloatArray, ...]:
    """The r_par and r_perp at the centre of each bin."""
    along = np.arange(bins.count - rows, bins.count) + 0.5
    across = np.arange(bins.count) + 0.5
    return np.meshgrid(along * bins.width, across * bins.width, indexing="ij")


def _ratio(total: FloatArray, weight: FloatArray) -> FloatArray:
    return total / np.where(weight > 0, weight, np.inf)
