"""The large-scale bias of a field against the dark matter."""

from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError, require_positive
from lyamap.core.grid import Grid, main_field
from lyamap.stats.power import Multipoles, power_spectrum

MATTER = "dm_density"
FEWEST_MODES = 18


@dataclass(frozen=True)
class LinearBias:
    """delta = `bias` (1 + `beta` mu^2) delta_matter, with one-sigma errors, fitted to the `modes` below `k_max`."""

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

    `k_max` is in h/Mpc: by default 0.3, or twice the fundamental in a box too small for that.
    """
    field, matter = field or main_field(grid.fields), matter or grid
    k_max = max(0.3, 4.1 * np.pi / min(grid.box.size)) if k_max is None else k_max
    require_positive("k_max", k_max)
    cross = power_spectrum(grid, field, other=matter, other_field=MATTER).multipoles([0, k_max])
    if (modes := int(cross.modes[0])) < FEWEST_MODES:
        raise InputError(f"{grid.source} has {modes} modes below k = {k_max:g} h/Mpc. Raise k_max.")
    own, dark = (_moments(power_spectrum(*pair).multipoles([0, k_max])) for pair in ((grid, field), (matter, MATTER)))
    inverse = np.linalg.pinv(np.array([dark[:2], dark[1:]]))
    plain, directed = inverse @ _moments(cross)[:2]
    covariance = inverse * max(own[0] - _moments(cross)[:2] @ [plain, directed], 0) / (modes - 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = np.array([-directed / plain**2, 1 / plain])
        errors = np.sqrt([covariance[0, 0], slope @ covariance @ slope])
        return LinearBias(float(plain), float(errors[0]), float(directed / plain), float(errors[1]), k_max, modes)


def _moments(poles: Multipoles) -> FloatArray:
    """The means of P, P mu^2 and P mu^4 over the first bin."""
    p0, p2, p4 = poles.monopole[0], poles.quadrupole[0] / 5, poles.hexadecapole[0] / 9
    return np.array([p0, (p0 + 2 * p2) / 3, (7 * p0 + 20 * p2 + 8 * p4) / 35])
