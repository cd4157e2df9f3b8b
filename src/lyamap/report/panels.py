"""What the figures share: their layout, slices through fields, and saving."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colorbar import Colorbar
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, choose
from lyamap.core.fields import FLUX, FieldKind
from lyamap.io.output import staged_file

AXES = ("x", "y", "z")
WAVENUMBER = "k [h/Mpc]"
SYMBOLS = {
    "matter_density": r"$\rho / \bar\rho$",
    "matter_density_smoothed": r"smoothed $\rho / \bar\rho$",
    "delta_flux": r"$\delta_F$",
    "delta_flux_sigma": r"error of $\delta_F$",
}


def figure_of(
    panels: int, columns: int = 3, size: tuple[float, float] = (4.4, 3.6)
) -> tuple[Figure, list[Axes]]:
    """A figure with this many panels, each of `size` inches."""
    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(panels)]


def save(figure: Figure, path: str | Path, *, overwrite: bool = False) -> None:
    """Write a figure in the format that the path's extension names."""
    path = Path(path)
    extension = path.suffix.lower().removeprefix(".")
    if extension not in set(FigureCanvasBase.get_supported_filetypes()) - {"pgf"}:
        raise InputError(f"{path} does not end in an image format. Use .png, .pdf, .svg or .jpg.")
    for axes in figure.axes:
        axes.minorticks_off()  # on logarithmic axes they are slow to draw
    with staged_file(path, overwrite) as scratch:
        figure.savefig(scratch, format=extension, dpi=max(110, figure.dpi))


def add_legend(figure: Figure, entries: list[Artist]) -> None:
    """Name the overlays, if there are any, in a row below the panels."""
    if entries:
        columns = min(len(entries), 4 if figure.get_figwidth() > 8 else 2)
        figure.legend(handles=entries, loc="outside lower right", ncols=columns, frameon=False)


def mark_blinding(figure: Figure, blinding: str | None) -> Figure:
    """The figure, with a footer if its data are blinded."""
    if blinding and figure.legends:  # the legend is in the footer's place
        figure.legends[0].set_title(f"Blinded: {blinding}")
        figure.legends[0].get_title().set(color="darkred", parse_math=False)
    elif blinding:
        figure.supxlabel(f"Blinded: {blinding}", color="darkred", parse_math=False)
    return figure


def label_of(field: str) -> str:
    """A field's name as an axis or a colour bar shows it."""
    return SYMBOLS.get(field, field.replace("$", r"\$"))


def colours(kind: FieldKind, values: FloatArray, clipped: float = 0.005) -> dict[str, Any]:
    """A colour map for a field of this kind, and a range that leaves out the `clipped` share."""
    if kind is FLUX:
        return {"cmap": "magma", "norm": Normalize(0, 1)}
    if kind.spans_decades and np.any(values > 0):
        lowest, highest = np.quantile(values[values > 0], [0.001, 0.9995])
        return {"cmap": "viridis", "norm": LogNorm(lowest, highest, clip=True)}
    if values.min() >= 0:
        lowest, highest = np.quantile(values, [clipped / 2, 1 - clipped / 2])
        if lowest == highest:  # a field that is flat but for a few cells
            lowest, highest = values.min(), values.max()
        return {"cmap": "viridis", "norm": Normalize(lowest, highest)}
    limit = float(np.quantile(abs(values), 1 - clipped) or abs(values).max())
    return {"cmap": "RdBu", "norm": CenteredNorm(halfrange=limit)}


class Slice:
    """The plane of a box that is normal to `axis` at `position` Mpc/h, by default halfway."""

    def __init__(self, box: Box, axis: str = "x", position: float | None = None) -> None:
        self.box = box
        self.normal = AXES.index(choose("axis", axis, AXES))
        side = box.size[self.normal]
        if position is not None and not 0 <= position <= side:
            raise InputError(
                f"The slice at {axis} = {position:g} is outside the box. Give 0 to {side:g} Mpc/h."
            )
        fraction = 0.5 if position is None else position / side
        cells = box.shape[self.normal]
        self.index = min(int(fraction * cells), cells - 1)
        self.position = float(box.centres(self.normal)[self.index])
        self.vertical, self.horizontal = (other for other in range(3) if other != self.normal)

    def __str__(self) -> str:
        return f"{AXES[self.normal]} = {self.position:.3g} Mpc/h"

    def of(self, field: FloatArray) -> FloatArray:
        """This plane of a field."""
        return np.moveaxis(field, self.normal, 0)[self.index]

    def label(self, axes: Axes, title: str) -> None:
        """Give a panel this plane's limits and labels."""
        across, up = AXES[self.horizontal], AXES[self.vertical]
        axes.set(xlabel=f"{across} [Mpc/h]", ylabel=f"{up} [Mpc/h]", aspect="equal")
        axes.set(xlim=(0, self.box.size[self.horizontal]), ylim=(0, self.box.size[self.vertical]))
        axes.set_title(title, parse_math=False)

    def show(self, axes: Axes, field: FloatArray, title: str, style: dict[str, Any]) -> Colorbar:
        """Draw this plane of a field, with a colour bar."""
        image = self.draw(axes, self.of(field), title, style)
        return axes.figure.colorbar(image, ax=axes, shrink=0.85)

    def draw(self, axes: Axes, values: FloatArray, title: str, style: dict[str, Any]) -> AxesImage:
        """Draw values on this plane."""
        extent = (0, self.box.size[self.horizontal], 0, self.box.size[self.vertical])
        image = axes.imshow(values, origin="lower", extent=extent, interpolation="nearest", **style)
        self.label(axes, title)
        return image
