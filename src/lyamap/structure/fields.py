"""Which way a field points, and smoothing it within its own boundaries."""

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.numerics import fourier
from lyamap.numerics.separable import gaussian_smoothing

SMOOTHING = 2.0  # Mpc/h, as in the ORCA paper


def smallest_scale(box: Box) -> float:
    """The default smoothing and smallest void in Mpc/h: 2, or two cells if one is larger."""
    return SMOOTHING if min(box.cell_size) <= SMOOTHING else 2 * min(box.cell_size)


def filled_contrast(grid: Grid, name: str) -> FloatArray:
    """A field's contrast, with the constrained cells' mean in place of whatever the others hold."""
    contrast = grid.contrast(name)
    if grid.known is None:
        return contrast
    return np.where(grid.known, contrast, np.float32(contrast[grid.known].mean(dtype=float)))


def is_flux(grid: Grid, name: str) -> bool:
    """Whether high values of a field mean emptiness, as in flux, or matter, as in a density."""
    traces = grid.kind(name).traces
    if traces == 0:
        raise InputError(
            f"{name} in {grid.source} is neither a flux nor a density. Choose another `field`."
        )
    return traces < 0


def require_smoothing(sigma: float, box: Box) -> None:
    """Refuse a smoothing that would leave nothing."""
    if not 0 <= sigma <= max(*box.size, smallest_scale(box)):
        raise InputError(
            f"smoothing_sigma is {sigma:g}. Give from 0 to the box's {max(box.size):g} Mpc/h."
        )


def smoothed(field: FloatArray, box: Box, sigma: float) -> FloatArray:
    """Gaussian smoothing by `sigma` Mpc/h. A periodic box wraps, and an open one is mirrored."""
    require_smoothing(sigma, box)
    if sigma == 0:
        return field
    if not box.periodic:
        return gaussian_smoothing(box, sigma)(field)
    gains = (np.exp(-0.5 * (sigma * box.wavenumbers(axis)) ** 2) for axis in range(3))
    x, y, z = np.ix_(*(gain.astype(np.float32) for gain in gains))
    modes = fourier.forward(field)
    return fourier.inverse(fourier.multiply(modes, x * y * z, modes), box.shape)


def smoothed_where_known(field: FloatArray, grid: Grid, sigma: float) -> FloatArray:
    """Each of a grid's constrained cells gets a Gaussian-weighted mean of those near it."""
    if grid.known is None or sigma == 0:
        return smoothed(field, grid.box, sigma)
    mean = smoothed(field * grid.known, grid.box, sigma)
    del field  # the memory of `score` peaks here
    weight = smoothed(grid.known.astype(np.float32), grid.box, sigma)
    mean /= np.maximum(weight, 1e-6, out=weight)
    mean *= grid.known
    return mean
