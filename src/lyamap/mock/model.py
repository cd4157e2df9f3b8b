"""A trained model, and painting with it."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lyamap.core import progress
from lyamap.core.box import Box, dimensions
from lyamap.core.cosmology import FIDUCIAL, Cosmology
from lyamap.core.errors import InputError, LyamapWarning
from lyamap.core.fields import DENSITY, standard_kind
from lyamap.core.grid import REDSHIFT_TOLERANCE, Grid, require_fields
from lyamap.core.linear_theory import SIGMA_8, TILT
from lyamap.core.machine import require_memory
from lyamap.mock.bias import BiasStep
from lyamap.mock.canvas import VELOCITY, Canvas, padded_cells
from lyamap.mock.continuity import require_continuity
from lyamap.mock.dark_matter import DarkMatterCheck, require_dark_matter
from lyamap.mock.fgpa import FgpaStep
from lyamap.mock.recipes import DM, HI
from lyamap.mock.redshift_space import ShiftStep
from lyamap.numerics.random import settle_seed
from lyamap.numerics.threads import serial_blas

Step = BiasStep | ShiftStep | FgpaStep

CELL_TOLERANCE = 0.01
COSMOLOGY_TOLERANCE = 0.1
BYTES_PER_CELL = 56


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """How gas and flux follow dark matter, at one cell size and redshift.

    A model comes from `train`, or from a file by `read`.

    Parameters
    ----------
    steps
        The fitted steps, in the order in which they paint. Each adds one field, its `target`.
    needs
        The names of the fields that `paint` reads.
    cell_size
        The three sides of a cell, in Mpc/h.
    fitted_error
        The rms difference between painted and true flux, in the part of the references that the
        fit used.
    held_out_error
        The same difference, in the part that the fit did not use.
    references
        The fingerprints of the grids that the model was trained on.
    redshift
        The redshift of the references.
    cosmology
        The cosmology of the references.
    attributes
        The seed and settings of training. Empty by default.
    source
        What error messages call the model, by default "The model".
    dark_matter
        Statistics of the kind of dark matter that the model needs. With the default, None, the kind
        is not checked.

    Examples
    --------
    >>> import lyamap
    >>> dark = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> fields = {**dark.fields, "flux_real": 0.8 ** dark["dm_density"]}
    >>> reference = lyamap.Grid(dark.box, fields, dark.redshift, dark.cosmology)
    >>> model = lyamap.train(reference, "fgpa", space="real", seed=1)
    >>> model.needs, model.cell_size
    (('dm_density',), (0.78125, 0.78125, 0.78125))
    """

    steps: tuple[Step, ...]
    needs: tuple[str, ...]
    cell_size: tuple[float, ...]
    fitted_error: float
    held_out_error: float
    references: tuple[str, ...]
    redshift: float
    cosmology: Cosmology
    attributes: Mapping[str, Any] = field(default_factory=dict)
    source: str = "The model"
    dark_matter: DarkMatterCheck | None = None

    def __post_init__(self) -> None:
        if len(self.cell_size) != 3 or min(self.cell_size) <= 0 or not (self.steps and self.needs):
            raise InputError(
                "The model lacks its steps, inputs or cell size. Train the model again."
            )

    def __repr__(self) -> str:
        return (
            f"<Model for cells of {_sides(self.cell_size)} Mpc/h at z = {self.redshift:.4g}: "
            f"{', '.join(step.target for step in self.steps)}>"
        )

    @property
    def solver_settings(self) -> dict[str, Any]:
        """The arguments with which `evolve` made the dark matter of training, if it did."""
        return self.dark_matter.settings if self.dark_matter else {}

    def paint(self, grid: Grid, *, seed: int | None = None, any_dark_matter: bool = False) -> Grid:
        """Paint gas and flux on dark matter.

        Parameters
        ----------
        grid
            A grid of any size with this model's cell size and redshift, and the fields in `needs`.
        seed
            The seed of the random draws. By default a fresh one, which the mock records.
        any_dark_matter
            Whether to paint dark matter whose cosmology, velocities or small scales are far from
            those of training. By default it is refused.

        Returns
        -------
        Grid
            The mock, on the same box, with one field for each of the model's steps.

        Examples
        --------
        >>> import lyamap
        >>> dark = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
        >>> fields = {**dark.fields, "flux_real": 0.8 ** dark["dm_density"]}
        >>> reference = lyamap.Grid(dark.box, fields, dark.redshift, dark.cosmology)
        >>> model = lyamap.train(reference, "fgpa", space="real", seed=1)
        >>> model.paint(lyamap.evolve(box=25, cells=32, redshift=2, seed=2), seed=3)
        <Grid of 32 x 32 x 32 cells over 25 x 25 x 25 Mpc/h at z = 2: flux_real>
        """
        seed = settle_seed(seed)
        self.require_suitable(grid, grid.box, any_dark_matter)
        shape = [padded_cells(cells, grid.box.periodic) for cells in grid.box.shape]
        size = BYTES_PER_CELL * math.prod(shape)
        require_memory(f"Painting {grid.source}", size, "Use paint_file, which works in tiles.")
        return self.painted(Canvas.of(grid, self.needs, seed), grid.box, grid)

    def require_suitable(self, grid: Grid, box: Box, any_dark_matter: bool) -> None:
        """Refuse a box that this model does not hold for. `grid` is the whole box or a part."""
        require_like(grid, box, self.needs, self.cell_size, self.redshift, "the model was trained")
        if any_dark_matter:
            return
        differences = _cosmology_differences(self, grid)
        if any(abs(theirs / ours - 1) > COSMOLOGY_TOLERANCE for _, theirs, ours in differences):
            raise InputError(
                f"{_other_cosmology(grid, differences)}\nTrain a model on a simulation of this "
                "cosmology. `any_dark_matter=True` paints it regardless."
            )
        if VELOCITY in self.needs and DM in self.needs and not require_continuity(grid).is_precise:
            _warn(f"{grid.source} is too small for its velocities' scale to be checked to 20%.")
        try:
            require_dark_matter(self.dark_matter, grid)
        except InputError as error:
            if not differences:
                raise
            raise InputError(f"{_other_cosmology(grid, differences)} {error}") from None
        if differences:
            _warn(f"{_other_cosmology(grid, differences)} The gas follows the model's.")

    @serial_blas()
    def painted(self, canvas: Canvas, box: Box, like: Grid) -> Grid:
        """Paint a canvas, and return its inner part as a grid on `box`.

        The grid has the redshift and cosmology of `like`. The canvas is left empty.
        """
        for done, step in enumerate(self.steps):
            progress.report("Painting", done / len(self.steps))
            canvas.fields[step.target] = step.paint(canvas)
        progress.report("Painting", 1)
        stored = self.attributes.get("settings")
        settings = stored if isinstance(stored, Mapping) else {}
        attributes = {
            "seed": canvas.seed,
            "settings": {"model": {**settings, "seed": self.attributes.get("seed")}},
            "trained_on": " ".join(self.references),
        }
        if "limits" in self.attributes:
            attributes["limits"] = self.attributes["limits"]
        painted = {step.target: canvas.fields[step.target][canvas.inner] for step in self.steps}
        canvas.fields.clear()
        canvas.derived.clear()
        return Grid.made_from(like, box, painted, attributes, "The mock")


def _cosmology_differences(model: Model, grid: Grid) -> list[tuple[str, float, float]]:
    """The name, the grid's value and the model's, of each known parameter in which they differ."""
    values = [
        ("omega_m", grid.cosmology.omega_m, model.cosmology.omega_m),
        ("omega_b", grid.cosmology.omega_b, model.cosmology.omega_b),
        ("hubble", grid.cosmology.hubble, model.cosmology.hubble),
    ]
    for name, usual in (("sigma_8", SIGMA_8), ("tilt", TILT)):
        # A model that does not record these can only be held to them in the default cosmology.
        assumed = usual if model.cosmology == FIDUCIAL else None
        values.append((name, recorded_setting(grid, name), model.attributes.get(name, assumed)))
    return [(name, a, b) for name, a, b in values if a and b and abs(a / b - 1) > 0.01]


def _other_cosmology(grid: Grid, differences: Sequence[tuple[str, float, float]]) -> str:
    listed = ", ".join(f"{name} is {theirs:g}, not {ours:g}" for name, theirs, ours in differences)
    return f"{grid.source} has another cosmology than the model: {listed}."


def _warn(message: str) -> None:
    warnings.warn(message, LyamapWarning, stacklevel=4)


def recorded_setting(grid: Grid, name: str) -> float | None:
    """A number among the settings that made a grid, if it records one."""
    settings = grid.attributes.get("settings")
    value = settings.get(name) if isinstance(settings, Mapping) else None
    return value if isinstance(value, float) else None


def require_like(
    grid: Grid,
    box: Box,
    needs: Sequence[str],
    cell_size: tuple[float, ...],
    redshift: float,
    other: str,
) -> None:
    """Refuse a grid that lacks a field, has other units, or has another cell size or redshift.

    `grid` is the whole of `box` or a part of it. In messages, `other` introduces the expected
    values, as in "the model was trained".
    """
    require_fields(grid.source, grid.fields, needs)
    if not np.allclose(box.cell_size, cell_size, rtol=CELL_TOLERANCE):
        cells = [max(1, round(side / cell)) for side, cell in zip(box.size, cell_size, strict=True)]
        raise InputError(
            f"{grid.source} has cells of {_sides(box.cell_size)} Mpc/h, "
            f"but {other} on {_sides(cell_size)} Mpc/h.\n"
            f"Make the grid with {dimensions(cells)} cells, or train a model at this cell size."
        )
    if abs(grid.redshift - redshift) > REDSHIFT_TOLERANCE:
        raise InputError(
            f"{grid.source} is at redshift {grid.redshift:g}, "
            f"but {other} at redshift {redshift:g}.\n"
            f"Use a grid at redshift {redshift:g}, or train a model at this redshift."
        )
    # A few self-shielded cells can rule the mean of HI, so it may be in any unit.
    densities = [name for name in needs if standard_kind(name) is DENSITY and name != HI]
    require_unit_mean(grid.source, {name: grid.mean(name) for name in densities}, grid.box.periodic)


def require_unit_mean(source: str, means: Mapping[str, float], periodic: bool) -> None:
    """Refuse densities that are not in units of the cosmic mean.

    An open box is given more room, since it may have been cut from a void or a cluster.
    """
    limit = 1.1 if periodic else 5.0
    for name, mean in means.items():
        if standard_kind(name) is DENSITY and not 1 / limit < mean < limit:
            raise InputError(
                f"{source}: {name} has a mean of {mean:.4g}, not 1.\nDivide it by the cosmic mean."
            )


def _sides(cell_size: tuple[float, ...]) -> str:
    return dimensions(cell_size[:1] if len(set(cell_size)) == 1 else cell_size)
