"""The large-scale bias of a field against the dark matter."""

import math
from dataclasses import dataclass

import numpy as np

from lyamap.core.errors import InputError, require_positive
from lyamap.core.grid import Grid, main_field, on_common_volume
from lyamap.numerics import fourier
from lyamap.stats.power import power_spectrum, require_same_mesh

MATTER = "dm_density"
FEWEST_MODES = 18
K_MAX = 0.15  # h/Mpc
SCALE_DEPENDENCE = 8.0  # (Mpc/h)^2: the rms of the prior on the relative k^2 terms


@dataclass(frozen=True)
class LinearBias:
    """delta = `bias` (1 + `beta` mu^2) delta_matter, as k goes to 0, from the `modes` below `k_max`."""

    bias: float
    bias_error: float
    beta: float
    beta_error: float
    k_max: float
    modes: int


def linear_bias(
    grid: Grid, field: str | None = None, *, matter: Grid | None = None, k_max: float | None = None
) -> LinearBias:
    """Fit a field, mode by mode, to the real-space `dm_density` of the same grid or of `matter`.

    `k_max` is in h/Mpc: by default 0.15, or twice the fundamental in a box too small for that. Terms
    in k^2 take the fit to the large-scale limit, and the errors allow for them.
    """
    field = field or main_field(grid.fields)
    require_same_mesh(grid, matter or grid)
    grid, matter = on_common_volume(grid, matter or grid)
    k_max = max(K_MAX, 4.1 * np.pi / min(grid.box.size)) if k_max is None else k_max
    require_positive("k_max", k_max)
    cross = power_spectrum(grid, field, other=matter, other_field=MATTER)
    axes = [grid.box.wavenumbers(axis) for axis in range(3)]
    low = tuple(slice(np.searchsorted(k, k_max)) for k in axes)
    x, y, z = np.ix_(*(k[span] for k, span in zip(axes, low, strict=True)))
    k2 = x**2 + y**2 + z**2
    repeats = (
        fourier.multiplicity(cells)[span] for cells, span in zip(grid.box.shape, low, strict=True)
    )
    count = math.prod(np.ix_(*repeats)) * ((k2 > 0) & (k2 < k_max**2))
    if (modes := int(count.sum())) < FEWEST_MODES:
        raise InputError(f"{grid.source} has {modes} modes below k = {k_max:g} h/Mpc. Raise k_max.")

    mu2 = z**2 / np.maximum(k2, 1e-30)
    terms = np.stack([np.ones_like(k2), mu2, k2, k2 * mu2]).reshape(4, -1)
    both = (count * cross.power[low]).ravel()
    dark = (count * power_spectrum(matter, MATTER).power[low]).ravel()
    own = np.sum(count * power_spectrum(grid, field).power[low])
    normal, target = (terms * dark) @ terms.T, terms @ both
    free = np.linalg.pinv(normal) @ target
    noise = max(own - target @ free, 1e-12 * own) / (modes - len(terms))
    if cross.window:  # it leaves fewer independent modes
        noise *= cross.window.moment(4) / cross.window.moment(2) ** 2
    typical = max(abs(target[0] / normal[0, 0]), 1e-12)
    prior = np.diag([0, 0, 1, 1]) * noise / (typical * SCALE_DEPENDENCE) ** 2
    inverse = np.linalg.pinv(normal + prior)
    plain, directed, *_ = inverse @ target
    covariance = noise * inverse[:2, :2]
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = np.array([-directed / plain**2, 1 / plain])
        errors = np.sqrt([covariance[0, 0], slope @ covariance @ slope])
        beta = directed / plain
    return LinearBias(float(plain), float(errors[0]), float(beta), float(errors[1]), k_max, modes)
