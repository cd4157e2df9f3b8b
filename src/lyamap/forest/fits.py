"""Smooth fits to published measurements of the forest, from z = 1.8 to 4.

`benchmarks/fit_forest.py` makes the coefficients, and prints how well they fit.
"""

import functools
from pathlib import Path

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import LIGHT_SPEED, LYMAN_ALPHA, Cosmology, Values

PLANCK = Cosmology(0.3152, 0.6736, 0.0493)  # Planck Collaboration (2020)
LOWEST_REDSHIFT, HIGHEST_REDSHIFT = 1.8, 4.0
PIVOT = 2.33  # the redshift at which surveys quote their biases

MEAN_FLUX_LAW = (2.46e-3, 3.62)  # of hydrogen alone: Turner et al. (2024)
DEPTH_EXPONENT = 1.15  # the power grows so with the mean optical depth: Givans et al. (2022)
POWER_SLOPE = 3.8  # the exponent of 1 + z in the variance of a survey's pixels

LINES = {  # vacuum wavelengths in Angstrom
    "Lyman-alpha": LYMAN_ALPHA,
    "Lyman-beta": 1025.72,
    "SiII 1190": 1190.42,
    "SiII 1193": 1193.29,
    "SiIII 1207": 1206.50,
    "SiII 1260": 1260.42,
}
# The Lorentz wing's tau times Angstrom^2 in the absorber's frame, for each atom in a cm^2. Above
# 1e19 the Doppler core lies wholly within the black trough.
WING = 4.262e-20

# The form of Arinyo-i-Prats et al. (2015), fitted to the ACCEL2 simulations of Chabanier et al.
# (2024). Each parameter is a polynomial in 4 ln((1 + z) / 4), with the constant first.
POWER_3D = {
    "log_bias": (-1.56628, 0.76028, -0.06600, 0.02498, 0.02643),
    "beta": (1.42036, -0.54136, -0.22947, 0.09919, 0.08783),
    "q1": (1.10665, 1.06178, 0.73894, 0.02217, -0.14422),
    "q2": (-0.17164, -0.73866, -0.51892, 0.16516, 0.23154),
    "log_damping": (-0.00222, -0.45392, 0.02160, 0.15981, 0.05821),
    "a_v": (0.43088, 0.02309, -0.25170, -0.05745, 0.04654),
    "b_v": (1.72844, 0.02031, -0.17079, 0.00882, 0.04124),
    "pressure": (0.00237, -0.00123, 0.00098, 0.00260, 0.00118),
}
HIGHEST_K = 10.0  # h/Mpc; beyond it only pressure smoothing changes the non-linear factor

# DESI DR1 (Karacayli et al. 2025), and high-resolution spectra beyond 0.025 s/km (Karacayli et al.
# 2022). Row n multiplies ln(k / 0.009 s/km)^n, and column m multiplies ln((1 + z) / 4)^m.
POWER_1D = ((3.5368, 3.6416, 1.8721), (-0.2026, 0.2246, 0), (0.0113, 0.1945, 0), (-0.0023, 0, 0))
THERMAL_CUTOFF = (43.263, 0.68)  # km/s, and its slope
SILICON = (0.0556, -1.5372, 97.5)  # SiIII's amplitude, its slope, and its decorrelation in km/s
LOWEST_K = 1e-3  # s/km; the 1D power is held flat below the measurements


def observed_mean_flux(redshift: Values, law: tuple[float, float] = MEAN_FLUX_LAW) -> Values:
    """The mean transmitted flux, exp(-A (1 + z)^gamma), for a `law` of (A, gamma)."""
    return np.e ** (-law[0] * (1 + redshift) ** law[1])


def power_growth(redshift: Values, pivot: float) -> Values:
    """The variance of a survey's deltas at a redshift, over that at the redshift `pivot`."""
    return ((1 + redshift) / (1 + pivot)) ** POWER_SLOPE


def pixel_variance(redshift: Values) -> Values:
    """The forest's own variance of delta in a pixel of BOSS or DESI, as their weights count it."""
    return 0.065 * power_growth(redshift, 2.25)


