"""Calibrate a model to a forest, on boxes that it paints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from lyamap.cone.calibration import calibrate_skewers, warn_of_misses
from lyamap.cone.skewer_model import SkewerModel
from lyamap.cone.universe import planck_spectrum
from lyamap.core import progress
from lyamap.core.errors import InputError, require_positive
from lyamap.core.grid import REDSHIFT_TOLERANCE, Grid, by_redshift
from lyamap.core.machine import require_memory
from lyamap.forest.description import Forest
from lyamap.forest.fits import PLANCK
from lyamap.mock.calibration import ERRORS, FLUX, Calibration
from lyamap.mock.calibration_fit import CalibrationFit
from lyamap.mock.canvas import DM, VELOCITY, Canvas
from lyamap.mock.dark_matter import DarkMatterCheck
from lyamap.mock.model import Model
from lyamap.mock.requirements import nearest_cell, require_like
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.numerics.threads import serial_blas
from lyamap.simulation.evolve import Solver, evolve
from lyamap.stats.power import require_same_mesh

CELLS, FEWEST_CELLS = 160, 32  # along each side
WIDEST_STEP = 0.41  # in redshift, between calibrations
FURTHEST = 1.0  # in redshift, beyond the references
MOST_REDSHIFTS = 50
BYTES_PER_CELL = 130
WORRYING = (0.01, 0.1, 0.25, 0.1)  # errors in the mean flux, bias, beta and power


@serial_blas()
def calibrate[AnyModel: (Model, SkewerModel)](
    model: AnyModel,
    forest: Forest | None = None,
    *,
    redshifts: Sequence[float] | None = None,
    dark_matter: Grid | Sequence[Grid] | None = None,
    cells: int = CELLS,
    seed: int | None = None,
) -> AnyModel:
    """Bend a model's flux so that its mean, bias, beta and 3D power match a forest's.

    The simulation's structure is kept: the flux stays in the same places, with a distribution of
    the same kind. The gas is left as it is. Any earlier calibration is replaced.

    Parameters
    ----------
    model
        A model of the flux in redshift space, or a `SkewerModel`. That takes only a `forest`, whose
        1D power it matches too, over a light cone's redshifts in the Planck 2018 cosmology.
    forest
        The target, by default the measured forest.
    redshifts
        Where to calibrate, up to 1 beyond the references. The result paints anywhere between them.
        By default they span the model's range, about 0.4 apart or less.
    dark_matter
        Periodic grids on which to calibrate, best over 100 Mpc/h wide. Their redshifts are used. By
        default a pair of boxes is evolved, which needs a model trained on `evolve`'s dark matter.
    cells
        The cells along each side of those evolved boxes, by default 160.
    seed
        The seed of the boxes and of painting. By default a fresh one, which the model records.

    Returns
    -------
    Model or SkewerModel
        The calibrated model. It records its target, and the errors that remain at each redshift.

    Examples
    --------
    >>> import lyamap
    >>> desi = lyamap.Forest(bias=-0.135, beta=1.45)
    >>> lyamap.calibrate(lyamap.read("forest"), desi, redshifts=[2.33], seed=1)  # doctest: +SKIP
    """
    forest, seed = forest or Forest(), settle_seed(seed)
    if isinstance(model, SkewerModel):
        if (redshifts, dark_matter, cells) != (None, None, CELLS):
            raise InputError(
                f"{model.source} is a skewer model, which is calibrated on boxes of its own.\n"
                "Leave out `redshifts`, `dark_matter` and `cells`."
            )
        return calibrate_skewers(model, forest, PLANCK, planck_spectrum())
    if FLUX not in model.targets:
        raise InputError(
            f"{model.source} paints flux in real space, but the forest is seen in redshift space.\n"
            "Train it with `space=redshift`."
        )
    needs = tuple(dict.fromkeys([*model.needs, DM, VELOCITY]))
    plain = replace(model, calibrations=(), needs=needs)
    if dark_matter is None:
        places = _planned(model, redshifts, cells)
        sets = (_evolved(plain.at(*place), cells, seed) for place in places)
        count = len(places)
    elif redshifts is None:
        given = _checked(plain, [dark_matter] if isinstance(dark_matter, Grid) else dark_matter)
        sets, count = (grids for grids in given), len(given)
    else:
        raise InputError("The `dark_matter` sets the redshifts. Leave out `redshifts`.")

    steps: list[Calibration] = []
    while len(steps) < count:
        progress.report("Calibrating", len(steps) / count)
        with progress.silenced():
            steps.append(_fitted(plain, next(sets), forest, seed, is_given=dark_matter is not None))
    progress.report("Calibrating", 1)
    for step in steps:
        warn_of_misses(step.redshift, ERRORS, step.errors, WORRYING)
    settings = {**model.settings, "calibration": {"forest": forest.recorded(), "seed": seed}}
    attributes = {**model.attributes, "settings": settings}
    if model.calibrations:  # they describe the earlier calibration
        attributes.pop("limits", None)
    return _covered(replace(plain, calibrations=tuple(steps), attributes=attributes))


def _planned(
    model: Model, redshifts: Sequence[float] | None, cells: int
) -> list[tuple[float, tuple[float, ...]]]:
    """The redshift and cell size of each calibration."""
    if not model.solver_settings or set(model.needs) - {DM, VELOCITY}:
        raise InputError(
            f"{model.source} does not paint on dark matter from evolve alone.\n"
            "Give boxes of the kind that it needs as `dark_matter`."
        )
    if cells < FEWEST_CELLS:
        raise InputError(f"cells is {cells}. Calibrate on {FEWEST_CELLS} or more, such as {CELLS}.")
    size = (BYTES_PER_CELL + Solver(**model.solver_settings).bytes_per_cell) * cells**3
    require_memory("Calibrating", size, "Use fewer `cells`.")
    places = []
    for cell_size in model.cell_sizes:
        knots = sorted(set(model.redshift_range(cell_size) if redshifts is None else redshifts))
        if not 0 < len(knots) <= MOST_REDSHIFTS:
            raise InputError(f"There are {len(knots)} `redshifts`. Give 1 to {MOST_REDSHIFTS}.")
        for redshift in knots:
            _require_near(model, redshift, cell_size)
        places += [(redshift, cell_size) for redshift in _filled_in(knots)]
    return places


def _filled_in(redshifts: Sequence[float]) -> Iterator[float]:
    """Rising redshifts, with more wherever they lie too far apart to interpolate."""
    yield float(redshifts[0])
    for low, high in pairwise(redshifts):
        steps = math.ceil((high - low) / WIDEST_STEP)
        yield from np.linspace(low, high, steps + 1)[1:].round(6).tolist()


def _require_near(model: Model, redshift: float, cell_size: Sequence[float]) -> None:
    require_positive("redshift", redshift)
    lowest, highest = replace(model, calibrations=()).redshift_range(cell_size)
    if not lowest - FURTHEST <= redshift <= highest + FURTHEST:
        raise InputError(
            f"Redshift {redshift:g} is too far from the references of {model.source}.\n"
            f"Calibrate from {max(lowest - FURTHEST, 0):g} to {highest + FURTHEST:g}."
        )


def _evolved(model: Model, cells: int, seed: int) -> list[Grid]:
    """A fixed and paired couple of boxes, whose mean has little cosmic variance."""
    size = tuple(cells * side for side in model.cell_size)
    settings: dict[str, Any] = model.evolve_settings | {
        "box": size,
        "cells": cells,
        "redshift": model.redshift,
        "seed": seed,
    }
    return [evolve(fixed=True, paired=paired, **settings) for paired in (False, True)]


def _checked(model: Model, grids: Sequence[Grid]) -> list[list[Grid]]:
    """The user's boxes, in sets of one redshift and cell size."""
    if not grids:
        raise InputError("There is no `dark_matter`. Give at least one grid.")
    for grid in grids:
        require_like(grid, grid.box, model.needs, model.cell_sizes, "the model was trained")
        _require_near(model, grid.redshift, grid.box.cell_size)
        if not grid.box.periodic or min(grid.box.shape) < FEWEST_CELLS:
            raise InputError(
                f"{grid.source} is too small, or is not periodic.\n"
                f"Calibrate on a periodic box with {FEWEST_CELLS} or more cells along each side."
            )
    size = BYTES_PER_CELL * sum(grid.box.cells for grid in grids)
    require_memory("Calibrating", size, "Use fewer or smaller boxes.")
    cells = [nearest_cell(model.cell_sizes, grid.box.cell_size) for grid in grids]
    sets = []
    for cell in sorted(set(cells)):
        sets += by_redshift([grid for grid, own in zip(grids, cells, strict=True) if own == cell])
    return sets


