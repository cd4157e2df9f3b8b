"""The BAO scale and damping of light cones, from pairs with and without baryon wiggles.

Both of a pair have the same seed and sightlines, so their correlations differ by little else.
"""

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares

import lyamap
from lyamap.cone.footprint import Cap
from lyamap.cone.sweep import Cone
from lyamap.cone.universe import Universe, planck_spectrum
from lyamap.core.sky import ComovingFrame
from lyamap.forest import fits
from lyamap.survey.transmissions import WAVELENGTH, Quasars

SEEDS = range(1, 7)
RADIUS, SKEWERS = 6.0, 20_000
REDSHIFTS, MIDDLE = (2.1, 2.56), 2.33
CELL, REACH, MODEL_CELLS = 4.0, 37, 128  # Mpc/h, and cells
REBIN = 7
TARGETS = {"scale across": 1, "scale along": 1, "damping across": 3.24, "damping along": 6.37}


def without_wiggles(spectrum: lyamap.Spectrum) -> lyamap.Spectrum:
    """A spectrum smoothed in ln k, with its curvature restored."""
    k = np.geomspace(1e-4, 100, 3000)
    log_power, width = np.log(spectrum(k)), 0.25 / np.log(k[1] / k[0])
    smooth = gaussian_filter1d(log_power, width, mode="nearest")
    smooth += gaussian_filter1d(log_power - smooth, width, mode="nearest")
    return lyamap.Spectrum(k, np.exp(np.where((k > 0.005) & (k < 2), smooth, log_power)))


def correlation(spectrum: lyamap.Spectrum, seed: int) -> np.ndarray:
    """The forest's correlation on a cube of lags, from skewers at random places."""
    rng = np.random.default_rng(seed)
    radius, turn = RADIUS * np.sqrt(rng.random(SKEWERS)), 2 * np.pi * rng.random(SKEWERS)
    behind = np.full(SKEWERS, REDSHIFTS[1] + 0.05)
    places = 100 + radius * np.cos(turn), radius * np.sin(turn)
    quasars = Quasars(*places, behind, behind, np.arange(SKEWERS))
    forest, footprint = lyamap.Forest(), Cap(100, 0, RADIUS + 0.1)
    universe = Universe(fits.PLANCK, spectrum, seed)
    cone = Cone(universe, lyamap.read("forest-skewers"), forest, footprint, 0, 0, 32)
    first, last = np.searchsorted(WAVELENGTH / 1215.67 - 1, REDSHIFTS)
    seen = slice(first, last - (last - first) % REBIN)
    redshift = WAVELENGTH[seen].reshape(-1, REBIN).mean(axis=1) / 1215.67 - 1
    frame = ComovingFrame(100, 0, fits.PLANCK.omega_m, (-450, -450, 3640))
    shape = (225, 225, 120)
    sums, counts = np.zeros((2, np.prod(shape)))
    for _, skewers in cone.skewers(footprint.pixels(32), quasars):
        flux = skewers.alpha[:, seen].reshape(len(skewers.quasars), -1, REBIN).mean(axis=2)
        delta = (flux / forest.mean_flux_at(redshift) - 1) * ((1 + MIDDLE) / (1 + redshift)) ** 1.9
        line = np.arange(len(flux))[:, None]
        position = frame.to_box(skewers.quasars.ra, skewers.quasars.dec, redshift, line)
        cell = np.ravel_multi_index((position.reshape(-1, 3) // CELL).astype(int).T, shape)
        sums += np.bincount(cell, delta.ravel(), len(sums))
        counts += np.bincount(cell, minlength=len(sums))
    sums -= counts * sums.sum() / counts.sum()
    padded = [fft.next_fast_len(side + REACH + 1, True) for side in shape]
    pairs = [abs(fft.rfftn(one.reshape(shape), padded)) ** 2 for one in (sums, counts)]
    return lags(fft.irfftn(pairs[0], padded)) / lags(fft.irfftn(pairs[1], padded))


def lags(values: np.ndarray) -> np.ndarray:
    """The lags that are fitted, which leave out the pairs on one skewer."""
    near = np.arange(-REACH, REACH + 1)
    x, y, z = np.meshgrid(*[CELL * near] * 3, indexing="ij")
    separation = np.sqrt(x**2 + y**2 + z**2)
    used = (separation > 50) & (separation < CELL * REACH) & (np.hypot(x, y) > 0.11 * abs(z) + 6)
    return values[np.ix_(near, near, near)][used]


def fitted(difference: np.ndarray, smooth: lyamap.Spectrum) -> np.ndarray:
    """The scales and damping lengths of the wiggles, with a free bias and beta."""
    side = 2 * np.pi * fft.fftfreq(MODEL_CELLS, CELL)
    x, y, z = np.ix_(side, side, abs(side[: MODEL_CELLS // 2 + 1]))
    across = np.hypot(x, y)
    k = np.maximum(np.hypot(across, z), 1e-4)
    window = np.prod(np.broadcast_arrays(*(np.sinc(a * CELL / 2 / np.pi) for a in (x, y, z))), 0)
    factor = window**2 * fits.nonlinear_factor(k, z / k, np.array(MIDDLE)) / CELL**3
    factor *= fits.PLANCK.growth_factor(MIDDLE) ** 2
    table = np.linspace(1e-4, 2, 8000)
    wiggles = planck_spectrum()(table) - smooth(table)

    def residuals(values: np.ndarray) -> np.ndarray:
        scale_across, scale_along, damping_across, damping_along, bias, beta = values
        power = np.interp(np.hypot(across * scale_across, z * scale_along), table, wiggles)
        power *= np.exp(-((across * damping_across) ** 2 + (z * damping_along) ** 2) / 2)
        power *= (bias * (1 + beta * (z / k) ** 2)) ** 2 * factor
        return 1e6 * (lags(fft.irfftn(power, (MODEL_CELLS,) * 3)) - difference)

    start = [1, 1, 3, 6, -0.115, 1.6]
    return least_squares(residuals, start, x_scale=[0.01, 0.01, 1, 1, 0.01, 0.1], ftol=1e-5).x


if __name__ == "__main__":
    smooth = without_wiggles(planck_spectrum())
    each = []
    for seed in SEEDS:
        each.append(
            fitted(correlation(planck_spectrum(), seed) - correlation(smooth, seed), smooth)
        )
        print(f"seed {seed}: {each[-1].round(4)}", flush=True)
    errors = np.std(each, axis=0, ddof=1) / np.sqrt(len(each))
    for name, mean, error in zip(TARGETS, np.mean(each, axis=0), errors, strict=False):
        print(f"{name}: {mean:.4f} +- {error:.4f}, for {TARGETS[name]}")
