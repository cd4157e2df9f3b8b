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
from lyamap.report.grids import grid_figure
from lyamap.report.overlays import View
from lyamap.report.panels import WAVENUMBER, Slice, colours, figure_of, mark_blinding

if TYPE_CHECKING:
    from astropy.table import Table

    from lyamap.mock.model import Model

MOST_POINTS = 50_000


def plot(
    item: "Grid | Sightlines | Model | str | Path",
    field: str | None = None,
    *,
    axis: str | None = None,
    position: float | None = None,
    at: float | None = None,
    redshift: tuple[float, float] | None = None,
    limits: tuple[float, float] | None = None,
    smoothing_sigma: float = 0.0,
    catalogue: "Table | list[Table] | None" = None,
    sightlines: bool = False,
    thickness: float | None = None,
) -> Figure:
    """Draw a grid's slices, a survey's sightlines, a light cone, or a model's filters.

    A map on the sky is cut at one right ascension, declination or redshift, and labelled with the
    other two. A long slice is wrapped into rows.

    Parameters
    ----------
    item
        The grid, sightlines or model, or a light cone's folder.
    field
        The one field of a grid to show. By default a box shows them all, and a map on the sky or a
        long one shows its main field.
    axis
        The axis that slices are normal to: "x", "y" or "z". On the sky these stand for right
        ascension, declination and redshift. By default it gives the wider side view.
    position
        Where to slice along that axis, in Mpc/h. By default halfway.
    at
        In place of `position`, the slice's right ascension or declination in degrees, or redshift.
    redshift
        The lowest and the highest redshift to show of a map on the sky. By default it is all shown.
    limits
        The values at the two ends of the colour bar. By default 0.5% of the slice lies beyond them.
    smoothing_sigma
        The sigma of a Gaussian that first smooths a grid, in Mpc/h. By default it is 0.
    catalogue
        A table or a list of tables to draw on a grid's slices, with sky or box positions. Objects
        with a `radius` are circles, and others are points. The legend shows `meta["kind"]`.
    sightlines
        Whether to draw a map's sightlines, by default False.
    thickness
        The thickness in Mpc/h of the slab whose points and sightlines are drawn. By default it is
        4, or four cells if those are larger.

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
        tables = catalogue if isinstance(catalogue, list | tuple) else [catalogue]
        tables = [table for table in tables if table is not None]
        view = View(tables, limits, smoothing_sigma, sightlines, thickness)
        figure = grid_figure(item, field, axis, position, at, redshift, view)
        return mark_blinding(figure, item.blinding)
    settings: dict[str, Any] = {
        "field": field,
        "catalogue": catalogue,
        "at": at,
        "redshift": redshift,
    }
    settings |= {"limits": limits, "smoothing_sigma": smoothing_sigma or None}
    settings |= {"sightlines": sightlines or None, "thickness": thickness}
    if unused := [f"`{name}`" for name, value in settings.items() if value is not None]:
        name = item if isinstance(item, str | Path) else getattr(item, "source", "This")
        raise InputError(f"{name} is not a grid. Leave out {' and '.join(unused)}.")
    if isinstance(item, str | Path):
        from lyamap.report.cones import cone_figure

        return cone_figure(Path(item))
    if not isinstance(item, Sightlines) and not hasattr(item, "steps"):
        raise InputError(
            "Only grids, sightlines, light cones and models of boxes have figures. "
            "For a catalogue, plot the map, and add `catalogue`."
        )
    if isinstance(item, Sightlines):
        plane = Slice(Box(item.box_size, (1001,) * 3), axis or "x", position)
        return mark_blinding(_survey(item, plane), item.blinding)
    return _model(item)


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
