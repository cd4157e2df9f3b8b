"""Train a model on hydrodynamic references."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import zip_longest

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.box import dimensions
from lyamap.core.errors import InputError, choose
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.mock import recipes
from lyamap.mock.bias_fit import fit_bias_step
from lyamap.mock.canvas import VELOCITY, Canvas
from lyamap.mock.continuity import require_continuity
from lyamap.mock.dark_matter import DarkMatterCheck
from lyamap.mock.fgpa import fit_fgpa
from lyamap.mock.model import Model, Step, recorded_setting, require_like
from lyamap.mock.recipes import DM, FLUX_FIELDS, HI, Recipe
from lyamap.mock.redshift_space import ShiftStep, fit_shift
from lyamap.mock.substitution import substituted
from lyamap.mock.training_box import TrainingBox, typical_value
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.numerics.threads import serial_blas

METHODS = ("neural-bam", "hydro-bam", "nonlocal-fgpa", "fgpa")
HI_REDSHIFT = "hi_density_redshift"
FEWEST_CELLS = 16  # along each axis
CALIBRATION_CELLS, MOST_REPEATS = (
    2**21,
    8,
)  # small references are painted several times, to average over the noise
BYTES_PER_CELL = 140


@dataclass(frozen=True)
class Plan:
    """What to train; `train` describes the fields."""

    method: str = METHODS[0]
    space: str = "redshift"
    gas: str = "painted"
    temperature: bool = False
    redshift_hi: bool = False
    properties: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "method", choose("training method", self.method, METHODS))
        object.__setattr__(self, "space", choose("space", self.space, FLUX_FIELDS))
        object.__setattr__(self, "gas", choose("source of gas", self.gas, recipes.GAS))
        if self.properties and self.method != "hydro-bam":
            raise InputError(
                f"The {self.method} method has no choice of properties. Add `method=hydro-bam`."
            )
        if self.is_fgpa and (self.gas == "reference" or self.temperature or self.redshift_hi):
            raise InputError(
                f"The {self.method} method has no gas. Leave out the gas options, or use another `method`."
            )
        if self.gas == "none" and (self.temperature or self.redshift_hi):
            raise InputError("Temperature and redshift-space HI need gas. Leave out `gas=none`.")

    @property
    def is_fgpa(self) -> bool:
        """Whether flux is a formula of the dark matter, with no bias steps."""
        return self.method.endswith("fgpa")

    def recipes(self, cell: float = 0) -> list[Recipe]:
        """The bias steps, in order, for cells of this size in Mpc/h."""
        if self.method == "hydro-bam":
            return recipes.hydro_bam(self.space, self.gas, self.temperature, self.properties)
        return (
            [] if self.is_fgpa else recipes.neural_bam(self.space, self.gas, self.temperature, cell)
        )

    @property
    def targets(self) -> list[str]:
        """The fields that are learned, ending with the flux."""
        return [recipe.target for recipe in self.recipes()] or [FLUX_FIELDS[self.space]]

    @property
    def needs(self) -> list[str]:
        """The fields that painting reads."""
        read = (
            [DM]
            if self.is_fgpa
            else [name for recipe in self.recipes() for name, _ in recipe.inputs]
        )
        moves = [VELOCITY] if self.space == "redshift" or self.redshift_hi else []
        return [
            name
            for name in dict.fromkeys(read + moves + [HI] * self.redshift_hi)
            if name not in self.targets
        ]

    def reference_fields(self, present: Iterable[str]) -> list[str]:
        """The fields that training reads from a reference that has those `present`."""
        guide = [HI_REDSHIFT] if HI_REDSHIFT in present else [FLUX_FIELDS["redshift"]]
        return list(dict.fromkeys(self.needs + self.targets + guide * self.redshift_hi))


@serial_blas()
def train(
    references: Grid | Sequence[Grid],
    method: str | None = None,
    *,
    space: str = "redshift",
    gas: str = "painted",
    temperature: bool = False,
    redshift_hi: bool = False,
    properties: Mapping[str, Sequence[str]] | None = None,
    dark_matter: Grid | Sequence[Grid] | None = None,
    seed: int | None = None,
) -> Model:
    """Learn how gas and flux follow dark matter, from one or more references with the same cell size and redshift.

    Their densities are over the mean, their velocities in km/s and their flux from 0 to 1.

    `method` is "neural-bam" (the default and most accurate), "hydro-bam", "nonlocal-fgpa" or "fgpa". `space` is that
    of the flux, "redshift" or "real". `gas` is "painted", or for the paper's ablations "reference" (flux from a
    simulation's own gas) or "none" (flux straight from dark matter). `temperature` and `redshift_hi` add those
    outputs. `properties` maps Hydro-BAM's steps ("hii", "hi", "temperature", "flux") to the properties that they use
    beside their convolved field. `dark_matter` has one grid for each reference, from an approximate solver run on its
    initial conditions; the model then learns from that kind of dark matter instead of the reference's own.
    """
    plan = Plan(
        METHODS[0] if method is None else method,
        space,
        gas,
        temperature,
        redshift_hi,
        properties or {},
    )
    grids, seed = _listed(references), settle_seed(seed)
    if dark_matter is not None:
        grids = substituted(grids, _listed(dark_matter), plan.needs, plan.targets[0])
    names = _checked_fields(grids, plan)
    grids = _with_one_hi_unit(grids) if HI in names else grids
    canvases = [
        Canvas.of(grid, names, stream_key(seed, f"truth {n}")) for n, grid in enumerate(grids)
    ]
    truths = [TrainingBox(canvas, canvas) for canvas in canvases]
    fewest = (
        2 if any(recipe.correlated for recipe in plan.recipes()) else 1
    )  # scatter is measured between seeds
    wanted = 1 if plan.is_fgpa else CALIBRATION_CELLS // sum(grid.box.cells for grid in grids)
    repeats = min(max(wanted, fewest), MOST_REPEATS)
    mocks = [_blank(truth, plan.needs, repeat) for truth in truths for repeat in range(repeats)]
    steps = _fit_steps(
        plan, max(grids[0].box.cell_size), truths, mocks, np.random.default_rng(seed)
    )
    if plan.redshift_hi:
        guide = HI_REDSHIFT if HI_REDSHIFT in names else FLUX_FIELDS["redshift"]
        steps.append(ShiftStep(HI_REDSHIFT, HI, fit_shift(truths, HI, guide)))

    spectrum = {
        name: value for name in ("sigma_8", "tilt") if (value := recorded_setting(grids[0], name))
    }
    flux = plan.targets[-1]
    misfits = [(mock, mock.canvas.fields[flux] - mock.truth.fields[flux]) for mock in mocks]
    return Model(
        tuple(steps),
        tuple(plan.needs),
        grids[0].box.cell_size,
        fitted_error=_rms([misfit[mock.fitted] for mock, misfit in misfits]),
        held_out_error=_rms([misfit[mock.held_out] for mock, misfit in misfits]),
        references=tuple(grid.fingerprint(flux) for grid in grids),
        redshift=grids[0].redshift,
        cosmology=grids[0].cosmology,
        attributes={"seed": seed, "settings": asdict(plan), **spectrum},
        dark_matter=DarkMatterCheck.of(grids, VELOCITY in plan.needs) if DM in plan.needs else None,
    )


def _listed(grids: Grid | Sequence[Grid]) -> list[Grid]:
    return [grids] if isinstance(grids, Grid) else list(grids)


def _checked_fields(grids: Sequence[Grid], plan: Plan) -> list[str]:
    if not grids:
        raise InputError("There are no references. Give at least one grid to train on.")
    names = plan.reference_fields(set.intersection(*(set(grid.fields) for grid in grids)))
    for grid in grids:
        require_like(
            grid,
            grid.box,
            names,
            grids[0].box.cell_size,
            grids[0].redshift,
            f"{grids[0].source} is",
        )
        if min(grid.box.shape) < FEWEST_CELLS:
            raise InputError(
                f"{grid.source} has {dimensions(grid.box.shape)} cells. Train on at least {FEWEST_CELLS} a side."
            )
        for name in names:
            if np.ptp(grid[name]) == 0:
                raise InputError(
                    f"{grid.source}: {name} is {grid[name].max():g} everywhere. Train on a field that varies."
                )
        if VELOCITY in names and DM in grid:
            require_continuity(grid)
    require_memory(
        "Training",
        BYTES_PER_CELL * sum(grid.box.cells for grid in grids),
        "Train on a smaller volume.",
    )
    return names


def _with_one_hi_unit(grids: Sequence[Grid]) -> list[Grid]:
    """The references with the first one's typical HI, since each one's mean may be a few cells'."""
    typical = [typical_value(grid[HI]) for grid in grids]
    return [
        grid
        if own == typical[0]
        else replace(grid, fields={**grid.fields, HI: grid[HI] * (typical[0] / own)})
        for grid, own in zip(grids, typical, strict=True)
    ]


