"""The kind of dark matter that a model needs, and the check that a grid holds that kind.

Both statistics come from cubes of 3 x 3 x 3 cells, and are compared between places of the same mean
density. So they do not depend on bulk flows, on the size or the faces of the box, or on whether it
was cut from a void or a cluster.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.mock.canvas import DM, VELOCITY

SOLVER_SETTINGS = ("solver", "steps", "particles")
STATISTICS = ("clumpiness", "line-of-sight infall")
RANKS = (0.005, 0.15, 0.5, 0.8, 0.93, 0.98, 0.998)  # of the local density, at the edges of its bins
TRAINING_SAMPLE, SAMPLE = 2**17, 2**14  # places
FLOOR = 0.1  # of the mean density, added before a logarithm so that empty cells do not rule
FACTORS = np.array([[1.2], [1.4]])  # by which each statistic may be off, before its sampling error
# Standard errors. Infall is allowed more, since it varies with a structure's direction.
SIGMAS = np.array([[3.5], [6.0]])
NEGLIGIBLE = np.array([[0.01], [0.0]])  # a difference too small to matter, however smooth the field
OVERLAP = 16  # the places that are about as good as one, when all of a box's places are sampled
FEWEST_PLACES = 12  # independent ones, in a bin that counts
# Matter in a box thinner than this many cells cannot collapse along every axis, and so may be
# clumpier than usual. Such a box is refused only for being too smooth.
THIN = 20


@dataclass(frozen=True, eq=False)
class DarkMatterCheck:
    """Small-scale statistics of the dark matter on which a model was trained.

    `mean` and `spread` have a row for each statistic, and a column for each bin between the `edges`
    of local density. `cells` counts the cells of training. `solver`, `steps` and `particles` are
    the arguments of `evolve`, if it made the field.
    """

    edges: FloatArray
    mean: FloatArray
    spread: FloatArray
    cells: int
    solver: str | None = None
    steps: int | None = None
    particles: int | None = None

    def __post_init__(self) -> None:
        if self.mean.shape != self.spread.shape or self.mean.shape[1:] != (len(self.edges) - 1,):
            raise InputError(
                f"The dark matter's statistics have the shape {self.mean.shape}. "
                "Train the model again."
            )

    @classmethod
    def of(cls, grids: Sequence[Grid], moving: bool) -> DarkMatterCheck:
        """The kind that these grids hold, with the statistic of their velocities if `moving`."""
        places = np.hstack([_sample(grid, moving, TRAINING_SAMPLE // len(grids)) for grid in grids])
        edges = np.quantile(places[0], RANKS)
        _, mean, spread = _binned(places, edges)
        cells = sum(grid.box.cells for grid in grids)
        first, *others = (_solver_settings(grid) for grid in grids)
        settings = first if all(other == first for other in others) else {}
        return cls(edges, mean, spread, cells, **settings)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments with which `evolve` makes this kind; none if another program made it."""
        values = {name: getattr(self, name) for name in SOLVER_SETTINGS}
        return {name: value for name, value in values.items() if value is not None}


def require_dark_matter(kind: DarkMatterCheck | None, grid: Grid) -> None:
    """Refuse a grid, or a piece of one, whose small scales are far from those of training.

    A grid that is too small or narrow to tell passes.
    """
    shortest, middle, _ = sorted(grid.box.shape)
    if kind is None or shortest < 3 or middle < THIN:
        return
    ratio, excess = _compared(kind, grid)
    if excess.max() > 0:
        row = 0 if excess[0].max() > 0 else 1
        column = excess[row].argmax()
        listed = ", ".join(f"`{name}={value}`" for name, value in kind.settings.items())
        origin = f"evolve with {listed}" if listed else "a simulation like its reference"
        velocity_hint = (
            f"Check that {VELOCITY} is the peculiar velocity along the last axis, in km/s. "
        )
        raise InputError(
            f"{grid.source} does not hold the kind of dark matter that the model needs: where the "
            f"density is {kind.edges[column]:.2g} to {kind.edges[column + 1]:.2g}, its "
            f"{STATISTICS[row]} is {ratio[row, column]:z.2f} times that in training.\n"
            f"{velocity_hint if row == 1 else ''}"
            f"Use dark matter from {origin}, or train on this kind, given as `dark_matter`. "
            "`any_dark_matter=True` paints it regardless."
        )


