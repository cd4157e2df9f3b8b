"""How the observed forest changes with redshift."""

from typing import TypeVar

import numpy as np

from lyamap.core.arrays import FloatArray

Redshift = TypeVar("Redshift", float, FloatArray)

MEAN_FLUX_LAW = (0.001845, 3.924)
POWER_SLOPE = 3.8  # the exponent of 1 + z in the flux power


def observed_mean_flux(redshift: Redshift, law: tuple[float, float] = MEAN_FLUX_LAW) -> Redshift:
    """The mean transmitted flux, exp(-A (1 + z)^gamma), for a `law` of (A, gamma)."""
    return np.e ** (-law[0] * (1 + redshift) ** law[1])


def power_growth(redshift: Redshift, pivot: float) -> Redshift:
    """The power of delta at a redshift, over that at the redshift `pivot`."""
    return ((1 + redshift) / (1 + pivot)) ** POWER_SLOPE


def pixel_variance(redshift: Redshift) -> Redshift:
    """The forest's own variance of delta in a pixel of BOSS or DESI."""
    return 0.065 * power_growth(redshift, 2.25)
