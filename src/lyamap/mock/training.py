"""Train a model on hydrodynamic references."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import zip_longest
from typing import cast

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.box import dimensions
from lyamap.core.errors import InputError, choose
from lyamap.core.grid import Grid, by_redshift
from lyamap.core.machine import require_memory
from lyamap.mock import recipes
from lyamap.mock.bias import BiasStep
from lyamap.mock.bias_fit import fit_bias_step
from lyamap.mock.canvas import DM, VELOCITY, Canvas
from lyamap.mock.continuity import require_continuity
from lyamap.mock.dark_matter import DarkMatterCheck
from lyamap.mock.fgpa import fit_fgpa
from lyamap.mock.model import Model, Step
from lyamap.mock.recipes import FLUX_FIELDS, HI, Recipe
from lyamap.mock.redshift_space import ShiftStep, fit_shift
from lyamap.mock.requirements import recorded_setting, require_like
from lyamap.mock.substitution import substituted
from lyamap.mock.training_box import TrainingBox, typical_value
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.numerics.threads import serial_blas

METHODS = ("neural-bam", "hydro-bam", "nonlocal-fgpa", "fgpa")
HI_REDSHIFT = "hi_density_redshift"
FEWEST_CELLS = 16  # along each axis
# Small references are painted several times, up to this many cells, to average over the noise.
CALIBRATION_CELLS = 2**21
MOST_REPEATS = 8
HI_UNIT_FACTOR = 1.5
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
                f"The {self.method} method has no gas. "
                "Leave out the gas options, or use another `method`."
            )
        if self.gas == "none" and (self.temperature or self.redshift_hi):
            raise InputError("Temperature and redshift-space HI need gas. Leave out `gas=none`.")

    @property
    def is_fgpa(self) -> bool:
        """Whether flux is a formula of the dark matter, with no bias steps."""
        return self.method.endswith("fgpa")

    def recipes(self, cell: float = 0) -> list[Recipe]:
        """The bias steps, in order, for cells of this size in Mpc/h."""
        if self.is_fgpa:
            return []
        if self.method == "hydro-bam":
            return recipes.hydro_bam(self.space, self.gas, self.temperature, self.properties)
        return recipes.neural_bam(self.space, self.gas, self.temperature, cell)

    @property
    def targets(self) -> list[str]:
        """The fields that are learned, ending with the flux."""
        return [recipe.target for recipe in self.recipes()] or [FLUX_FIELDS[self.space]]

    @property
    def needs(self) -> list[str]:
        """The fields that painting reads."""
        names = [name for recipe in self.recipes() for name, _ in recipe.inputs] or [DM]
        if self.space == "redshift" or self.redshift_hi:
            names.append(VELOCITY)
        if self.redshift_hi:
            names.append(HI)
        return [name for name in dict.fromkeys(names) if name not in self.targets]

    def reference_fields(self, present: Iterable[str]) -> list[str]:
        """The fields that training reads from a reference that has those `present`."""
        names = self.needs + self.targets
        if self.redshift_hi:
            names.append(_shift_guide(present))
        return list(dict.fromkeys(names))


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
    """Learn how gas and flux follow dark matter, from one or more hydrodynamic references.

    Parameters
    ----------
    references
        One grid, or several with the same cell size, at one redshift or several. Their densities
        are over the mean, their velocities in km/s and their flux from 0 to 1.
    method
        "neural-bam" (the default and most accurate), "hydro-bam", "nonlocal-fgpa" or "fgpa".
    space
        The space of the flux: "redshift" (the default) or "real".
    gas
        Where the flux's gas comes from. It is "painted" by default. The paper's ablations are
        "reference", for flux from a simulation's own gas, and "none", for flux straight from dark
        matter.
    temperature
        Whether to learn `temperature` too. False by default.
    redshift_hi
        Whether to learn `hi_density_redshift` too. False by default.
    properties
        For Hydro-BAM, a mapping from any of its steps ("hii", "hi", "temperature", "flux") to the
        properties that the step uses beside its convolved field. Other steps keep their defaults.
    dark_matter
        One grid for each reference, from an approximate solver run on its initial conditions. The
        model then learns from that kind of dark matter. By default it uses the reference's own.
    seed
        The seed of the fits' random numbers. By default a fresh one, which the model records.

    Returns
    -------
    Model
        The model, which paints dark matter in the references' cells, at their redshifts and
        anywhere between them.

    Examples
    --------
    A made-up flux stands in here for a simulation's, and the quickest method is used.

    >>> import lyamap
    >>> dark = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> fields = {**dark.fields, "flux_real": 0.8 ** dark["dm_density"]}
    >>> reference = lyamap.Grid(dark.box, fields, dark.redshift, dark.cosmology)
    >>> lyamap.train(reference, "fgpa", space="real", seed=1)
    <Model for cells of 0.7812 Mpc/h at z = 2: flux_real>
    """
    method = METHODS[0] if method is None else method
    plan = Plan(method, space, gas, temperature, redshift_hi, properties or {})
    grids = _listed(references)
    seed = settle_seed(seed)
    if dark_matter is not None:
        grids = substituted(grids, _listed(dark_matter), plan.needs, plan.targets[0])
    names = _checked_fields(grids, plan)
    first, *later = by_redshift(grids)
    if HI in names:
        first, *later = _with_one_hi_unit([first, *later])
    model = _trained(first, plan, names, seed, None)
    others = tuple(_trained(epoch, plan, names, seed, model) for epoch in later)
    fingerprints = [name for one in (model, *others) for name in one.references]
    return replace(model, others=others, references=tuple(fingerprints))


def _trained(
    grids: Sequence[Grid], plan: Plan, names: Sequence[str], seed: int, first: Model | None
) -> Model:
    """The model for one redshift. It shares its networks and bins with any `first` one."""
    truths = []
    for number, grid in enumerate(grids):
        canvas = Canvas.of(grid, names, stream_key(seed, f"truth {number}"))
        truths.append(TrainingBox(canvas, canvas))
    repeats = _repeats(plan, sum(grid.box.cells for grid in grids))
    mocks = [_unpainted(truth, plan.needs, repeat) for truth in truths for repeat in range(repeats)]
    cell_size = first.cell_size if first else grids[0].box.cell_size
    steps = _fit_steps(plan, max(cell_size), truths, mocks, np.random.default_rng(seed), first)
    if plan.redshift_hi:
        steps.append(ShiftStep(HI_REDSHIFT, HI, fit_shift(truths, HI, _shift_guide(names))))

    recorded = {name: recorded_setting(grids[0], name) for name in ("sigma_8", "tilt")}
    spectrum = {name: value for name, value in recorded.items() if value}
    flux = plan.targets[-1]
    misfits = [(mock, mock.canvas.fields[flux] - mock.truth.fields[flux]) for mock in mocks]
    return Model(
        tuple(steps),
        tuple(plan.needs),
        cell_size,
        fitted_error=_rms([misfit[mock.fitted] for mock, misfit in misfits]),
        held_out_error=_rms([misfit[mock.held_out] for mock, misfit in misfits]),
        references=tuple(grid.fingerprint(flux) for grid in grids),
        redshift=grids[0].redshift,
        cosmology=grids[0].cosmology,
        attributes={"seed": seed, "settings": asdict(plan), **spectrum},
        dark_matter=DarkMatterCheck.of(grids, VELOCITY in plan.needs) if DM in plan.needs else None,
    )


def _shift_guide(present: Iterable[str]) -> str:
    """The true field to which the shift of HI is fitted."""
    return HI_REDSHIFT if HI_REDSHIFT in present else FLUX_FIELDS["redshift"]


def _repeats(plan: Plan, cells: int) -> int:
    """How many times each reference is painted in training, when they have this many cells."""
    if plan.is_fgpa:
        return 1
    # Correlated scatter is measured between two seeds.
    fewest = 2 if any(recipe.correlated for recipe in plan.recipes()) else 1
    return min(max(CALIBRATION_CELLS // cells, fewest), MOST_REPEATS)


def _listed(grids: Grid | Sequence[Grid]) -> list[Grid]:
    return [grids] if isinstance(grids, Grid) else list(grids)


def _checked_fields(grids: Sequence[Grid], plan: Plan) -> list[str]:
    if not grids:
        raise InputError("There are no references. Give at least one grid to train on.")
    names = plan.reference_fields(set.intersection(*(set(grid.fields) for grid in grids)))
    first = grids[0]
    for grid in grids:
        require_like(grid, grid.box, names, [first.box.cell_size], f"{first.source} is")
        if min(grid.box.shape) < FEWEST_CELLS:
            raise InputError(
                f"{grid.source} has {dimensions(grid.box.shape)} cells. "
                f"Train on at least {FEWEST_CELLS} a side."
            )
        for name in names:
            if np.ptp(grid[name]) == 0:
                raise InputError(
                    f"{grid.source}: {name} is {grid[name].max():g} everywhere. "
                    "Train on a field that varies."
                )
        if VELOCITY in names and DM in grid:
            require_continuity(grid)
    cells = sum(grid.box.cells for grid in grids)
    require_memory("Training", BYTES_PER_CELL * cells, "Train on a smaller volume.")
    return names


def _with_one_hi_unit(epochs: Sequence[Sequence[Grid]]) -> list[list[Grid]]:
    """The references at each redshift, with their HI scaled to the first one's typical value.

    HI over its mean is no common unit, since a few self-shielded cells may rule each mean. A later
    redshift keeps its own unit if that is near enough to be blended with the first's.
    """
    first = typical_value(epochs[0][0][HI])
    scaled = []
    for grids in epochs:
        own = typical_value(grids[0][HI])
        wanted = own if 1 / HI_UNIT_FACTOR < own / first < HI_UNIT_FACTOR else first
        scaled.append([_with_typical_hi(grid, wanted) for grid in grids])
    return scaled


def _with_typical_hi(grid: Grid, wanted: float) -> Grid:
    typical = typical_value(grid[HI])
    if typical == wanted:
        return grid
    return replace(grid, fields={**grid.fields, HI: grid[HI] * (wanted / typical)})


def _unpainted(reference: TrainingBox, needs: Sequence[str], repeat: int) -> TrainingBox:
    """A mock of a reference, whose canvas holds only the fields that painting starts from.

    Repeats come in fours: two seeds, then the same two with the noise reversed, which cancels most
    of its effect on the mean power.
    """
    truth = reference.truth
    fields = {name: truth.fields[name] for name in needs}
    seed = stream_key(truth.seed, f"{repeat // 4} {repeat % 2}")
    return TrainingBox(replace(truth, fields=fields, seed=seed, antithetic=repeat % 4 >= 2), truth)


def _fit_steps(
    plan: Plan,
    cell: float,
    truths: Sequence[TrainingBox],
    mocks: Sequence[TrainingBox],
    rng: np.random.Generator,
    first: Model | None,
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
            like = first.steps[len(steps)] if first else None
            step, painted = fit_bias_step(recipe, truths, mocks, rng, cast(BiasStep | None, like))
        for mock, values in zip(mocks, painted, strict=True):
            mock.canvas.fields[target] = values
        steps.append(step)
    progress.report("Training", 1)
    return steps


def _rms(parts: Sequence[FloatArray]) -> float:
    squares = sum(np.sum(part**2, dtype=float) for part in parts)
    return float(np.sqrt(squares / sum(part.size for part in parts)))
