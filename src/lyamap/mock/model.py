"""A trained model, and painting with it."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from lyamap.core import progress
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, LyamapWarning
from lyamap.core.grid import REDSHIFT_TOLERANCE, Grid
from lyamap.core.machine import require_memory
from lyamap.mock.bias import BiasStep
from lyamap.mock.blending import at_redshift
from lyamap.mock.calibration import FLUX, Calibration
from lyamap.mock.canvas import DM, VELOCITY, Canvas, padded_cells
from lyamap.mock.continuity import require_continuity
from lyamap.mock.dark_matter import DarkMatterCheck, require_dark_matter
from lyamap.mock.fgpa import FgpaStep
from lyamap.mock.redshift_space import ShiftStep
from lyamap.mock.requirements import cosmology_differences, nearest_cell, require_like, sides
from lyamap.numerics.random import settle_seed
from lyamap.numerics.threads import serial_blas

Step = BiasStep | ShiftStep | FgpaStep

COSMOLOGY_TOLERANCE = 0.1
BYTES_PER_CELL = 56
SHARED = ("needs", "references", "attributes", "source")  # by all of a model's fits


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """How gas and flux follow dark matter, for certain cell sizes and redshifts.

    A model comes from `train` or `calibrate`, or from a file by `read`.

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
        The redshift of the references, or their lowest.
    cosmology
        The cosmology of the references.
    attributes
        The seed and settings of training. Empty by default.
    source
        What error messages call the model, by default "The model".
    dark_matter
        Statistics of the kind of dark matter that the model needs. With the default, None, the kind
        is not checked.
    others
        The same model as it was fitted at other redshifts or cell sizes. By default there are none.
    calibrations
        The last step, which bends the flux to a target forest, at each redshift and cell size for
        which it was fitted. By default there is none, and the model reproduces its references.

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
    others: tuple[Model, ...] = ()
    calibrations: tuple[Calibration, ...] = ()

    def __post_init__(self) -> None:
        if len(self.cell_size) != 3 or min(self.cell_size) <= 0 or not (self.steps and self.needs):
            raise InputError(
                "The model lacks its steps, inputs or cell size. Train the model again."
            )
        if any(other.targets != self.targets for other in self.others):
            raise InputError("The model's redshifts have different steps. Train the model again.")

    def __repr__(self) -> str:
        cells = " or ".join(map(sides, self.cell_sizes))
        return (
            f"<Model for cells of {cells} Mpc/h at z = {_span(*self.redshift_range())}: "
            f"{', '.join(self.targets)}>"
        )

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings of training, with any target and seed under `calibration`."""
        stored = self.attributes.get("settings")
        return stored if isinstance(stored, Mapping) else {}

    @property
    def targets(self) -> list[str]:
        """The names of the fields that are painted."""
        return [step.target for step in self.steps]

    @property
    def cell_sizes(self) -> list[tuple[float, ...]]:
        """Each size of cell that can be painted, in Mpc/h, from the finest."""
        return sorted({model.cell_size for model in (self, *self.others)})

    def redshift_range(self, cell_size: Sequence[float] | None = None) -> tuple[float, float]:
        """The lowest and highest redshift that can be painted, by default in the first cells."""
        fitted, calibrations = self._for_cells(cell_size or self.cell_size)
        redshifts = [one.redshift for one in calibrations] or [one.redshift for one in fitted]
        return redshifts[0], redshifts[-1]

    def at(self, redshift: float, cell_size: Sequence[float] | None = None) -> Model:
        """The model for one redshift and the nearest of its cell sizes, by default the first.

        It is interpolated between the redshifts at which it was fitted, and held beyond them.
        """
        fitted, calibrations = self._for_cells(cell_size or self.cell_size)
        model = at_redshift(fitted, [one.redshift for one in fitted], redshift)
        model = self.with_fits([replace(model, redshift=redshift)])
        if not calibrations:
            return model
        step = at_redshift(calibrations, [one.redshift for one in calibrations], redshift)
        step = replace(step, redshift=redshift)
        return replace(model, calibrations=(step,), dark_matter=step.dark_matter)

    @property
    def fits(self) -> list[Model]:
        """The uncalibrated model at each redshift and cell size for which it was fitted."""
        return [replace(self, others=(), calibrations=()), *self.others]

    def with_fits(self, fits: Sequence[Model]) -> Model:
        """An uncalibrated model made of these fits, with this one's inputs and records."""
        shared = {name: getattr(self, name) for name in SHARED}
        return replace(fits[0], others=tuple(fits[1:]), **shared)

    def _for_cells(self, cell_size: Sequence[float]) -> tuple[list[Model], list[Calibration]]:
        """The fits and the calibrations for the nearest cell size, in order of redshift."""
        cell = nearest_cell(self.cell_sizes, cell_size)
        fitted = [one for one in self.fits if one.cell_size == cell]
        calibrations = [one for one in self.calibrations if one.cell == max(cell)]
        by_redshift = attrgetter("redshift")
        return sorted(fitted, key=by_redshift), sorted(calibrations, key=by_redshift)

    @property
    def solver_settings(self) -> dict[str, Any]:
        """The arguments with which `evolve` made the dark matter of training, if it did."""
        return self.dark_matter.settings if self.dark_matter else {}

    @property
    def evolve_settings(self) -> dict[str, Any]:
        """The arguments with which `evolve` makes new dark matter for this model to paint."""
        spectrum = {name: self.attributes.get(name) for name in ("sigma_8", "tilt")}
        return {"cosmology": self.cosmology, "velocities": "z", **spectrum, **self.solver_settings}

    def paint(self, grid: Grid, *, seed: int | None = None, any_dark_matter: bool = False) -> Grid:
        """Paint gas and flux on dark matter.

        Parameters
        ----------
        grid
            A grid of any size with the fields in `needs`, in cells and at a redshift that this
            model covers.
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
        model = self.suited_to(grid, grid.box, any_dark_matter)
        shape = [padded_cells(cells, grid.box.periodic) for cells in grid.box.shape]
        size = BYTES_PER_CELL * math.prod(shape)
        require_memory(f"Painting {grid.source}", size, "Use paint_file, which works in tiles.")
        return model.painted(Canvas.of(grid, self.needs, seed), grid.box, grid)

    def suited_to(self, grid: Grid, box: Box, any_dark_matter: bool) -> Model:
        """The model `at` a box's redshift and cells, if it holds there. `grid` may be a part."""
        require_like(grid, box, self.needs, self.cell_sizes, "the model was trained")
        self.require_redshift(grid.source, grid.redshift, box.cell_size)
        model = self.at(grid.redshift, box.cell_size)
        if not any_dark_matter:
            model._require_dark_matter(grid)
        return model

    def require_redshift(self, source: str, redshift: float, cell_size: Sequence[float]) -> None:
        """Refuse a redshift that the model does not cover in these cells."""
        lowest, highest = self.redshift_range(cell_size)
        if not lowest - REDSHIFT_TOLERANCE <= redshift <= highest + REDSHIFT_TOLERANCE:
            span = _span(lowest, highest)
            raise InputError(
                f"{source} is at redshift {redshift:g}, but the model was "
                f"{'calibrated' if self.calibrations else 'trained'} at redshift {span}.\n"
                f"Use redshift {span}, or train a model at this redshift."
            )

    def _require_dark_matter(self, grid: Grid) -> None:
        differences = cosmology_differences(grid, self.cosmology, self.attributes)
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

        The model must be one from `at`. The grid has the redshift and cosmology of `like`. The
        canvas is left empty.
        """
        for done, step in enumerate(self.steps):
            progress.report("Painting", done / len(self.steps))
            canvas.fields[step.target] = step.paint(canvas)
        for calibration in self.calibrations:
            canvas.fields[FLUX] = calibration.paint(canvas)
        progress.report("Painting", 1)
        attributes = {
            "seed": canvas.seed,
            "settings": {"model": {**self.settings, "seed": self.attributes.get("seed")}},
            "trained_on": " ".join(self.references),
        }
        if "limits" in self.attributes:
            attributes["limits"] = self.attributes["limits"]
        painted = {name: canvas.fields[name][canvas.inner] for name in self.targets}
        canvas.fields.clear()
        canvas.derived.clear()
        return Grid.made_from(like, box, painted, attributes, "The mock")


def _other_cosmology(grid: Grid, differences: Sequence[tuple[str, float, float]]) -> str:
    listed = ", ".join(f"{name} is {theirs:g}, not {ours:g}" for name, theirs, ours in differences)
    return f"{grid.source} has another cosmology than the model: {listed}."


def _warn(message: str) -> None:
    warnings.warn(message, LyamapWarning, stacklevel=5)


def _span(lowest: float, highest: float) -> str:
    return f"{lowest:.4g}" if lowest == highest else f"{lowest:.4g} to {highest:.4g}"
