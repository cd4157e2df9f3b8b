"""The large-scale bias of a field against the dark matter."""

import math
from dataclasses import dataclass

import numpy as np

from lyamap.core.box import Box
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
    """The fit of delta = `bias` (1 + `beta` mu^2) delta_matter, in the limit of small k.

    The errors are standard deviations. The fit used this many `modes`, below `k_max` in h/Mpc.
    """

    bias: float
    bias_error: float
    beta: float
    beta_error: float
    k_max: float
    modes: int


def linear_limit(box: Box) -> float:
    """The wavenumber below which a bias is fitted. A small box needs more than the linear ones."""
    return max(K_MAX, 4.1 * np.pi / min(box.size))


def linear_bias(
    grid: Grid, field: str | None = None, *, matter: Grid | None = None, k_max: float | None = None
) -> LinearBias:
    """Fit the large-scale bias and redshift distortion of a field, against the dark matter.

    The fit is mode by mode, to the real-space `dm_density`. Terms in k^2 take it to the large-scale
    limit, and the errors allow for them.

    Parameters
    ----------
    grid
        The grid that holds the field.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    matter
        The grid that holds `dm_density` on the same mesh, by default `grid` itself.
    k_max
        The wavenumber below which modes are fitted, in h/Mpc. By default it is 0.15, or twice the
        fundamental in a box too small for that.

    Returns
    -------
    LinearBias
        `bias` and `beta` in delta = bias (1 + beta mu^2) delta_matter, their `bias_error` and
        `beta_error`, and the `k_max` and the number of `modes` that were used.

    Examples
    --------
    >>> import lyamap
    >>> matter = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> fields = {"delta_flux": -0.2 * matter.contrast("dm_density")}
    >>> forest = lyamap.Grid(matter.box, fields, matter.redshift, matter.cosmology)
    >>> round(lyamap.linear_bias(forest, matter=matter).bias, 3)
    -0.2
    """
    field = field or main_field(grid.fields)
    require_same_mesh(grid, matter or grid)
    grid, matter = on_common_volume(grid, matter or grid)
    k_max = linear_limit(grid.box) if k_max is None else k_max
    require_positive("k_max", k_max)
    cross = power_spectrum(grid, field, other=matter, other_field=MATTER)
    axes = [grid.box.wavenumbers(axis) for axis in range(3)]
    low = tuple(slice(np.searchsorted(k, k_max)) for k in axes)
    x, y, z = np.ix_(*(k[span] for k, span in zip(axes, low, strict=True)))
    k2 = x**2 + y**2 + z**2
    repeats = [fourier.multiplicity(grid.box.shape[axis])[low[axis]] for axis in range(3)]
    count = math.prod(np.ix_(*repeats)) * ((k2 > 0) & (k2 < k_max**2))
    modes = int(count.sum())
    if modes < FEWEST_MODES:
        raise InputError(f"{grid.source} has {modes} modes below k = {k_max:g} h/Mpc. Raise k_max.")

    mu2 = z**2 / np.maximum(k2, 1e-30)
    terms = np.stack([np.ones_like(k2), mu2, k2, k2 * mu2]).reshape(4, -1)
    cross_power = (count * cross.power[low]).ravel()
    matter_power = (count * power_spectrum(matter, MATTER).power[low]).ravel()
    total_power = np.sum(count * power_spectrum(grid, field).power[low])
    normal = (terms * matter_power) @ terms.T
    target = terms @ cross_power

    # What a fit without the prior leaves unexplained is the noise in each mode.
    free_fit = np.linalg.pinv(normal) @ target
    noise = max(total_power - target @ free_fit, 1e-12 * total_power) / (modes - len(terms))
    if cross.window:  # a window leaves fewer independent modes
        noise *= cross.window.moment(4) / cross.window.moment(2) ** 2

    rough_bias = max(abs(target[0] / normal[0, 0]), 1e-12)
    prior = np.diag([0, 0, 1, 1]) * noise / (rough_bias * SCALE_DEPENDENCE) ** 2
    inverse = np.linalg.pinv(normal + prior)
    bias, bias_times_beta, *_ = inverse @ target
    covariance = noise * inverse[:2, :2]
    with np.errstate(divide="ignore", invalid="ignore"):
        beta = bias_times_beta / bias
        gradient = np.array([-bias_times_beta / bias**2, 1 / bias])
        errors = np.sqrt([covariance[0, 0], gradient @ covariance @ gradient])
    return LinearBias(float(bias), float(errors[0]), float(beta), float(errors[1]), k_max, modes)
