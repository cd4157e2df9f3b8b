"""Statistics of a catalogue: its radius function, its stacked profile, and its overlap with another."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.grid import Grid, main_field
from lyamap.structure.catalogues import fitting_volume, positions, touches_edge
from lyamap.structure.spheres import covered, neighbourhood

if TYPE_CHECKING:
    from astropy.table import Table

PROFILE_EDGES = np.linspace(0, 3, 16)


@dataclass(frozen=True, eq=False)
class RadiusFunction:
    """Objects with radii from `lower` to `upper` Mpc/h: their `count`, and dn/dr with its error in (h/Mpc)^4."""

    lower: FloatArray
    upper: FloatArray
    count: IntArray
    density: FloatArray
    error: FloatArray


@dataclass(frozen=True, eq=False)
class Profile:
    """The mean contrast against distance in units of the radius, with its error, over this many `objects`."""

    distance: FloatArray
    contrast: FloatArray
    error: FloatArray
    objects: IntArray


@dataclass(frozen=True, eq=False)
class Overlap:
    """The share of the true objects' volume that was found, and of the found objects' that is true.

    The totals are followed by the same for objects with radii from `lower` to `upper` Mpc/h.
    """

    total_completeness: float
    total_purity: float
    lower: FloatArray
    upper: FloatArray
    completeness: FloatArray
    purity: FloatArray


def radius_function(
    catalogue: "Table", box: Box | Grid, edges: ArrayLike | None = None
) -> RadiusFunction:
    """Count the spheres wholly in the constrained volume, each over the volume in which it would fit.

    That volume is the grid's or, given only a box, the one that the catalogue records. `edges` are in Mpc/h.
    """
    radius = np.asarray(catalogue["radius"], float)
    limits = _radius_edges(radius) if edges is None else np.asarray(edges, float)
    if isinstance(box, Box) and {"at_edge", "fitting_volume"} <= set(catalogue.colnames):
        whole = np.asarray(catalogue["at_edge"]) == 0
        volume = np.asarray(catalogue["fitting_volume"], float)[whole]
    else:
        whole = ~touches_edge(*_region(box), positions(catalogue), radius)
        volume = fitting_volume(*_region(box), radius[whole])
    radius = radius[whole]
    count, total, squares = (
        np.histogram(radius, limits, weights=volume**-power)[0] for power in (0, 1, 2)
    )
    return RadiusFunction(
        limits[:-1],
        limits[1:],
        count.astype(np.int64),
        total / np.diff(limits),
        np.sqrt(squares) / np.diff(limits),
    )


def stacked_profile(
    catalogue: "Table", grid: Grid, field: str | None = None, *, min_radius: float = 0.0
) -> Profile:
    """A field's contrast about the objects of at least `min_radius` Mpc/h, out to three radii. Each counts equally."""
    contrast, radius = (
        grid.contrast(field or main_field(grid.fields)),
        np.asarray(catalogue["radius"], float),
    )
    chosen = (radius >= min_radius) & (radius > 0)
    profiles = np.ma.masked_invalid(np.full((chosen.sum(), len(PROFILE_EDGES) - 1), np.nan))
    for row, (position, size) in enumerate(
        zip(positions(catalogue)[chosen], radius[chosen], strict=True)
    ):
        distance, values = neighbourhood(
            contrast, grid.box, position, PROFILE_EDGES[-1] * size, grid.known
        )
        shell = (distance / (size * PROFILE_EDGES[1]) + 1e-9).astype(int)
        cells, total = (
            np.bincount(shell, weights, len(PROFILE_EDGES))[: len(PROFILE_EDGES) - 1]
            for weights in (None, values)
        )
        profiles[row] = np.ma.divide(total, cells)
    objects = profiles.count(axis=0)
    mean = np.ma.divide(profiles.sum(axis=0), objects)
    error = np.ma.sqrt(np.ma.divide(((profiles - mean) ** 2).sum(axis=0), objects * (objects - 1)))
    return Profile(
        (PROFILE_EDGES[:-1] + PROFILE_EDGES[1:]) / 2,
        mean.filled(np.nan),
        error.filled(np.nan),
        objects,
    )


def compare_catalogues(
    found: "Table", true: "Table", box: Box | Grid, edges: ArrayLike | None = None
) -> Overlap:
    """Completeness and purity by overlapping volume, in a box or a grid's constrained cells.

    `edges` of radius are in Mpc/h.
    """
    mesh, known = _region(box)
    both = [
        (positions(catalogue), np.asarray(catalogue["radius"], float))
        for catalogue in (true, found)
    ]
    limits = (
        _radius_edges(np.append(both[0][1], both[1][1]))
        if edges is None
        else np.asarray(edges, float)
    )
    true_cells, found_cells = (
        covered(mesh, *spheres) & (True if known is None else known) for spheres in both
    )

    def by_radius(position: FloatArray, radius: FloatArray, other: NDArray[np.bool_]) -> FloatArray:
        inside = [
            neighbourhood(other, mesh, *sphere, known)[1]
            for sphere in zip(position, radius, strict=True)
        ]
        cells = np.array([(one.sum(), len(one)) for one in inside], float).reshape(-1, 2)
        shared, volume = (np.histogram(radius, limits, weights=counts)[0] for counts in cells.T)
        return np.ma.divide(shared, volume).astype(float).filled(np.nan)

    shared = np.count_nonzero(true_cells & found_cells)
    completeness, purity = (
        shared / cells.sum() if cells.any() else np.nan for cells in (true_cells, found_cells)
    )
    return Overlap(
        completeness,
        purity,
        limits[:-1],
        limits[1:],
        by_radius(*both[0], found_cells),
        by_radius(*both[1], true_cells),
    )


def _region(box: Box | Grid) -> tuple[Box, NDArray[np.bool_] | None]:
    return (box, None) if isinstance(box, Box) else (box.box, box.known)


def _radius_edges(radius: FloatArray) -> FloatArray:
    """Bins 1 Mpc/h wide, or wider by whole numbers so that there are at most about 15."""
    width = max(1.0, np.ceil(radius.max(initial=0) / 15))
    return (
        np.arange(
            np.floor(radius.min(initial=radius.max(initial=0)) / width),
            radius.max(initial=0) // width + 2,
        )
        * width
    )
