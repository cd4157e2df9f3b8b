"""Linear growth and the linear matter power spectrum."""

import math

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology

CMB_TEMPERATURE = 2.7255  # K
BARYON_FRACTION = 0.157  # of the matter, where omega_b is not known


def growth_factor(cosmology: Cosmology, redshift: float) -> float:
    """The growing mode, 1 today."""

    def mode(a: float) -> float:
        steps = (np.arange(2000) + 0.5) * a / 2000
        rate = np.sqrt(cosmology.omega_m / steps**3 + 1 - cosmology.omega_m)
        return cosmology.hubble_rate(1 / a - 1) * a * float(np.mean((steps * rate) ** -3))

    return mode(1 / (1 + redshift)) / mode(1)


def linear_power(k: FloatArray, cosmology: Cosmology, sigma_8: float = 0.8, tilt: float = 0.965) -> FloatArray:
    """Today's power in (Mpc/h)^3 at `k` in h/Mpc, without baryon wiggles."""
    grid = np.geomspace(1e-4, 100, 2000)
    x = 8 * grid
    window = 3 * (np.sin(x) - x * np.cos(x)) / x**3
    variance = np.trapezoid(grid ** (3 + tilt) * (_transfer(grid, cosmology) * window) ** 2, np.log(grid)) / (
        2 * np.pi**2
    )
    return sigma_8**2 / variance * k**tilt * _transfer(k, cosmology) ** 2


def _transfer(k: FloatArray, cosmology: Cosmology) -> FloatArray:
    """Eisenstein & Hu (1998), equations 26 and 28 to 31."""
    h, matter = cosmology.hubble, cosmology.omega_m * cosmology.hubble**2
    baryons = cosmology.omega_b / cosmology.omega_m if cosmology.omega_b else BARYON_FRACTION
    horizon = 44.5 * math.log(9.83 / matter) / math.sqrt(1 + 10 * (baryons * matter) ** 0.75)  # Mpc
    alpha = 1 - 0.328 * math.log(431 * matter) * baryons + 0.38 * math.log(22.3 * matter) * baryons**2
    shape = cosmology.omega_m * h * (alpha + (1 - alpha) / (1 + (0.43 * k * h * horizon) ** 4))
    q = k * (CMB_TEMPERATURE / 2.7) ** 2 / shape
    log = np.log(2 * math.e + 1.8 * q)
    return log / (log + (14.2 + 731 / (1 + 62.5 * q)) * q**2)
