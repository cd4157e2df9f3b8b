"""A long survey's map, as strips along the line of sight with its sightlines and spheres."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from lyamap.core.arrays import FloatArray
from lyamap.core.grid import Grid
from lyamap.report.panels import Slice, colours, figure_of

if TYPE_CHECKING:
    from astropy.table import Table

STRIPS = 4
MOST_LINES = 2000
MOST_CIRCLES = 2000


def strips(
    grid: Grid, field: str, axis: str, position: float | None, catalogue: "Table | None"
) -> Figure:
    """Evenly spaced slices, or the one at `position` Mpc/h. Unconstrained cells are grey."""
    first = Slice(grid.box, axis, position)
    side = grid.box.size[first.normal]
    width, height = grid.box.size[first.horizontal], grid.box.size[first.vertical]
    planes = [first]
    if position is None:
        planes = [Slice(grid.box, axis, (n + 1) * side / (STRIPS + 1)) for n in range(STRIPS)]
    columns = 1 if width > 2 * height else min(2, len(planes))
    inches = (13 / columns, 1.1 + min(11 / columns * height / width, 7))
    figure, panels = figure_of(len(planes), columns, inches)
    ends = grid.attributes.get("sightline_ends", ())
    style = colours(grid.kind(field), np.array([plane.of(grid[field]) for plane in planes]))
    for axes, plane in zip(panels, planes, strict=True):
        values = plane.of(grid[field])
        hidden = plane.of(grid["constrained"]) < 0.5 if "constrained" in grid else False
        image = plane.draw(axes, np.ma.masked_array(values, hidden), "", style)
        axes.set_facecolor("0.8")
        backing = {"color": "white", "pad": 1}
        axes.text(0.004, 0.96, str(plane), transform=axes.transAxes, va="top", bbox=backing)
        if np.shape(ends)[1:] == (2, 3):
            _show_tracks(axes, np.asarray(ends), plane, 2.5 * grid.box.cell_size[plane.normal])
        show_spheres(axes, catalogue, plane)
        if grid.frame and plane.horizontal == 2:
            _add_redshifts(axes, grid, plane)
    figure.colorbar(image, ax=panels, shrink=0.6, aspect=30)
    kind = "" if catalogue is None else f" Circles: {catalogue.meta.get('kind', 'the catalogue')}."
    figure.suptitle(f"{field}. Lines: sightlines near the slice.{kind}", parse_math=False)
    return figure


def show_spheres(axes: Axes, catalogue: "Table | None", plane: Slice) -> None:
    """Draw the circles in which a plane cuts a catalogue's spheres."""
    if catalogue is None:
        return
    centres = np.column_stack([catalogue[axis] for axis in "xyz"])
    offset = centres[:, plane.normal] - plane.position
    squared = np.asarray(catalogue["radius"]) ** 2 - offset**2
    for n in np.flatnonzero(squared > 0)[:MOST_CIRCLES]:
        centre = centres[n, plane.horizontal], centres[n, plane.vertical]
        circle = Circle(centre, squared[n] ** 0.5, fill=False, color="darkgreen", linewidth=1)
        axes.add_patch(circle)


def _show_tracks(axes: Axes, ends: FloatArray, plane: Slice, reach: float) -> None:
    """The part of each sightline that is within `reach` Mpc/h of the plane."""
    start = ends[:, 0]
    step = ends[:, 1] - start
    rate = np.where(step[:, plane.normal] == 0, 1e-9, step[:, plane.normal])
    # The fractions of its length at which each sightline enters and leaves that slab.
    crossings = [(plane.position + gap - start[:, plane.normal]) / rate for gap in (-reach, reach)]
    limits = np.sort(crossings, 0).clip(0, 1)
    tracks = start[:, None] + limits.T[..., None] * step[:, None]
    tracks = tracks[limits[0] < limits[1]][:MOST_LINES]
    segments = list(tracks[..., [plane.horizontal, plane.vertical]])
    axes.add_collection(LineCollection(segments, colors="black", linewidths=0.4), autolim=False)


def _add_redshifts(axes: Axes, grid: Grid, plane: Slice) -> None:
    """Add an axis on top that gives the redshift along the middle of the strip."""
    assert grid.frame
    path = np.tile(np.divide(grid.box.size, 2), (200, 1))
    depth = np.linspace(-0.1, 1.1, 200) * grid.box.size[2]
    path[:, plane.normal] = plane.position
    path[:, 2] = depth
    redshift = grid.frame.redshift(*path.T)
    if np.all(np.diff(redshift) > 0):
        scales = (lambda z: np.interp(z, depth, redshift), lambda z: np.interp(z, redshift, depth))
        axes.secondary_xaxis("top", functions=scales).set_xlabel("redshift")
