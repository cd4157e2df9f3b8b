"""Galaxies, or any other objects, placed in a map."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid, main_field
from lyamap.structure.edges import positions

if TYPE_CHECKING:
    from astropy.table import Table

SKY = ("ra", "dec", "redshift")
HIGHEST_REDSHIFT = 10.0
ENDINGS = ("", "_sigma", "_smoothed", "_smoothed_sigma")  # of a field's name and its companions'


def box_positions(catalogue: "Table", grid: Grid) -> FloatArray:
    """Objects' positions in a grid's box as (objects, 3) in Mpc/h, or NaN where they have none.

    Sky positions come first, since x, y and z may belong to another box.
    """
    if grid.frame and set(SKY) <= set(catalogue.colnames):
        ra, dec, redshift = (np.ma.filled(catalogue[name].astype(float), np.nan) for name in SKY)
        placed = np.isfinite(ra + dec) & (redshift > 0) & (redshift < HIGHEST_REDSHIFT)
        position = np.full((len(catalogue), 3), np.nan)
        sky = (np.asarray(values[placed]) for values in (ra, dec, redshift))
        position[placed] = grid.frame.to_box(*sky)
        return position
    if not set("xyz") <= set(catalogue.colnames):
        sky_remedy = "or ra, dec and redshift" if grid.frame else "since it has no sky frame"
        raise InputError(
            f"The catalogue's columns are {', '.join(catalogue.colnames)}.\n"
            f"For {grid.source}, give x, y and z in Mpc/h, {sky_remedy}."
        )
    return positions(catalogue)


def in_map(grid: Grid, position: FloatArray) -> NDArray[np.bool_]:
    """Whether each position is in the box, and in a constrained cell."""
    inside = np.all((position >= 0) & (position <= grid.box.size), axis=1)
    if grid.known is not None:
        cells = (position[inside] / grid.box.cell_size).astype(int)
        inside[inside] = grid.known[tuple(np.minimum(cells, np.subtract(grid.box.shape, 1)).T)]
    return inside


def values_at(grid: Grid, catalogue: "Table", field: str | None = None) -> "Table":
    """A map's value and error at each of a catalogue's objects, by trilinear interpolation.

    Parameters
    ----------
    grid
        A map, or any other grid.
    catalogue
        A table with `x`, `y` and `z` in Mpc/h or, for a map on the sky, with `ra` and `dec` in
        degrees and `redshift`. `read_objects` reads one from a file.
    field
        The name of the field. By default it is the flux, or else the grid's main field.

    Returns
    -------
    astropy.table.Table
        A copy of the catalogue with `x`, `y`, `z`, `in_map` and the field's value. A map with
        errors adds `delta_flux_sigma`, `delta_flux_smoothed` and `delta_flux_smoothed_sigma`. The
        values are NaN for objects outside the constrained volume.

    Examples
    --------
    >>> import lyamap
    >>> from astropy.table import Table
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> galaxies = Table({"x": [5, 40], "y": [5, 5], "z": [5, 5]})
    >>> found = values_at(grid, galaxies)
    >>> found.colnames, found["in_map"].tolist()
    (['x', 'y', 'z', 'in_map', 'dm_density'], [1, 0])
    """
    from scipy.ndimage import map_coordinates

    field = field or main_field(grid.fields)
    position = box_positions(catalogue, grid)
    inside = in_map(grid, position)
    table = catalogue.copy()
    table["x"], table["y"], table["z"] = position.T
    table["in_map"] = inside.astype(np.int16)
    cells = grid.box.in_cells(position[inside]).T
    mode = "grid-wrap" if grid.box.periodic else "nearest"
    for name in [field + ending for ending in ENDINGS if not ending or field + ending in grid]:
        values = np.full(len(table), np.nan)
        values[inside] = map_coordinates(grid[name], cells, order=1, mode=mode)
        table[name] = values
    if grid.blinding:
        table["blinding"] = np.full(len(table), grid.blinding)
    return table
