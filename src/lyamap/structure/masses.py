"""A protocluster's mass from its absorption, as calibrated on mocks of the real forest.

The mass is that of all the matter, in real space, within the protocluster's cells.
`benchmarks/fit_catalogues.py` makes the coefficients.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.grid import Grid
from lyamap.forest.fits import power_growth

CRITICAL_DENSITY = 2.775e11  # (Msun/h) / (Mpc/h)^3, today
PIVOT = 2.5
FITTED_REDSHIFTS = (2.0, 3.2)
FITTED_VOLUMES = (10.0, 10_000.0)  # (Mpc/h)^3
# For each term: log10 of the density over its mean, and ln of the standard deviation of that.
MEAN = (0.2733, 0.0656, -0.0303, -0.0181, -0.0666)
LOG_SCATTER = (-2.204, -0.223, 0.166, -0.338, -0.176)


@dataclass(frozen=True, eq=False)
class Observables:
    """Protoclusters' volumes in (Mpc/h)^3, the smoothed map's means in them, and redshifts."""

    volume: FloatArray
    absorption: FloatArray
    error: FloatArray
    redshift: FloatArray

    @property
    def terms(self) -> FloatArray:
        """What the relations are linear in, as (protoclusters, terms)."""
        amplitude = np.sqrt(power_growth(self.redshift, PIVOT))
        return np.column_stack(
            [
                np.ones(len(self.volume)),
                np.log(np.maximum(self.absorption / amplitude, 0.01) / 0.1),
                np.log(np.clip(self.error / amplitude, 0.01, 0.06) / 0.025),
                np.log(np.clip(self.volume, *FITTED_VOLUMES) / 500),
                np.clip(self.redshift, *FITTED_REDSHIFTS) - PIVOT,
            ]
        )


def is_calibrated(grid: Grid) -> bool:
    """Whether a map was made by the method that the mocks were mapped with."""
    settings = grid.attributes.get("settings")
    return isinstance(settings, Mapping) and settings.get("method") == "matched"


def log_density(found: Observables) -> tuple[FloatArray, FloatArray]:
    """log10 of each protocluster's density over the mean, and its standard deviation."""
    return found.terms @ np.array(MEAN), np.exp(found.terms @ np.array(LOG_SCATTER))


def log_mean_mass(volume: FloatArray, cosmology: Cosmology) -> FloatArray:
    """log10 of the mass in Msun/h that these volumes hold at the mean density."""
    return np.log10(CRITICAL_DENSITY * cosmology.omega_m * volume)
