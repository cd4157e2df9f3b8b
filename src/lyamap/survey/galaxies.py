"""Mock galaxies: Poisson draws from a power of the dark matter's density."""

from typing import TYPE_CHECKING

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, require_positive, require_within
from lyamap.core.grid import Grid, require_fields
from lyamap.core.machine import require_memory
from lyamap.forest.tracers import LARGEST_VELOCITY_ERROR
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.numerics.separable import gaussian_smoothing

if TYPE_CHECKING:
    from astropy.table import Table

NEEDS = ("dm_density", "dm_velocity_z")
BIAS_SMOOTHING = 4.0  # Mpc/h, at which the bias is measured
STEEPEST = 6.0  # power of the density


def observe_galaxies(
    grid: Grid,
    *,
    galaxy_density: float = 1e-3,
    galaxy_bias: float = 3.0,
    velocity_error: float = 150.0,
    seed: int | None = None,
) -> "Table":
    """Draw a redshift survey of galaxies from a grid's dark matter.

    The galaxies are Poisson draws from the power of the density that has the given bias.

    Parameters
    ----------
    grid
        A simulation that holds `dm_density` and `dm_velocity_z`.
    galaxy_density
        The mean number of galaxies in (h/Mpc)^3, by default 0.001.
    galaxy_bias
        Their linear bias, by default 3. With 0 they are placed at random.
    velocity_error
        The rms error of their redshifts in km/s, by default 150.
    seed
        The seed of the draws. By default a fresh one, which the table records.

    Returns
    -------
    astropy.table.Table
        `x`, `y` and `z` in Mpc/h, in redshift space, and `velocity_error` in km/s.

    Examples
    --------
    >>> import lyamap
    >>> dark = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> lyamap.observe_galaxies(dark, galaxy_density=0.01, seed=2).colnames
    ['x', 'y', 'z', 'velocity_error']
    """
    from astropy.table import Table

    require_fields(grid.source, grid.fields, NEEDS)
    require_positive("`galaxy_density`", galaxy_density)
    require_positive("`galaxy_bias`", galaxy_bias, or_zero=True)
    require_within("`velocity_error`", velocity_error, 0, LARGEST_VELOCITY_ERROR, "km/s")
    box = grid.box
    if galaxy_density * box.volume < 1:
        raise InputError(f"{grid.source} would hold less than one galaxy. Raise `galaxy_density`.")
    size = 100 * galaxy_density * box.volume + 32 * box.cells
    require_memory(f"Drawing galaxies in {grid.source}", size, "Lower `galaxy_density`.")
    seed = settle_seed(seed)
    rng = np.random.default_rng(stream_key(seed, "galaxies"))

    total = np.cumsum(_rate(grid, galaxy_bias), dtype=float)
    cells = np.searchsorted(total, total[-1] * rng.random(rng.poisson(galaxy_density * box.volume)))
    index = np.column_stack(np.unravel_index(cells, box.shape))
    position = (index + rng.random(index.shape)) * box.cell_size
    velocity = grid["dm_velocity_z"].ravel()[cells] + rng.normal(0, velocity_error, len(cells))
    position[:, 2] += velocity * grid.cosmology.length_per_velocity(grid.redshift)
    position = _within(box, position)

    table = Table(position, names=("x", "y", "z"))
    table["velocity_error"] = np.full(len(table), float(velocity_error))
    table.meta.update(seed=seed, density=galaxy_density, bias=galaxy_bias)
    return table


def _rate(grid: Grid, bias: float) -> FloatArray:
    """The power of the density whose large scales follow the matter's with this bias."""
    from scipy.optimize import brentq

    if bias == 0:
        return np.ones(grid.box.cells, np.float32)
    matter = grid.contrast("dm_density")
    large = gaussian_smoothing(grid.box, BIAS_SMOOTHING)(matter).ravel()
    large -= large.mean()
    wanted = bias * np.mean(matter.ravel() * large, dtype=float)
    scaled = (grid["dm_density"] / grid["dm_density"].max()).ravel()

    def excess(power: float) -> float:
        rate = scaled ** np.float32(power)
        return float(np.sum(rate * large, dtype=float) / rate.sum(dtype=float) - wanted)

    if not excess(0.0) < 0 < excess(STEEPEST):
        raise InputError(
            f"No power of the density in {grid.source} has a bias of {bias:g}. "
            "Lower `galaxy_bias`, or use a larger box."
        )
    return scaled ** np.float32(brentq(excess, 0, STEEPEST, xtol=0.005))


def _within(box: Box, position: FloatArray) -> FloatArray:
    """A periodic box takes back the galaxies that leave it, and an open one loses them."""
    if box.periodic:
        return position % box.size
    return position[(position[:, 2] >= 0) & (position[:, 2] < box.size[2])]
