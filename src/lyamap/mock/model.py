"""A trained model, and painting with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lyamap.core import progress
from lyamap.core.box import Box, by
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, require_memory
from lyamap.core.fields import DENSITY, quantity
from lyamap.core.grid import REDSHIFT_TOLERANCE, Grid, require_fields
from lyamap.mock.bias import BiasStep
from lyamap.mock.canvas import Canvas, padded_cells
from lyamap.mock.dark_matter import DarkMatter, require_dark_matter
from lyamap.mock.fgpa import FgpaStep
from lyamap.mock.redshift_space import ShiftStep
from lyamap.numerics.random import settle_seed
from lyamap.numerics.threads import serial_blas

Step = BiasStep | ShiftStep | FgpaStep

CELL_TOLERANCE = 0.01
BYTES_PER_CELL = 56


@dataclass(frozen=True, eq=False)
class Model:
    """How gas and flux follow dark matter, at one `cell_size` (Mpc/h) and `redshift`.

    `needs` names the fields that `paint` reads. `fitted_error` and `held_out_error` are the rms differences between
    painted and true flux in the part of the references that the fit used and in the part that it did not.
    `references` holds the fingerprints of the boxes that it was trained on, and `dark_matter` describes the kind that
    it needs.
    """

    steps: tuple[Step, ...] = field(repr=False)
    needs: tuple[str, ...]
    cell_size: tuple[float, ...]
    fitted_error: float
    held_out_error: float
    references: tuple[str, ...]
    redshift: float
    cosmology: Cosmology
    attributes: Mapping[str, Any] = field(default_factory=dict)
    source: str = "The model"
    dark_matter: DarkMatter | None = field(default=None, repr=False)

    @property
    def solver_settings(self) -> dict[str, Any]:
        """The arguments with which `evolve` made the dark matter of training; none if it did not."""
        return self.dark_matter.settings if self.dark_matter else {}

    def paint(self, grid: Grid, *, seed: int | None = None, any_dark_matter: bool = False) -> Grid:
        """Paint gas and flux on the dark matter of a box of any size that has this model's cell size and redshift.

        Dark matter whose small scales are far from those of training is refused, unless `any_dark_matter`.
        """
        seed = settle_seed(seed)
        self.require_suitable(grid, grid.box, any_dark_matter)
        size = BYTES_PER_CELL * math.prod(padded_cells(cells, grid.box.periodic) for cells in grid.box.shape)
        require_memory(f"Painting {grid.source}", size, "Use paint_file, which works in tiles.")
        return self.painted(Canvas.of(grid, self.needs, seed), grid.box, grid)

    def require_suitable(self, grid: Grid, box: Box, any_dark_matter: bool) -> None:
        """Refuse a box, of which `grid` is the whole or a part, that this model does not hold for."""
        require_like(grid, box, self.needs, self.cell_size, self.redshift, "the model was trained")
        if not any_dark_matter:
            require_dark_matter(self, grid)

    @serial_blas()
    def painted(self, canvas: Canvas, box: Box, like: Grid) -> Grid:
        """The canvas's inner part once painted, as a grid on `box` with the redshift and cosmology of `like`."""
        for done, step in enumerate(self.steps):
            progress.report("Painting", done / len(self.steps))
            canvas.fields[step.target] = step.paint(canvas)
        progress.report("Painting", 1)
        attributes = {
            "seed": canvas.seed,
            "settings": {"model": {**self.attributes.get("settings", {}), "seed": self.attributes.get("seed")}},
            "trained_on": " ".join(self.references),
            **{name: value for name, value in self.attributes.items() if name == "limits"},
        }
        painted = {step.target: canvas.fields[step.target][canvas.inner] for step in self.steps}
        canvas.fields.clear()
        canvas.derived.clear()
        return Grid(box, painted, like.redshift, like.cosmology, attributes, "The mock")


def require_like(
    grid: Grid, box: Box, needs: Sequence[str], cell_size: tuple[float, ...], redshift: float, other: str
) -> None:
    """Refuse a grid, from `box`, that lacks a field, has other units, or differs from `other` in cells or redshift."""
    require_fields(grid.source, grid.fields, needs)
    if not np.allclose(box.cell_size, cell_size, rtol=CELL_TOLERANCE):
        cells = [max(1, round(side / cell)) for side, cell in zip(box.size, cell_size, strict=True)]
        raise InputError(
            f"{grid.source} has cells of {_sides(box.cell_size)} Mpc/h, but {other} on {_sides(cell_size)} Mpc/h.\n"
            f"Make the grid with {by(cells)} cells, or train a model at this cell size."
        )
    if abs(grid.redshift - redshift) > REDSHIFT_TOLERANCE:
        raise InputError(
            f"{grid.source} is at redshift {grid.redshift:g}, but {other} at redshift {redshift:g}.\n"
            f"Use a grid at redshift {redshift:g}, or train a model at this redshift."
        )
    means = {name: grid.mean(name) for name in needs if quantity(name) is DENSITY}
    require_unit_mean(grid.source, means, grid.box.periodic)


def require_unit_mean(source: str, means: Mapping[str, float], periodic: bool) -> None:
    """Refuse densities that are not in units of the mean. A box cut from a larger one may be some way from it."""
    limit = 1.1 if periodic else 5.0
    for name, mean in means.items():
        if quantity(name) is DENSITY and not 1 / limit < mean < limit:
            raise InputError(f"{source}: {name} has a mean of {mean:.4g}, not 1.\nDivide it by the cosmic mean.")


def _sides(cell_size: tuple[float, ...]) -> str:
    return by(cell_size[:1] if len(set(cell_size)) == 1 else cell_size)
