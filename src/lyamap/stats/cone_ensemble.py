"""The correlations and 1D power of many mock surveys, with their mean and covariance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.stats.ensemble import Members
from lyamap.stats.pair_correlation import MULTIPOLES
from lyamap.stats.sightline_power import BANDS, REDSHIFT_BINS, REDSHIFT_STEP
from lyamap.stats.survey import Correlations

KINDS = ("auto", "cross")
FEWEST_SEGMENTS = 20  # in every mock, for a band of the 1D power to be an entry


@dataclass(frozen=True, eq=False, repr=False)
class ConeEnsemble(Members):
    """Many mock surveys, as `cone_ensemble` returns them, with their `mean` and `covariance`.

    Parameters
    ----------
    statistic
        What each entry is: a multipole such as "auto monopole" or "cross quadrupole", or
        "power_1d". Entries that any mock lacks are left out.
    r
        The separation of each multipole's entry in Mpc/h, and NaN for the 1D power.
    k
        The wavenumber of each entry of the 1D power in s/km, and NaN for the multipoles.
    redshift
        The effective redshift of each entry.
    members
        The measurements as (mocks, entries). The 1D power is in km/s.
    own_variance
        The mean of the variances that the mocks found for each entry from their own sub-samples.
    bins
        The whole correlation functions, `auto` and any `cross`, as (mocks, r_par, r_perp), and the
        mean of their own variances, `auto_variance` and `cross_variance`.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> r, k, z = np.array([[10.0, 14.0], [np.nan, np.nan], [2.3, 2.3]])
    >>> members = np.array([[4.0, 1.0], [6.0, 3.0], [5.0, 2.0]])
    >>> mocks = lyamap.ConeEnsemble(("auto monopole",) * 2, r, k, z, members, np.ones(2), {})
    >>> mocks.mean, mocks.is_invertible
    (array([5., 2.]), False)
    """

    statistic: tuple[str, ...]
    r: FloatArray
    k: FloatArray
    redshift: FloatArray
    members: FloatArray
    own_variance: FloatArray
    bins: Mapping[str, FloatArray]

    @classmethod
    def of(cls, measured: Sequence[Mapping[str, FloatArray]]) -> ConeEnsemble:
        """Join the results of `entries`."""

        def each(name: str) -> FloatArray:
            return np.array([one[name] for one in measured])

        kinds = [kind for kind in KINDS if kind in measured[0]]
        shells = measured[0]["auto"].shape[1]
        names = [f"{kind} {pole}" for kind in kinds for pole in MULTIPOLES for _ in range(shells)]
        names += ["power_1d"] * (REDSHIFT_BINS * BANDS)
        known = np.isfinite(each("value")).all(axis=0)
        r, k, redshift, variance = (
            each(name)[:, known].mean(axis=0) for name in ("r", "k", "redshift", "variance")
        )
        bins = {kind: each(kind) for kind in kinds}
        bins |= {f"{kind}_variance": each(f"{kind}_variance").mean(axis=0) for kind in kinds}
        statistic = tuple(np.array(names)[known].tolist())
        return cls(statistic, r, k, redshift, each("value")[:, known], variance, bins)

    @property
    def labels(self) -> dict[str, Any]:
        return {"statistic": self.statistic, "r": self.r, "k": self.k, "redshift": self.redshift}


def entries(found: Correlations) -> dict[str, FloatArray]:
    """One mock's measurements, in places that are the same for every mock, and NaN if unknown."""
    arrays: dict[str, FloatArray] = {}
    blocks = []
    for (kind, function), z in zip(
        found.functions.items(), found.settings["redshifts"], strict=False
    ):
        arrays |= {kind: function.xi, f"{kind}_variance": function.sigma**2}
        poles = function.multipoles
        blocks.append(np.broadcast_arrays(poles.xi, poles.sigma**2, poles.r, np.nan, z))
    power = found.power_1d
    bands = np.full((5, REDSHIFT_BINS * BANDS), np.nan)
    place = np.rint(power.redshift / REDSHIFT_STEP).astype(int) * BANDS + power.band
    values = np.broadcast_arrays(power.power, power.sigma**2, np.nan, power.k, power.redshift)
    bands[:, place] = np.where(power.segments >= FEWEST_SEGMENTS, values, np.nan)
    rows = np.hstack([*map(np.array, blocks), bands])
    return arrays | dict(zip(("value", "variance", "r", "k", "redshift"), rows, strict=True))