def _fitted(
    model: Model, grids: Sequence[Grid], forest: Forest, seed: int, is_given: bool
) -> Calibration:
    first = grids[0]
    own = model.at(first.redshift, first.box.cell_size)
    lowest, highest = model.redshift_range(first.box.cell_size)
    is_in_range = lowest - REDSHIFT_TOLERANCE <= first.redshift <= highest + REDSHIFT_TOLERANCE
    canvases = []
    for number, grid in enumerate(grids):
        require_same_mesh(grid, first)
        if is_given and is_in_range:
            model.suited_to(grid, grid.box, any_dark_matter=False)
        canvas = Canvas.of(grid, model.needs, stream_key(seed, f"calibration {number}"))
        matter = dict(canvas.fields)
        flux = own.painted(canvas, grid.box, grid)[FLUX]
        canvases.append(replace(canvas, fields={**matter, FLUX: flux}))
    step = CalibrationFit(canvases, first.box, first.redshift, forest).solve()
    return replace(step, cell=max(own.cell_size), dark_matter=DarkMatterCheck.of(grids, True))


def _covered(model: Model) -> Model:
    """The model without any cell size that was not calibrated."""
    cells = {step.cell for step in model.calibrations}
    kept = model.with_fits([one for one in model.fits if max(one.cell_size) in cells])
    return replace(kept, calibrations=model.calibrations)
