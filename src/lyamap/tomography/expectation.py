"""What a survey's map would show of the real forest, place by place.

About each place, the sightlines act like white noise of power 1 / weight on the 3D field, and the
map like a stationary filter. So one smooth field and one small table describe the whole map.
"""

import math

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.forest.description import Forest
from lyamap.forest.fits import PLANCK
from lyamap.numerics.separable import gaussian_smoothing, resampling
from lyamap.tomography.matched import Matched
from lyamap.tomography.method import Method
from lyamap.tomography.orca import Orca
from lyamap.tomography.prior import ForestSpectrum

AVERAGING = 1.5  # spacings, over which the pixels' weight is smoothed
TYPICAL_K = 0.3  # h/Mpc, of the structure that maps hold
WEIGHTS = np.geomspace(1e-5, 1e2, 22)  # (h/Mpc)^3
WIDTHS = (0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 9.0, 14.0, 24.0, 48.0)  # Mpc/h


def pixel_variance(sightlines: Sightlines) -> FloatArray:
    """Each pixel's noise, plus the white variance that acts like the forest's 1D power."""
    length = PLANCK.length_per_velocity(sightlines.redshift)
    power = length * float(Forest().power_1d(TYPICAL_K * length, min(sightlines.redshift, 10)))
    return sightlines.sigma.astype(float) ** 2 + power / sightlines.pixel_length


def sightline_weight(sightlines: Sightlines, box: Box) -> FloatArray:
    """The pixels' inverse variance per volume about each cell, in (h/Mpc)^3."""
    coarse = Box.covering(sightlines.box_size, sightlines.spacing).around(box)
    cells = np.rint(coarse.in_cells(sightlines.position)).astype(np.int64)
    index = np.ravel_multi_index(tuple(cells.T), coarse.shape, mode="clip")
    total = np.bincount(index, 1 / pixel_variance(sightlines), coarse.cells).reshape(coarse.shape)
    density = (total / math.prod(coarse.cell_size)).astype(np.float32)
    smooth = gaussian_smoothing(coarse, AVERAGING * sightlines.spacing)
    return resampling(coarse, box)(smooth(density))


def expectation(method: Method, sightlines: Sightlines, box: Box) -> FloatArray:
    """A table of the rms that the map would have in the real forest, and of its error.

    Its axes are the weight and the smoothing. Each entry holds that weight in (h/Mpc)^3, that
    smoothing in Mpc/h, the rms and the error. A forest or a prior that the user gave the matched
    filter takes the real forest's place.
    """
    highest = min(box.nyquist, 10.0)
    k = np.geomspace(min(0.005, highest / 4), highest, 80)[:, None]
    mu = (np.arange(8) + 0.5) / 8
    k_perp, k_par = k * np.sqrt(1 - mu**2), k * mu
    signal, prior = _powers(method, sightlines, k_perp, k_par)
    resolution = np.exp(-0.5 * (k_par * sightlines.resolution_sigma) ** 2)
    assumed = resolution if isinstance(method, Matched) else 1.0
    noise = 1 / WEIGHTS[:, None, None]
    gain = prior * assumed / (prior * assumed**2 + noise)
    shown = gain**2 * (signal * resolution**2 + noise)
    # The error is for the forest that the map takes its data to hold, as its simulated errors are.
    held = prior if isinstance(method, Matched) else signal
    missed = (1 - gain * resolution) ** 2 * held + gain**2 * noise
    modes = k**3 * np.log(k[1] / k[0]) / (2 * np.pi**2) * np.exp(-((k * np.array(WIDTHS)) ** 2))
    rms, error = (np.sqrt(power.mean(axis=2) @ modes) for power in (shown, missed))
    weight, width = np.meshgrid(WEIGHTS, WIDTHS, indexing="ij")
    return np.stack([weight, width, rms, error], axis=-1)


def _powers(
    method: Method, sightlines: Sightlines, k_perp: FloatArray, k_par: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The forest's power, and the power that a settled method assumes, in (Mpc/h)^3."""
    if isinstance(method, Matched):
        spectrum = method.spectrum(sightlines)
        prior = spectrum(k_perp, k_par)
        is_fitted = not (method.forest or method.prior)
        return prior / spectrum.amplitude if is_fitted else prior, prior
    signal = ForestSpectrum(sightlines.redshift, sightlines.mean_flux)(k_perp, k_par)
    settings = method.numbers()
    if isinstance(method, Orca):
        sigma = settings["smoothing_sigma"]
        rough = 1 - np.exp(-0.5 * (k_perp**2 + k_par**2) * sigma**2)
        stiffness = settings["k0"] + settings["k1"] * rough**2 + 1e-12
        return signal, sigma**3 / (stiffness * sightlines.mean_flux**2)
    across, along = settings["sigma_perp"], settings["sigma_par"]
    height = settings["variance"] * (2 * np.pi) ** 1.5 * across**2 * along
    return signal, height * np.exp(-0.5 * ((k_perp * across) ** 2 + (k_par * along) ** 2))
