"""What lies in and behind the forest: quasars, strong absorbers and silicon."""

import functools

import numpy as np
from numpy.polynomial.polynomial import polyval

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology, Values
from lyamap.forest.fits import HIGHEST_REDSHIFT, LOWEST_REDSHIFT, PIVOT, PLANCK

# ln dN/dz in a square degree against z - 3, fitted to DESI's quasars (Chaussidon et al. 2023).
QUASAR_COUNTS = (3.1523, -2.1583, -0.6192, 0.1571, 0.0858)
LARGEST_VELOCITY_ERROR = 1e5  # km/s, of a galaxy's redshift

# log f(N, X) at z = 2.4 against log N - 20.3, fitted to Prochaska et al. (2014).
COLUMN_DISTRIBUTION = (-21.6738, -1.37148, -0.32541, -0.07288, -0.02016)
LOG_COLUMNS = (19.0, 22.5)  # of HI in 1/cm^2: sub-damped absorbers, and damped ones above 20.3
ABSORBER_BIAS = 2.0  # Perez-Rafols et al. (2018)

LYMAN_BETA_DEPTH = 0.1603  # over Lyman-alpha's: the ratio of their f lambda
SILICON_BETA = 0.5
SILICON_VELOCITY_BIAS = {  # b beta / f at the pivot, from eBOSS DR16
    "SiII 1190": -0.0029,
    "SiII 1193": -0.0020,
    "SiIII 1207": -0.0045,
    "SiII 1260": -0.0027,
}


def quasar_counts(redshift: FloatArray) -> FloatArray:
    """DESI's quasars in each square degree and unit of redshift."""
    return np.exp(polyval(np.clip(redshift, 1.7, 4.1) - 3, QUASAR_COUNTS))


@functools.cache
def quasar_density() -> float:
    """DESI's quasars in each square degree, from z = 1.8 to 4."""
    redshift = np.linspace(LOWEST_REDSHIFT, HIGHEST_REDSHIFT, 500)
    return float(np.trapezoid(quasar_counts(redshift), redshift))


def quasar_bias(redshift: Values) -> Values:
    """The linear bias of DESI's quasars."""
    return 3.54 * ((1 + redshift) / (1 + PIVOT)) ** 1.44


def absorber_counts(redshift: FloatArray, cosmology: Cosmology) -> FloatArray:
    """The damped and sub-damped absorbers on a sightline, in each unit of redshift."""
    path = (1 + redshift) ** 2 * 100 / cosmology.hubble_rate(redshift)  # dX / dz
    return _cumulative_columns()[1][-1] * path * ((1 + redshift) / 3.4) ** 1.5


def log_column(rank: FloatArray) -> FloatArray:
    """The log10 of an absorber's column density in 1/cm^2, at ranks from 0 to 1."""
    columns, cumulative = _cumulative_columns()
    return np.interp(rank * cumulative[-1], cumulative, columns)


def silicon_bias(line: str, redshift: Values) -> Values:
    """The density bias of a silicon line's flux. Its evolution as 1 + z is the fits' convention."""
    at_pivot = SILICON_VELOCITY_BIAS[line] * PLANCK.growth_rate(PIVOT) / SILICON_BETA
    return at_pivot * (1 + redshift) / (1 + PIVOT)


@functools.cache
def _cumulative_columns() -> tuple[FloatArray, FloatArray]:
    edges = np.linspace(*LOG_COLUMNS, 351)
    middles = (edges[1:] + edges[:-1]) / 2
    counts = 10 ** polyval(middles - 20.3, COLUMN_DISTRIBUTION) * np.diff(10**edges)
    return edges, np.append(0, np.cumsum(counts))
