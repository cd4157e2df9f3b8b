"""The mean of a map about a catalogue's objects, in (r_perp, r_par), against shifted randoms."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.core.box import dimensions
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid, main_field
from lyamap.structure.objects import box_positions, in_map, values_at
from lyamap.structure.rings import STEPS, ring_sums

if TYPE_CHECKING:
    from astropy.table import Table

BINS, MOST_BINS = 10, 50
BIN_WIDTH = 1.5  # Mpc/h
CORE = (slice(0, 2), slice(-1, 2))  # the bins whose mean is tested, counted from the objects
SHIFTED_LENGTH = 400.0  # Mpc/h of shifts, which give the randoms' scatter to about 10%
MOST_PASSES = 8
SIDESTEP = np.array([0.7549, 0.5698])  # of the box; its multiples spread evenly over a face


@dataclass(frozen=True, eq=False)
class StackBins:
    """In bins about `r_perp` and `r_par` Mpc/h, the `mean` contrast about the objects.

    `random_mean` and `error` are the mean and the standard deviation of the randoms' stacks.
    """

    r_perp: FloatArray
    r_par: FloatArray
    mean: FloatArray
    random_mean: FloatArray
    error: FloatArray


@dataclass(frozen=True, eq=False)
class Stack:
    """The outcome of `stack`, for the `count` of the `objects` that lie in the map.

    `core` is the mean contrast in the innermost bins, less that about the randoms, whose own
    scatter is `core_error`.
    """

    field_name: str
    count: int
    core: float
    core_error: float
    significance: float
    bin_width: float
    blinding: str | None
    bins: StackBins = field(repr=False)
    objects: "Table" = field(repr=False)


def stack(
    grid: Grid,
    catalogue: "Table",
    field: str | None = None,
    *,
    bin_width: float | None = None,
    bins: int = BINS,
) -> Stack:
    """Stack a map about a catalogue's objects, across and along each one's line of sight.

    The randoms are the whole catalogue, shifted along the lines of sight and wrapped round. They
    keep its clustering, and its places among the sightlines. A map that is too shallow for many
    such shifts also gets shifts across the sky.

    Parameters
    ----------
    grid
        A map, or any other grid. Only its constrained cells count.
    catalogue
        A table with `x`, `y` and `z` in Mpc/h or, for a map on the sky, with `ra` and `dec` in
        degrees and `redshift`. `read_objects` reads one from a file.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    bin_width
        The width of the bins in Mpc/h. By default it is 1.5, or 1.5 cells if that is larger.
    bins
        The number of bins of r_perp, and of r_par on each side of the middle one. By default 10.

    Returns
    -------
    Stack
        `bins` holds the stack with its errors, and `objects` the result of `values_at`. `core` is
        the mean excess within two bins of r_perp and the middle three of r_par, and `significance`
        is its size over `core_error`. `write_stack` writes them all.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> result = stack(grid, lyamap.find_clusters(grid), bins=4)
    >>> result.bins.mean.shape, result.core > 3 * result.core_error
    ((4, 9), True)
    """
    field = field or main_field(grid.fields)
    cell = max(grid.box.cell_size)
    width = BIN_WIDTH * max(1.0, cell) if bin_width is None else bin_width
    _require_bins(grid, width, bins)
    position = box_positions(catalogue, grid)
    position = position[in_map(grid, position)]
    if len(position) == 0:
        raise InputError(
            f"None of the catalogue's {len(catalogue)} objects lies in {grid.source}, which covers "
            f"{dimensions(grid.box.size)} Mpc/h about z = {grid.redshift:.3g}.\n"
            "Give positions in Mpc/h in that box, or on its part of the sky."
        )
    contrast = grid.contrast(field)
    sums = ring_sums(grid, contrast, position, width, bins)
    depth = sums.shape[2] // 2
    cyclic = sums[..., :depth] + sums[..., depth:]
    real = _binned(cyclic if grid.box.periodic else sums, np.zeros(1, int), bins)

    shifts = np.arange(0, depth, STEPS)
    clear = np.minimum(shifts, depth - shifts) >= BINS * STEPS
    randoms = [_binned(cyclic, shifts[clear], bins)]
    wanted = max(SHIFTED_LENGTH / width, 10 * BINS)
    for number in range(1, min(math.ceil(wanted / len(shifts)), MOST_PASSES)):
        moved = position.copy()
        face = grid.box.size[:2]
        moved[:, :2] = (moved[:, :2] + number * SIDESTEP * face) % face
        sums = ring_sums(grid, contrast, moved, width, bins)
        randoms.append(_binned(sums[..., :depth] + sums[..., depth:], shifts, bins))
    stacks = np.concatenate([real, *randoms], axis=2)

    means = np.ma.divide(*stacks)
    middle = slice(bins + CORE[1].start, bins + CORE[1].stop)
    cores = np.ma.divide(*stacks[:, CORE[0], :, middle].sum(axis=(1, 3)))
    core = float(np.ma.filled(cores[0] - cores[1:].mean(), np.nan))
    error = float(np.ma.filled(cores[1:].std(), np.nan))
    centres = (np.arange(bins) + 0.5) * width, np.arange(-bins, bins + 1) * width
    columns = (means[:, 0], means[:, 1:].mean(axis=1), means[:, 1:].std(axis=1))
    r_perp, r_par = np.meshgrid(*centres, indexing="ij")
    table = StackBins(r_perp, r_par, *(np.ma.filled(column, np.nan) for column in columns))
    significance = abs(core) / error if error > 0 else math.nan
    objects = values_at(grid, catalogue, field)
    return Stack(
        field, len(position), core, error, significance, width, grid.blinding, table, objects
    )


def _require_bins(grid: Grid, width: float, bins: int) -> None:
    narrowest, widest = min(grid.box.cell_size) / 2, max(grid.box.size)
    if not narrowest <= width <= max(widest, BIN_WIDTH * max(1.0, *grid.box.cell_size)):
        raise InputError(
            f"bin_width is {width:g}. "
            f"For {grid.source}, give {narrowest:.3g} to {widest:.3g} Mpc/h."
        )
    if not 2 <= bins <= MOST_BINS:
        raise InputError(f"bins is {bins}. Give 2 to {MOST_BINS}.")


def _binned(sums: FloatArray, shifts: NDArray[np.int64], bins: int) -> FloatArray:
    """Sums as (2, rings, shifts, bins of r_par), about each of these lags along the last axis."""
    lags = np.arange(-bins, bins + 1)[:, None] * STEPS + np.arange(STEPS) - STEPS // 2
    return np.take(sums, shifts[:, None, None] + lags, axis=2, mode="wrap").sum(axis=-1)
