"""The kind of dark matter that a model needs, and the check that a grid holds that kind.

Both statistics come from 3 x 3 x 3 cells, and are compared between places of the same mean density. So they do not
depend on bulk flows, on the size or the faces of the box, or on whether it was cut from a void or a cluster.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.mock.canvas import VELOCITY
from lyamap.mock.recipes import DM

SOLVER_SETTINGS = ("solver", "steps", "particles")
STATISTICS = ("clumpiness", "line-of-sight infall")
RANKS = (0.005, 0.15, 0.5, 0.8, 0.93, 0.98, 0.998)  # of the local density, at the edges of its bins
TRAINING_SAMPLE, SAMPLE = 2**17, 2**14  # places
FLOOR = 0.1  # of the mean density, added before a logarithm so that empty cells do not rule
FACTORS = np.array([[1.2], [1.4]])  # by which each statistic may be off, before its sampling error
SIGMAS = np.array(
    [[3.5], [6.0]]
)  # standard errors; more for infall, which varies with a structure's direction
NEGLIGIBLE = np.array([[0.01], [0.0]])  # a difference too small to matter, however smooth the field
OVERLAP = 16  # the places that are about as good as one, when all of a box's places are sampled
FEWEST_PLACES = 12  # independent ones, in a bin that counts
THIN = (
    20  # cells: a thinner box collapses in its own way, so it is refused only for being too smooth
)


@dataclass(frozen=True, eq=False)
class DarkMatterCheck:
    """The `mean` and `spread` of each statistic (rows) between `edges` of local density (columns).

    `cells` counts those of training. `solver`, `steps` and `particles` are those of `evolve`, if it made the field.
    """

    edges: FloatArray
    mean: FloatArray
    spread: FloatArray
    cells: int
    solver: str | None = None
    steps: int | None = None
    particles: int | None = None

    def __post_init__(self) -> None:
        if not (
            self.mean.shape == self.spread.shape and self.mean.shape[1:] == (len(self.edges) - 1,)
        ):
            raise InputError(
                f"The dark matter's statistics have the shape {self.mean.shape}. Train the model again."
            )

    @classmethod
    def of(cls, grids: Sequence[Grid], moving: bool) -> "DarkMatterCheck":
        """The kind that these grids hold, with the statistic of their velocities if `moving`."""
        made_by = [_solver_settings(grid) for grid in grids]
        places = np.hstack([_sample(grid, moving, TRAINING_SAMPLE // len(grids)) for grid in grids])
        edges = np.quantile(places[0], RANKS)
        _, mean, spread = _binned(places, edges)
        return cls(
            edges,
            mean,
            spread,
            sum(grid.box.cells for grid in grids),
            **(made_by[0] if made_by.count(made_by[0]) == len(grids) else {}),
        )

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments with which `evolve` makes this kind. There are none if it came from another program."""
        return {
            name: value for name in SOLVER_SETTINGS if (value := getattr(self, name)) is not None
        }


def require_dark_matter(kind: DarkMatterCheck | None, grid: Grid) -> None:
    """Refuse a grid, or any piece of one, whose small-scale statistics are far from those that the model learned on.

    A grid that is too small or narrow to tell passes.
    """
    shortest, middle, _ = sorted(grid.box.shape)
    if kind is None or shortest < 3 or middle < THIN:
        return
    ratio, excess = _compared(kind, grid)
    if excess.max() > 0:
        row = int(excess[0].max() <= 0)
        listed = ", ".join(f"`{name}={value}`" for name, value in kind.settings.items())
        origin = f"evolve with {listed}" if listed else "a simulation like its reference"
        column = excess[row].argmax()
        raise InputError(
            f"{grid.source} does not hold the kind of dark matter that the model needs: where the density is "
            f"{kind.edges[column]:.2g} to {kind.edges[column + 1]:.2g}, its {STATISTICS[row]} is "
            f"{ratio[row, column]:z.2f} times that in training.\n"
            + f"Check that {VELOCITY} is the peculiar velocity along the last axis, in km/s. "
            * row
            + f"Use dark matter from {origin}, or train on this kind, given as `dark_matter`. "
            "`any_dark_matter=True` paints it regardless."
        )


def _compared(kind: DarkMatterCheck, grid: Grid) -> tuple[FloatArray, FloatArray]:
    """For each statistic and bin: the grid's mean over the kind's, and how far that lies outside what is allowed."""
    thick = min(grid.box.shape) >= THIN
    places = _sample(grid, len(kind.mean) > 1 and thick, SAMPLE)
    if (
        np.ptp(places[0]) > 0
    ):  # a place seen twice, as in a repeated box, is no more evidence, unless all are alike
        places = places[:, np.unique(places[0] + places[1], return_index=True)[1]]
    count, found, _ = _binned(places, kind.edges)
    rows, independent = (
        slice(len(found)),
        np.maximum(count, 1) / (1 + OVERLAP * (1 - places.shape[1] / SAMPLE)),
    )
    usable = (abs(kind.mean[rows]) > kind.spread[rows] + 1e-6) & (independent >= FEWEST_PLACES)
    expected = np.where(usable, kind.mean[rows], 1)
    ratio, noise = found / expected, NEGLIGIBLE[rows] / abs(expected)
    lowest, highest = np.minimum(1 / FACTORS[rows], 1 - noise), np.maximum(FACTORS[rows], 1 + noise)
    learned = (
        kind.cells * np.diff(RANKS) / (2 * OVERLAP)
    )  # a small reference fixes its own means only roughly
    error = (
        SIGMAS[rows] * kind.spread[rows] * np.sqrt(1 / independent + 1 / learned) / abs(expected)
    )
    return ratio, usable * (np.maximum(lowest - ratio, thick * (ratio - highest)) - error)


def _solver_settings(grid: Grid) -> dict[str, Any]:
    settings = grid.attributes.get("settings")
    if not (isinstance(settings, Mapping) and all(name in settings for name in SOLVER_SETTINGS)):
        return {}
    return {name: settings[name] for name in SOLVER_SETTINGS}


def _sample(grid: Grid, moving: bool, count: int) -> FloatArray:
    """Rows of local density, clumpiness and, if `moving`, infall in km/s, at places that never span a face.

    Clumpiness is the logarithm of the mean density less the mean of the logarithm.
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
    """The count of places in each bin of local density, and each statistic's mean and standard deviation there."""
    index, size = np.searchsorted(edges, places[0]), len(edges) + 1
    count = np.bincount(index, minlength=size)[1:-1]
    mean, square = (
        np.array([np.bincount(index, row**power, size)[1:-1] for row in places[1:]])
        / np.maximum(count, 1)
        for power in (1, 2)
    )
    return count, mean, np.sqrt(np.maximum(square - mean**2, 0))