def _compared(kind: DarkMatterCheck, grid: Grid) -> tuple[FloatArray, FloatArray]:
    """For each statistic and bin, the grid's mean over the kind's, and its excess over the limits.

    The excess is positive only where the ratio lies outside what is allowed.
    """
    thick = min(grid.box.shape) >= THIN
    places = _sample(grid, len(kind.mean) > 1 and thick, SAMPLE)
    # A place that is seen twice, as in a repeated box, adds no evidence, unless all are alike.
    if np.ptp(places[0]) > 0:
        _, distinct = np.unique(places[0] + places[1], return_index=True)
        places = places[:, distinct]
    count, found, _ = _binned(places, kind.edges)
    rows = slice(len(found))
    mean, spread = kind.mean[rows], kind.spread[rows]
    independent = np.maximum(count, 1) / (1 + OVERLAP * (1 - places.shape[1] / SAMPLE))
    usable = (abs(mean) > spread + 1e-6) & (independent >= FEWEST_PLACES)
    expected = np.where(usable, mean, 1)
    ratio = found / expected
    negligible = NEGLIGIBLE[rows] / abs(expected)
    lowest = np.minimum(1 / FACTORS[rows], 1 - negligible)
    highest = np.maximum(FACTORS[rows], 1 + negligible)
    # A small reference fixes its own means only roughly, so its places count in the error too.
    in_training = kind.cells * np.diff(RANKS) / (2 * OVERLAP)
    error = SIGMAS[rows] * spread * np.sqrt(1 / independent + 1 / in_training) / abs(expected)
    too_high = ratio - highest if thick else 0
    return ratio, usable * (np.maximum(lowest - ratio, too_high) - error)


def _solver_settings(grid: Grid) -> dict[str, Any]:
    settings = grid.attributes.get("settings")
    if not (isinstance(settings, Mapping) and all(name in settings for name in SOLVER_SETTINGS)):
        return {}
    return {name: settings[name] for name in SOLVER_SETTINGS}


def _sample(grid: Grid, moving: bool, count: int) -> FloatArray:
    """Rows of local density, clumpiness and, if `moving`, infall in km/s, at random places.

    No place spans a face of the box. Clumpiness is the logarithm of the mean density less the mean
    of the logarithm.
    """
    rng = np.random.default_rng(0)
    x, y, z = (rng.integers(cells - 2, size=count) for cells in grid.box.shape)
    cubes = sliding_window_view(grid[DM], (3, 3, 3))[x, y, z].reshape(count, -1)
    local = cubes.mean(axis=1, dtype=float)
    rows = [local, np.log(local + FLOOR) - np.log(cubes + FLOOR).mean(axis=1, dtype=float)]
    if moving:
        rows.append(grid[VELOCITY][x + 1, y + 1, z] - grid[VELOCITY][x + 1, y + 1, z + 2])
    return np.array(rows)


def _binned(places: FloatArray, edges: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
    """The count of places in each bin of local density, and each statistic's mean and spread."""
    index = np.searchsorted(edges, places[0])
    size = len(edges) + 1
    count = np.bincount(index, minlength=size)[1:-1]

    def means(rows: FloatArray) -> FloatArray:
        sums = np.array([np.bincount(index, row, size)[1:-1] for row in rows])
        return sums / np.maximum(count, 1)

    mean = means(places[1:])
    variance = means(places[1:] ** 2) - mean**2
    return count, mean, np.sqrt(np.maximum(variance, 0))
