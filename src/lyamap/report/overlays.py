"""What a user chooses of a grid's figure, and the catalogues and sightlines drawn over it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError, require_positive
from lyamap.core.fields import FieldKind
from lyamap.core.grid import Grid
from lyamap.report.cuts import Cut
from lyamap.report.panels import colours
from lyamap.structure.fields import smoothed_where_known
from lyamap.structure.objects import box_positions

if TYPE_CHECKING:
    from astropy.table import Table

SPHERE_COLOURS = ("black", "#00d060", "#8e24aa", "#ff9800")
POINT_COLOURS = ("#ffd92f", "white", "#66e0a0", "#e78ac3")
THICKNESS = 4.0  # Mpc/h, or cells if those are larger
MOST_LINES, MOST_OBJECTS = 2000, 50_000


@dataclass(frozen=True, eq=False)
class View:
    """How a grid's field is shown; `plot` describes the settings."""

    catalogues: "Sequence[Table]" = ()
    limits: tuple[float, float] | None = None
    smoothing_sigma: float = 0.0
    sightlines: bool = False
    thickness: float | None = None

    def __post_init__(self) -> None:
        if self.thickness is not None:
            require_positive("thickness", self.thickness)
        if self.limits and not -math.inf < self.limits[0] < self.limits[1] < math.inf:
            raise InputError(
                f"limits is {self.limits[0]:g} to {self.limits[1]:g}. Give the lower value first."
            )

    @property
    def caption(self) -> str:
        """What a title adds about the smoothing."""
        return f", smoothed by {self.smoothing_sigma:g} Mpc/h" if self.smoothing_sigma else ""

    def values(self, grid: Grid, field: str) -> FloatArray:
        """The field as it is to be shown."""
        return smoothed_where_known(grid[field], grid, self.smoothing_sigma)

    def style(self, kind: FieldKind, values: FloatArray) -> dict[str, Any]:
        """The colour map and its range, for the values that are shown."""
        style = colours(kind, values if values.size else np.zeros(1))
        if self.limits:
            logarithmic = kind.spans_decades and self.limits[0] > 0
            style["norm"] = (LogNorm if logarithmic else Normalize)(*self.limits)
        return style

    def overlay(self, panels: Sequence[Axes], grid: Grid, cut: Cut) -> list[Artist]:
        """Draw the catalogues and the sightlines on panels of a cut. Return a legend's entries."""
        reach = (self.thickness or THICKNESS * max(1.0, grid.box.cell_size[cut.normal])) / 2
        entries = [_tracks(panels, grid, cut, reach)] if self.sightlines else []
        spheres = [table for table in self.catalogues if "radius" in table.colnames]
        points = [table for table in self.catalogues if "radius" not in table.colnames]
        for number, table in enumerate(spheres):
            colour = SPHERE_COLOURS[number % len(SPHERE_COLOURS)]
            entries.append(_spheres(panels, grid, cut, table, colour))
        for number, table in enumerate(points):
            colour = POINT_COLOURS[number % len(POINT_COLOURS)]
            entries.append(_points(panels, grid, cut, table, colour, reach))
        return entries


def _placed(grid: Grid, cut: Cut, table: "Table") -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each object's coordinates, their scales, and its distance from the cut in Mpc/h."""
    position = box_positions(table, grid)
    has_place = np.isfinite(position).all(axis=1)
    coordinates, scales = np.full((2, len(position), 3), np.nan)
    if has_place.any():
        coordinates[has_place] = cut.coordinates(position[has_place])
        scales[has_place] = cut.scales(coordinates[has_place])
    return coordinates, scales, abs(coordinates[:, cut.normal] - cut.value) * scales[:, cut.normal]


def _name(table: "Table") -> str:
    return str(table.meta.get("kind", "objects")).replace("$", r"\$")


def _spheres(panels: Sequence[Axes], grid: Grid, cut: Cut, table: "Table", colour: str) -> Artist:
    """The circles in which the surface cuts a catalogue's spheres."""
    coordinates, scales, distance = _placed(grid, cut, table)
    squared = np.asarray(table["radius"], float) ** 2 - distance**2
    rows = np.ix_(np.flatnonzero(squared > 0)[:MOST_OBJECTS], np.array(cut.shown))
    widths, heights = (2 * np.sqrt(squared[rows[0]]) / scales[rows]).T
    for axes in panels if len(widths) else ():
        place: dict[str, Any] = {"offsets": coordinates[rows], "offset_transform": axes.transData}
        place["units"] = "xy"
        place |= {"facecolors": "none", "edgecolors": colour, "linewidths": 0.9}
        axes.add_collection(EllipseCollection(widths, heights, 0, **place), autolim=False)
    look: dict[str, Any] = {"markerfacecolor": "none", "markeredgecolor": colour, "markersize": 9}
    return Line2D([], [], marker="o", linestyle="", label=_name(table), **look)


def _points(
    panels: Sequence[Axes], grid: Grid, cut: Cut, table: "Table", colour: str, reach: float
) -> Artist:
    """The objects within `reach` Mpc/h of the surface."""
    coordinates, _, distance = _placed(grid, cut, table)
    across, up = coordinates[distance <= reach][:MOST_OBJECTS, cut.shown].T
    look: dict[str, Any] = {"marker": "o", "linestyle": "", "markerfacecolor": colour}
    look |= {"markersize": 4 if len(up) < 1000 else 1.5, "markeredgecolor": "black"}
    look["markeredgewidth"] = look["markersize"] / 8
    for axes in panels:
        axes.plot(across, up, scalex=False, scaley=False, **look)
    return Line2D([], [], label=f"{_name(table)} within {reach:.3g} Mpc/h", **look)


def _tracks(panels: Sequence[Axes], grid: Grid, cut: Cut, reach: float) -> Artist:
    """The part of each sightline that is within `reach` Mpc/h of the surface."""
    if np.shape(grid.attributes.get("sightline_ends", ()))[1:] != (2, 3):
        raise InputError(f"{grid.source} does not record its sightlines. Leave out `sightlines`.")
    ends = cut.coordinates(np.asarray(grid.attributes["sightline_ends"], float))
    start, step = ends[:, 0], ends[:, 1] - ends[:, 0]
    gap = reach / cut.middle_scales[cut.normal]
    rate = np.where(step[:, cut.normal] == 0, 1e-12, step[:, cut.normal])
    # The fractions of its length at which each sightline enters and leaves that slab.
    crossings = [(cut.value + side * gap - start[:, cut.normal]) / rate for side in (-1, 1)]
    limits = np.sort(crossings, 0).clip(0, 1)
    tracks = start[:, None] + limits.T[..., None] * step[:, None]
    tracks = tracks[limits[0] < limits[1]][..., cut.shown]
    label = f"sightlines within {reach:.3g} Mpc/h"
    if cut.normal == 2:  # they are seen end on
        look: dict[str, Any] = {"marker": "+", "linestyle": "", "color": "0.2", "markersize": 3}
        for axes in panels:
            axes.plot(*tracks[:MOST_OBJECTS].mean(axis=1).T, scalex=False, scaley=False, **look)
        return Line2D([], [], label=label, **look)
    for axes in panels:
        lines = LineCollection(list(tracks[:MOST_LINES]), colors="0.2", linewidths=0.3, alpha=0.6)
        axes.add_collection(lines, autolim=False)
    return Line2D([], [], color="0.2", linewidth=0.5, label=label)