def _blank(box: TrainingBox, needs: Sequence[str], repeat: int) -> TrainingBox:
    """The box with only what painting starts from.

    Repeats come in fours: two seeds, then the same two with the noise reversed, which cancels most of its effect on
    the mean power.
    """
    fields = {name: box.truth.fields[name] for name in needs}
    seed = stream_key(box.truth.seed, f"{repeat // 4} {repeat % 2}")
    return replace(
        box, canvas=replace(box.truth, fields=fields, seed=seed, antithetic=repeat % 4 >= 2)
    )


def _fit_steps(
    plan: Plan,
    cell: float,
    truths: Sequence[TrainingBox],
    mocks: Sequence[TrainingBox],
    rng: np.random.Generator,
) -> list[Step]:
    """Fit each step in turn, and paint it on the mocks."""
    steps: list[Step] = []
    for target, recipe in zip_longest(plan.targets, plan.recipes(cell)):
        progress.report("Training", len(steps) / len(plan.targets))
        step: Step
        if recipe is None:
            step = fit_fgpa(target, truths, non_local=plan.method == "nonlocal-fgpa")
            painted = [step.paint(mock.canvas) for mock in mocks]
        else:
            step, painted = fit_bias_step(recipe, truths, mocks, rng)
        for mock, values in zip(mocks, painted, strict=True):
            mock.canvas.fields[target] = values
        steps.append(step)
    progress.report("Training", 1)
    return steps


def _rms(parts: Sequence[FloatArray]) -> float:
    return float(
        np.sqrt(
            sum(np.sum(part**2, dtype=float) for part in parts) / sum(part.size for part in parts)
        )
    )
