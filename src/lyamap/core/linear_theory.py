"""The linear matter power spectrum."""

import math
from collections.abc import Callable

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology

CMB_TEMPERATURE = 2.7255  # K
BARYON_FRACTION = 0.157  # of the matter, where omega_b is not known
SIGMA_8, TILT = 0.8, 0.965


def sigma_8_of(power: Callable[[FloatArray], FloatArray]) -> float:
    """The rms overdensity in spheres of 8 Mpc/h, for a power in (Mpc/h)^3 against k in h/Mpc."""
    k = np.geomspace(1e-4, 100, 2000)
    x = 8 * k
    window = 3 * (np.sin(x) - x * np.cos(x)) / x**3
    return math.sqrt(np.trapezoid(k**3 * power(k) * window**2, np.log(k)) / (2 * np.pi**2))


def linear_power(
    k: FloatArray, cosmology: Cosmology, sigma_8: float = SIGMA_8, tilt: float = TILT
) -> FloatArray:
    """Today's power in (Mpc/h)^3 at `k` in h/Mpc, without baryon wiggles."""

    def shape(k: FloatArray) -> FloatArray:
        return k**tilt * _transfer(k, cosmology) ** 2

    return (sigma_8 / sigma_8_of(shape)) ** 2 * shape(k)


def baryon_fraction(cosmology: Cosmology) -> float:
    """The baryons' share of the matter."""
    return cosmology.omega_b / cosmology.omega_m if cosmology.omega_b else BARYON_FRACTION


def sound_horizon(cosmology: Cosmology) -> float:
    """The sound horizon in Mpc/h: Eisenstein & Hu (1998), equation 26."""
    matter = cosmology.omega_m * cosmology.hubble**2
    baryons = baryon_fraction(cosmology) * matter
    return cosmology.hubble * 44.5 * math.log(9.83 / matter) / math.sqrt(1 + 10 * baryons**0.75)


def _transfer(k: FloatArray, cosmology: Cosmology) -> FloatArray:
    """Eisenstein & Hu (1998), equations 28 to 31."""
    matter = cosmology.omega_m * cosmology.hubble**2
    baryons = baryon_fraction(cosmology)
    alpha = 1 - 0.328 * math.log(431 * matter) * baryons
    alpha += 0.38 * math.log(22.3 * matter) * baryons**2
    gamma = alpha + (1 - alpha) / (1 + (0.43 * k * sound_horizon(cosmology)) ** 4)
    gamma = cosmology.omega_m * cosmology.hubble * gamma  # the effective shape parameter
    q = k * (CMB_TEMPERATURE / 2.7) ** 2 / gamma
    log = np.log(2 * math.e + 1.8 * q)
    return log / (log + (14.2 + 731 / (1 + 62.5 * q)) * q**2)
