"""Flux along any path through a grid, at the mean flux of each point's own redshift."""

import numpy as np

from lyamap.core.absorption import MEAN_FLUX_LAW, observed_mean_flux
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.numerics.threads import in_threads, thread_count

POWERS = np.geomspace(1e-3, 1e3, 241)
LEVELS = 2000


def sample(box: Box, field: FloatArray, position: FloatArray) -> FloatArray:
    """A field at positions in Mpc/h, by trilinear interpolation. A periodic box repeats."""
    from scipy.ndimage import map_coordinates

    def part(points: FloatArray) -> FloatArray:
        cells = box.in_cells(points)
        cells, mode = (cells % box.shape, "grid-wrap") if box.periodic else (cells, "nearest")
        return map_coordinates(field, cells.T, order=1, mode=mode, prefilter=False)

    return np.concatenate(in_threads(part, np.array_split(position, thread_count())))


class Deepening:
    """Scales optical depth so that a grid's flux, as `sample` sees it, has the observed mean at each redshift."""

    def __init__(self, grid: Grid, field: str) -> None:
        points = np.random.default_rng(0).random((200 * LEVELS, 3)) * grid.box.size
        levels = np.sort(sample(grid.box, grid[field], points)).reshape(LEVELS, -1).mean(axis=1, dtype=float).clip(0, 1)
        self.source, self.means = grid.source, np.mean(levels ** POWERS[:, None], axis=1)

    def powers(self, redshift: FloatArray, law: tuple[float, float] = MEAN_FLUX_LAW) -> FloatArray:
        """The power to which the flux must be raised at each redshift."""
        with np.errstate(over="ignore"):
            wanted = observed_mean_flux(redshift, law)
        if not self.means[-1] <= wanted.min() <= wanted.max() <= self.means[0]:
            raise InputError(
                f"The flux in {self.source} cannot be scaled to the mean at redshifts {redshift.min():.3g} to "
                f"{redshift.max():.3g}.\nUse a flux that varies, from a redshift near these."
            )
        return np.exp(np.interp(-wanted, -self.means, np.log(POWERS))).astype(np.float32)
