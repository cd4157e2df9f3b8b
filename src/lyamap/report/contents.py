"""Figures of what a grid, a survey or a model holds."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.fields import NUMBER
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.report.panels import WAVENUMBER, Slice, colours, figure_of, mark_blinding
from lyamap.report.strips import show_spheres, strips

if TYPE_CHECKING:
    from astropy.table import Table

    from lyamap.mock.model import Model

MOST_POINTS = 50_000
MOST_PANELS = 60
MOST_VOID_CELLS = 30_000_000  # in a larger map, finding voids would hold up the figure


def plot(
    item: "Grid | Sightlines | Model | str | Path",
    field: str | None = None,
    *,
    axis: str = "x",
    position: float | None = None,
    catalogue: "Table | None" = None,
) -> Figure:
    """Draw a grid's slices, a survey's sightlines, a light cone, or a model's filters.

    A long map, or one on the sky, is shown as several strips of one field, by default with its
    voids.

    Parameters
    ----------
    item
        The grid, sightlines or model, or a light cone's folder.
    field
        The one field of a grid to show. By default all of them are shown.
    axis
        The axis that slices are normal to: "x" (the default), "y" or "z".
    position
        Where to slice along that axis, in Mpc/h. By default halfway.
    catalogue
        Voids or protoclusters, whose spheres are drawn on a grid's slices.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which its `savefig` writes to a file.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> figure = lyamap.plot(grid, "dm_density", axis="z", position=10)
    >>> figure.axes[0].get_title()
    'dm_density'
    >>> figure.savefig("slice.png")
    """
    if isinstance(item, Grid):
        return mark_blinding(_slices(item, field, axis, position, catalogue), item.blinding)
    if isinstance(item, str | Path):
        from lyamap.report.cones import cone_figure

        if field or catalogue is not None:
            raise InputError(f"{item} is not a grid. Leave out `field` and `catalogue`.")
        return cone_figure(Path(item))
    if not isinstance(item, Sightlines) and not hasattr(item, "steps"):
        raise InputError(
            "Only grids, sightlines, light cones and models of boxes have figures. "
            "For a catalogue, plot the map, and add `catalogue`."
        )
    if field or catalogue is not None:
        raise InputError(f"{item.source} is not a grid. Leave out `field` and `catalogue`.")
    if isinstance(item, Sightlines):
        plane = Slice(Box(item.box_size, (1001,) * 3), axis, position)
        return mark_blinding(_survey(item, plane), item.blinding)
    return _model(item)


def _slices(
    grid: Grid, field: str | None, axis: str, position: float | None, catalogue: "Table | None"
) -> Figure:
    plane = Slice(grid.box, axis, position)
    names = [field] if field else list(grid.fields)
    stretch = grid.box.size[plane.horizontal] / grid.box.size[plane.vertical]
    if "delta_flux" in grid and (grid.frame or stretch > 3):
        from lyamap.structure.catalogues import find_voids

        small = grid.box.cells <= MOST_VOID_CELLS
        if catalogue is None and small and np.ptp(grid["delta_flux"]) > 0:
            catalogue = find_voids(grid)
        return strips(grid, field or "delta_flux", axis, position, catalogue)
    if len(names) > MOST_PANELS:
        raise InputError(
            f"{grid.source} has {len(names)} fields, too many for one figure. Choose a `field`."
        )
    if stretch > 3:
        figure, panels = figure_of(len(names), 1, (13, 1.4 + 10 / stretch))
    else:
        figure, panels = figure_of(len(names))
    for axes, name in zip(panels, names, strict=True):
        plane.show(axes, grid[name], name, colours(grid.kind(name), plane.of(grid[name])))
        show_spheres(axes, catalogue, plane)
    figure.suptitle(f"Redshift {grid.redshift:g}, {plane}")
    return figure


def show_pixels(
    axes: Axes, sightlines: Sightlines, plane: Slice, title: str, style: dict[str, Any]
) -> None:
    """Draw the pixels within half a sightline spacing of a plane, coloured by delta."""
    reach = sightlines.spacing / 2
    near = np.flatnonzero(abs(sightlines.position[:, plane.normal] - plane.position) <= reach)
    near = near[:: len(near) // MOST_POINTS + 1]
    x, y = (sightlines.position[near, axis] for axis in (plane.horizontal, plane.vertical))
    points = axes.scatter(x, y, c=sightlines.delta[near], s=9, marker="s", linewidths=0, **style)
    axes.set_facecolor("0.75")
    plane.label(axes, title)
    axes.figure.colorbar(points, ax=axes, shrink=0.85)


def _survey(sightlines: Sightlines, plane: Slice) -> Figure:
    figure, (sky, side, best, typical) = figure_of(4, 2, (5.6, 4))
    lines, first, line_of = np.unique(sightlines.sightline, return_index=True, return_inverse=True)
    noise = np.bincount(line_of, sightlines.sigma) / np.bincount(line_of)
    x, y, _ = sightlines.position[first].T
    points = sky.scatter(x, y, c=noise, s=min(20, 8000 / len(lines)))
    sky.set_title(f"{len(lines)} sightlines")
    sky.set(xlabel="x [Mpc/h]", ylabel="y [Mpc/h]", aspect="equal")
    figure.colorbar(points, ax=sky, label="mean sigma")
    show_pixels(side, sightlines, plane, f"delta near {plane}", colours(NUMBER, sightlines.delta))
    for axes, rank, title in ((best, 0, "Least noisy"), (typical, len(lines) // 2, "Median")):
        own = np.flatnonzero(line_of == np.argsort(noise)[rank])
        own = own[np.argsort(sightlines.position[own, 2])]
        depth = sightlines.position[own, 2]
        sigma = sightlines.sigma[own]
        axes.fill_between(depth, -sigma, sigma, color="0.85", label="sigma")
        axes.plot(depth, sightlines.delta[own], ".-", linewidth=0.6, markersize=3, label="delta")
        axes.set(title=f"{title} sightline", xlabel="z [Mpc/h]")
        axes.legend()
    return figure


def _model(model: "Model") -> Figure:
    from lyamap.mock.bias import BiasStep, Convolved
    from lyamap.mock.fgpa import FgpaStep, transmission

    formula = model.steps[0]
    if isinstance(formula, FgpaStep):
        figure, (axes,) = figure_of(1, size=(6, 4.5))
        density = np.geomspace(0.05, 100, 200)
        axes.semilogx(density, transmission(density[:, None], formula.optical_depth))
        axes.set_title("Flux in each web class")
        axes.set(xlabel="dark matter density", ylabel=formula.target)
        return figure

    steps = [step for step in model.steps if isinstance(step, BiasStep)]
    figure, (first, transfer, convergence) = figure_of(3)
    for number, step in enumerate(steps):
        colour = f"C{number}"
        show_gain = partial(_show_gain, model.cell_size, colour, step.target)
        if isinstance(step.properties, Convolved):
            show_gain(first, step.properties.kernel.gain, "Kernel")
        elif step.correlation:
            show_gain(first, step.correlation.gain, "Filter of the random draws")
        show_gain(transfer, step.final_transfer.transfer.gain, "Final transfer")
        percent = 100 * step.errors
        convergence.semilogy(percent[:-1], ".-", color=colour)
        convergence.semilogy(len(percent) - 1, percent[-1], "*", color=colour, markersize=12)
    convergence.set_title("Convergence (star: after the transfer)")
    convergence.set(xlabel="kernel iteration", ylabel="rms monopole error [%]")
    convergence.set_xticks(range(0, max(len(step.errors) for step in steps), 2))
    for text in first.legend().get_texts():
        text.set_parse_math(False)
    figure.suptitle("Solid: across the line of sight. Dashed: along it.")
    return figure


def _show_gain(
    cell_size: tuple[float, ...], colour: str, label: str, axes: Axes, gain: FloatArray, title: str
) -> None:
    radians = np.linspace(0, np.pi, len(gain))
    axes.plot(radians / cell_size[0], gain[:, 0, 0], f"{colour}-", label=label)
    axes.plot(radians / cell_size[2], gain[0, 0], f"{colour}--")
    axes.set(title=title, xlabel=WAVENUMBER, ylabel="gain")