def bias(redshift: FloatArray) -> FloatArray:
    """The large-scale bias of the flux contrast."""
    near, growth = _fitted(redshift)
    return -np.exp(_parameter("log_bias", near)) * np.sqrt(growth / _matter_growth(redshift, near))


def beta(redshift: FloatArray) -> FloatArray:
    """The redshift-space distortion parameter."""
    return _parameter("beta", _fitted(redshift)[0])


def matter_power(k: FloatArray, redshift: Values) -> FloatArray:
    """The linear power in (Mpc/h)^3 in the Planck cosmology."""
    log_k, table = _log_matter_power()
    log_power = np.interp(np.log(np.maximum(k, 1e-30)), log_k, table, left=-np.inf)
    return np.exp(log_power) * _matter_growth(redshift, PIVOT)


def power(
    k: FloatArray, mu: FloatArray, redshift: FloatArray, bias: FloatArray, beta: FloatArray
) -> FloatArray:
    """The 3D power in (Mpc/h)^3, for this bias and beta."""
    linear = (bias * (1 + beta * mu**2)) ** 2 * matter_power(k, redshift)
    return linear * nonlinear_factor(k, mu, _fitted(redshift)[0])


def nonlinear_factor(k: FloatArray, mu: FloatArray, redshift: FloatArray) -> FloatArray:
    """The 3D power over that of linear theory: non-linear growth, velocities and gas pressure."""
    names = ("q1", "q2", "log_damping", "a_v", "b_v", "pressure")
    q1, q2, log_damping, a_v, b_v, pressure = (_parameter(name, redshift) for name in names)
    fitted = np.minimum(k, HIGHEST_K)
    variance = fitted**3 * matter_power(fitted, redshift) / (2 * np.pi**2)
    growth = np.maximum(q1 * variance + q2 * variance**2, 0)
    velocities = np.exp(log_damping) * fitted**a_v * abs(mu) ** b_v
    return np.exp(growth * (1 - velocities) - np.maximum(pressure, 1e-3) * k**2)


def power_1d(k: FloatArray, redshift: FloatArray) -> FloatArray:
    """The 1D power in km/s at `k` in s/km, with the wiggles that SiIII adds."""
    near, growth = _fitted(redshift)
    k, time = np.broadcast_arrays(abs(k), np.log((1 + near) / 4))
    scale = np.log(np.maximum(k, LOWEST_K) / 0.009)
    cutoff = k * (THERMAL_CUTOFF[0] + THERMAL_CUTOFF[1] * time)
    smooth = np.exp(np.polynomial.polynomial.polyval2d(scale, time, POWER_1D) - cutoff)
    silicon = SILICON[0] * np.exp(SILICON[1] * time - SILICON[2] * k)
    separation = LIGHT_SPEED * np.log(LYMAN_ALPHA / LINES["SiIII 1207"])
    return growth * smooth * (1 + silicon**2 + 2 * silicon * np.cos(k * separation))


def _fitted(redshift: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The nearest redshift that the fits cover, and the power at `redshift` over that there."""
    near = np.clip(redshift, LOWEST_REDSHIFT, HIGHEST_REDSHIFT)
    return near, ((1 + redshift) / (1 + near)) ** (MEAN_FLUX_LAW[1] * DEPTH_EXPONENT)


def _parameter(name: str, redshift: FloatArray) -> FloatArray:
    return np.polynomial.polynomial.polyval(4 * np.log((1 + redshift) / 4), POWER_3D[name])


def _matter_growth(redshift: Values, pivot: FloatArray | float) -> FloatArray:
    """The linear power over that at `pivot`. The growth factor falls as (1 + z)^-0.97."""
    return np.power((1 + pivot) / (1 + redshift), 1.94)


@functools.cache
def _log_matter_power() -> FloatArray:
    return np.log(np.loadtxt(Path(__file__).parents[1] / "data" / "planck_power.txt", unpack=True))
