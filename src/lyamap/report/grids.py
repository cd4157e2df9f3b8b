"""A grid's figure: a panel for each field of a box, or strips of a map."""

from matplotlib.figure import Figure

from lyamap.core.errors import InputError
from lyamap.core.grid import Grid, main_field
from lyamap.report.cuts import BoxCut, SkyCut
from lyamap.report.overlays import View
from lyamap.report.panels import Slice, add_legend, figure_of
from lyamap.report.strips import strips

MAPS = ("delta_flux", "matter_density")
MOST_PANELS = 60
LONG = 3  # a slice this many times as wide as it is high is wrapped


def grid_figure(
    grid: Grid,
    field: str | None,
    axis: str | None,
    position: float | None,
    at: float | None,
    redshift: tuple[float, float] | None,
    view: View,
) -> Figure:
    """The figure for `plot`'s arguments."""
    if axis is None:
        width, height, _ = grid.box.size
        axis = "y" if width > 1.05 * height else "x"  # the wider of the two side views
    plane = Slice(grid.box, axis, position)
    if at is not None and position is not None:
        raise InputError("Both `position` and `at` place the slice. Give one or the other.")
    if grid.frame:
        cut = SkyCut.of(grid, plane, position, at, redshift)
        return strips(grid, field or main_field(grid.fields), cut, view)
    if at is not None or redshift:
        raise InputError(f"{grid.source} is not on the sky. Leave out `at` and `redshift`.")
    stretch = grid.box.size[plane.horizontal] / grid.box.size[plane.vertical]
    mapped = field or next((name for name in MAPS if name in grid), None)
    if stretch > LONG and mapped:
        return strips(grid, mapped, BoxCut.of(plane), view)
    # One range of colours cannot suit several fields.
    names = [field or main_field(grid.fields)] if field or view.limits else list(grid.fields)
    return _panels(grid, names, plane, stretch, view)


def _panels(grid: Grid, names: list[str], plane: Slice, stretch: float, view: View) -> Figure:
    if len(names) > MOST_PANELS:
        raise InputError(
            f"{grid.source} has {len(names)} fields, too many for one figure. Choose a `field`."
        )
    if stretch > LONG:
        figure, panels = figure_of(len(names), 1, (13, 1.4 + 10 / stretch))
    else:
        figure, panels = figure_of(len(names), size=(6, 5.2) if len(names) == 1 else (4.4, 3.6))
    for axes, name in zip(panels, names, strict=True):
        values = view.values(grid, name)
        plane.show(axes, values, name, view.style(grid.kind(name), plane.of(values)))
    figure.suptitle(f"Redshift {grid.redshift:g}, {plane}{view.caption}")
    add_legend(figure, view.overlay(panels, grid, BoxCut.of(plane)))
    return figure
