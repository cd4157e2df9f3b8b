"""One slice of a long map or of one on the sky, wrapped into rows as text is."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar  # type: ignore

from lyamap.core.arrays import FloatArray
from lyamap.core.grid import Grid
from lyamap.report.cuts import Cut, SkyCut
from lyamap.report.overlays import View
from lyamap.report.panels import add_legend, label_of
from lyamap.structure.objects import in_map

WIDTH, TALLEST = 8.0, 7.0  # inches, of a row and of all the rows
ASPECT = 1.7  # the rows' width over their total height, at best
MOST_ROWS = 8
MOST_PIXELS = (6000, 1200)  # across all the rows, and up one
DPI = 170
STEPPED = ("web_class", "mask", "number")  # kinds of field that must not be interpolated


def strips(grid: Grid, field: str, cut: Cut, view: View) -> Figure:
    """A cut through one field. Unconstrained volume is grey."""
    across, up = cut.shown
    width, height = cut.lengths[[across, up]]
    rows = int(np.clip(round(math.sqrt(width / height / ASPECT)), 1, MOST_ROWS))
    inches = min(WIDTH * rows / width, TALLEST / rows / height)  # for each Mpc/h
    size = max(inches * width / rows, 3) + 1.7, rows * (inches * height + 0.35) + 0.9
    figure = Figure(size, DPI, layout="compressed")
    panels = [figure.add_subplot(rows, 1, row + 1) for row in range(rows)]
    values = _sampled(grid, field, view.values(grid, field), cut)
    style = view.style(grid.kind(field), values.compressed())
    scales = cut.middle_scales
    extent = (*cut.limits[across], *cut.limits[up])
    breaks = np.linspace(extent[0], extent[1], rows + 1)
    if isinstance(cut, SkyCut) and across == 0:
        breaks = breaks[::-1]  # east is to the left
    for row, axes in enumerate(panels):
        image = axes.imshow(values, origin="lower", extent=extent, interpolation="nearest", **style)
        axes.set(xlim=breaks[row : row + 2], aspect=scales[up] / scales[across], facecolor="0.8")
        axes.set_ylabel(cut.label(up))
        axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
        axes.ticklabel_format(useOffset=False)
        if isinstance(cut, SkyCut) and cut.normal != 0:
            ra_axis = axes.xaxis if across == 0 else axes.yaxis
            ra_axis.set_major_formatter(_RightAscension(useOffset=False))
    panels[-1].set_xlabel(cut.label(across))
    panels[0].set_title(f"{cut}{view.caption}", loc="left", fontsize="medium")
    if isinstance(cut, SkyCut):
        _add_scale_bar(panels[-1], cut)
    bar = {"shrink": 0.9, "aspect": 10 + 4 * size[1], "pad": 0.015, "extend": "both"}
    figure.colorbar(image, ax=panels, label=label_of(field), **bar)
    add_legend(figure, view.overlay(panels, grid, cut))
    return figure


def _sampled(grid: Grid, field: str, values: FloatArray, cut: Cut) -> np.ma.MaskedArray:
    """The values on a regular mesh of the cut's coordinates, masked where unconstrained."""
    from scipy.ndimage import map_coordinates

    counts = np.clip(
        4 * cut.lengths[list(cut.shown)] / min(grid.box.cell_size), 2, MOST_PIXELS
    ).astype(int)
    coordinates = np.full((counts[1], counts[0], 3), cut.value)
    for axis, count, shape in zip(cut.shown, counts, ((1, -1), (-1, 1)), strict=True):
        low, high = cut.limits[axis]
        centres = low + (np.arange(count) + 0.5) * (high - low) / count
        coordinates[..., axis] = centres.reshape(shape)
    position = cut.position(coordinates.reshape(-1, 3))
    order = 0 if grid.kinds[field] in STEPPED else 1
    sampled = map_coordinates(values, grid.box.in_cells(position).T, order=order, mode="nearest")
    return np.ma.masked_array(sampled, ~in_map(grid, position)).reshape(counts[::-1])


class _RightAscension(ScalarFormatter):
    """Ticks that wrap at 360 degrees."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(round(x, 9) % 360, pos)


def _add_scale_bar(axes: Axes, cut: Cut) -> None:
    """A round length in the lower right corner, where it is true."""
    across, up = cut.shown
    left, right = axes.get_xlim()
    corner = np.full(3, cut.value)
    corner[across], corner[up] = right + (left - right) / 12, cut.limits[up, 0]
    scale = max(cut.scales(corner[None])[0, across], 1e-9)
    longest = abs(right - left) * scale / 6
    decade = 10 ** math.floor(math.log10(longest))
    length = max(step * decade for step in (1, 2, 5) if step * decade <= 1.001 * longest)
    bar = AnchoredSizeBar(
        axes.transData, length / scale, f"{length:g} Mpc/h", "lower right", pad=0.25, sep=3
    )
    bar.patch.set(alpha=0.75, linewidth=0)
    axes.add_artist(bar)
