"""A catalogue's radius function, its stacked profile, and its overlap with another."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.grid import Grid, main_field
from lyamap.stats.binned import Binned
from lyamap.structure.edges import fitting_volume, positions, touches_edge
from lyamap.structure.spheres import covered, neighbourhood

if TYPE_CHECKING:
    from astropy.table import Table

PROFILE_EDGES = np.linspace(0, 3, 16)


@dataclass(frozen=True, eq=False, repr=False)
class RadiusFunction(Binned):
    """The `count` of objects with radii from `lower` to `upper` Mpc/h, and dn/dr in (h/Mpc)^4."""

    lower: FloatArray
    upper: FloatArray
    count: IntArray
    density: FloatArray
    error: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Binned):
    """The mean `contrast` about this many `objects`, against `distance` in units of the radius."""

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
    lower: FloatArray = field(repr=False)
    upper: FloatArray = field(repr=False)
    completeness: FloatArray = field(repr=False)
    purity: FloatArray = field(repr=False)


def radius_function(
    catalogue: "Table", box: Box | Grid, edges: ArrayLike | None = None
) -> RadiusFunction:
    """The number density of a catalogue's objects against their radius.

    Only the spheres that lie wholly in the constrained volume count. Each is divided by the volume
    in which a sphere of its size would fit.

    Parameters
    ----------
    catalogue
        A table with `x`, `y`, `z` and `radius` in Mpc/h, such as that of `find_voids`.
    box
        The grid that was searched, or only its box. Given only a box, the constrained volume is the
        one that the catalogue records.
    edges
        The edges of the bins of radius, in Mpc/h. By default the bins are 1 Mpc/h wide, or wider so
        that there are at most about 15.

    Returns
    -------
    RadiusFunction
        Each bin's `lower` and `upper` edge in Mpc/h, its `count` of objects, and their `density`
        dn/dr with its Poisson `error`, in (h/Mpc)^4.

    Examples
    --------
    >>> import lyamap
    >>> from astropy.table import Table
    >>> voids = Table({"x": [5, 15], "y": [5, 15], "z": [5, 15], "radius": [2.5, 4.5]})
    >>> lyamap.radius_function(voids, lyamap.Box(20, (20, 20, 20))).count
    array([1, 0, 1])
    """
    radius = np.asarray(catalogue["radius"], float)
    limits = _radius_edges(radius) if edges is None else np.asarray(edges, float)
    if isinstance(box, Box) and {"at_edge", "fitting_volume"} <= set(catalogue.colnames):
        whole = np.asarray(catalogue["at_edge"]) == 0
        volume = np.asarray(catalogue["fitting_volume"], float)[whole]
    else:
        mesh, known = _region(box)
        whole = ~touches_edge(mesh, known, positions(catalogue), radius)
        volume = fitting_volume(mesh, known, radius[whole])
    count, total, squares = (
        np.histogram(radius[whole], limits, weights=volume**-power)[0] for power in (0, 1, 2)
    )
    density = total / np.diff(limits)
    error = np.sqrt(squares) / np.diff(limits)
    return RadiusFunction(limits[:-1], limits[1:], count.astype(np.int64), density, error)


def stacked_profile(
    catalogue: "Table", grid: Grid, field: str | None = None, *, min_radius: float = 0.0
) -> Profile:
    """The mean profile of a field about a catalogue's objects, out to three radii.

    Each object counts equally.

    Parameters
    ----------
    catalogue
        A table with `x`, `y`, `z` and `radius` in Mpc/h, such as that of `find_voids`.
    grid
        The grid that holds the field. Only its constrained cells count.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    min_radius
        The radius of the smallest objects to stack in Mpc/h, by default 0.

    Returns
    -------
    Profile
        For each of 15 shells: its `distance` in units of the radius, the field's mean `contrast`
        with its standard `error`, and the number of `objects` that have cells in it.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> voids = lyamap.find_voids(grid, volume_fraction=0.2)
    >>> profile = lyamap.stacked_profile(voids, grid)
    >>> print(profile.contrast[0] < 0)
    True
    """
    contrast = grid.contrast(field or main_field(grid.fields))
    position = positions(catalogue)
    radius = np.asarray(catalogue["radius"], float)
    chosen = (radius >= min_radius) & (radius > 0)
    bins = len(PROFILE_EDGES) - 1
    profiles = np.ma.masked_invalid(np.full((chosen.sum(), bins), np.nan))
    for row, (centre, size) in enumerate(zip(position[chosen], radius[chosen], strict=True)):
        reach = PROFILE_EDGES[-1] * size
        distance, values = neighbourhood(contrast, grid.box, centre, reach, grid.known)
        shell = (distance / (size * PROFILE_EDGES[1]) + 1e-9).astype(int)
        cells = np.bincount(shell, minlength=bins)[:bins]
        total = np.bincount(shell, values, minlength=bins)[:bins]
        profiles[row] = np.ma.divide(total, cells)
    objects = profiles.count(axis=0)
    mean = np.ma.divide(profiles.sum(axis=0), objects)
    squares = ((profiles - mean) ** 2).sum(axis=0)
    error = np.ma.sqrt(np.ma.divide(squares, objects * (objects - 1)))
    middles = (PROFILE_EDGES[:-1] + PROFILE_EDGES[1:]) / 2
    return Profile(middles, mean.filled(np.nan), error.filled(np.nan), objects)


def compare_catalogues(
    found: "Table", true: "Table", box: Box | Grid, edges: ArrayLike | None = None
) -> Overlap:
    """The completeness and purity of one catalogue against another, by overlapping volume.

    Parameters
    ----------
    found
        The catalogue to judge, with `x`, `y`, `z` and `radius` in Mpc/h.
    true
        The catalogue to judge it against, with the same columns.
    box
        The box on whose cells the volumes are counted, or a grid, whose constrained cells count.
    edges
        The edges of the bins of radius, in Mpc/h. By default the bins are 1 Mpc/h wide, or wider so
        that there are at most about 15.

    Returns
    -------
    Overlap
        `total_completeness` is the share of the true objects' volume that was found, and
        `total_purity` is the share of the found objects' volume that is true. `completeness` and
        `purity` are the same for the objects with radii from `lower` to `upper` Mpc/h.

    Examples
    --------
    >>> import lyamap
    >>> from astropy.table import Table
    >>> true = Table({"x": [5, 15], "y": [5, 15], "z": [5, 15], "radius": [3.0, 3.0]})
    >>> overlap = lyamap.compare_catalogues(true[:1], true, lyamap.Box(20, (20, 20, 20)))
    >>> print(overlap.total_completeness, overlap.total_purity)
    0.5 1.0
    """
    mesh, known = _region(box)
    true_radius = np.asarray(true["radius"], float)
    found_radius = np.asarray(found["radius"], float)
    all_radii = np.append(true_radius, found_radius)
    limits = _radius_edges(all_radii) if edges is None else np.asarray(edges, float)
    true_cells = covered(mesh, positions(true), true_radius)
    found_cells = covered(mesh, positions(found), found_radius)
    if known is not None:
        true_cells &= known
        found_cells &= known

    def by_radius(position: FloatArray, radius: FloatArray, other: NDArray[np.bool_]) -> FloatArray:
        """The share of these spheres' cells that are among the `other` cells, in each bin."""
        counts = np.empty((len(radius), 2))
        for row, (centre, reach) in enumerate(zip(position, radius, strict=True)):
            _, inside = neighbourhood(other, mesh, centre, reach, known)
            counts[row] = inside.sum(), len(inside)
        shared, volume = (np.histogram(radius, limits, weights=cells)[0] for cells in counts.T)
        return np.ma.divide(shared, volume).astype(float).filled(np.nan)

    shared = np.count_nonzero(true_cells & found_cells)
    return Overlap(
        total_completeness=shared / true_cells.sum() if true_cells.any() else np.nan,
        total_purity=shared / found_cells.sum() if found_cells.any() else np.nan,
        lower=limits[:-1],
        upper=limits[1:],
        completeness=by_radius(positions(true), true_radius, found_cells),
        purity=by_radius(positions(found), found_radius, true_cells),
    )


def _region(box: Box | Grid) -> tuple[Box, NDArray[np.bool_] | None]:
    return (box, None) if isinstance(box, Box) else (box.box, box.known)


def _radius_edges(radius: FloatArray) -> FloatArray:
    """Bins 1 Mpc/h wide, or wider by whole numbers so that there are at most about 15."""
    largest = radius.max(initial=0)
    smallest = radius.min(initial=largest)
    width = max(1.0, np.ceil(largest / 15))
    return np.arange(np.floor(smallest / width), largest // width + 2) * width
