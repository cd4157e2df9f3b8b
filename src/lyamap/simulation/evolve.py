"""Dark matter from a linear field, or from a cosmology and a seed."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions, side_lengths
from lyamap.core.cosmology import FIDUCIAL, Cosmology
from lyamap.core.errors import InputError, choose
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.numerics.assignment import deposit, mass_weighted
from lyamap.numerics.random import AXIS_BITS, settle_seed
from lyamap.simulation.lagrangian import Flow, second_order
from lyamap.simulation.linear_field import DrawnField, GivenField, LinearField
from lyamap.simulation.linear_spectrum import Spectrum, linear_spectrum
from lyamap.simulation.particle_mesh import particle_mesh

SOLVERS = ("pm", "2lpt")
STEPS, MOST_STEPS = 5, 1000
PARTICLES, MOST_PARTICLES = 2, 16
BYTES_PER_PARTICLE = {"pm": 34, "2lpt": 38}
BYTES_PER_OUTPUT_CELL = 24
LINEAR, DENSITY = "linear_overdensity", "dm_density"
FEWEST_CELLS, MOST_CELLS = 2, 2**AXIS_BITS // MOST_PARTICLES  # along each axis
HIGHEST_REDSHIFT = 1000
# Of a linear overdensity. Cold dark matter has 4 in cells of 0.4 Mpc/h, and 10 in cells of 0.01.
LARGEST_RMS = 30.0


@dataclass(frozen=True)
class Solver:
    """The settings that decide what kind of dark matter is made; `evolve` describes them."""

    solver: str = SOLVERS[0]
    steps: int | None = None
    particles: int = PARTICLES

    def __post_init__(self) -> None:
        object.__setattr__(self, "solver", choose("solver", self.solver, SOLVERS))
        require_count("particles", self.particles, MOST_PARTICLES)
        if self.solver == "pm":
            steps = STEPS if self.steps is None else self.steps
            object.__setattr__(self, "steps", require_count("steps", steps, MOST_STEPS))
        elif self.steps is not None:
            raise InputError("2LPT takes no steps. Leave out `steps`, or use `solver=pm`.")

    @property
    def bytes_per_cell(self) -> int:
        """The most memory that a run needs, in bytes for each cell of the output."""
        return BYTES_PER_PARTICLE[self.solver] * self.particles**3 + BYTES_PER_OUTPUT_CELL

    def lattice(self, box: Box) -> Box:
        """The mesh that has one particle for each of its cells."""
        return Box(box.size, tuple(self.particles * cells for cells in box.shape))

    def assigned(self, box: Box, position: FloatArray, weights: FloatArray | None) -> FloatArray:
        """Cloud-in-cell on the lattice, averaged over each cell of the box as in a simulation."""
        lattice = self.lattice(box)
        fine = self.particles
        mesh = np.zeros(lattice.shape, np.float32)
        mean = np.zeros(box.shape, np.float32)
        deposit(mesh, lattice, position, weights)
        for i, j, k in itertools.product(range(fine), repeat=3):
            mean += mesh[i::fine, j::fine, k::fine]
        mean /= fine**3
        return mean


@dataclass(frozen=True, eq=False)
class Evolution:
    """Everything that settles the result of `evolve`. `axes` are those of its velocities."""

    box: Box
    method: Solver
    linear: LinearField
    cosmology: Cosmology
    redshift: float
    axes: str
    attributes: Mapping[str, Any]

    @property
    def lattice(self) -> Box:
        """The mesh at whose corners the particles start."""
        return self.method.lattice(self.box)

    @property
    def job(self) -> str:
        """What messages call the run."""
        return f"Evolving {dimensions(self.box.shape)} cells"

    @property
    def names(self) -> list[str]:
        """The fields of the result."""
        return [DENSITY, *(f"dm_velocity_{axis}" for axis in self.axes)]

    @property
    def bytes(self) -> int:
        """The most memory that the box needs if it is evolved whole."""
        return self.method.bytes_per_cell * self.box.cells + self.linear.bytes

    def whole(self) -> Grid:
        """Evolve the box in memory."""
        lattice, steps = self.lattice, self.method.steps
        cosmology, redshift = self.cosmology, self.redshift
        progress.report("Evolving", 0)
        # Only the solver holds the modes, so that it can free them.
        if steps is None:
            flow = second_order(lattice, self.linear.modes(lattice), cosmology, redshift)
        else:
            flow = particle_mesh(lattice, self.linear.modes(lattice), cosmology, redshift, steps)
        sums = self.sums(self.box, flow)
        del flow
        progress.report("Evolving", 1)
        return self.grid(self.box, self.fields(sums))

    def sums(self, box: Box, flow: Flow) -> list[FloatArray]:
        """The density of some particles, and then their momentum along each of the `axes`."""
        motions = [flow.motion[:, "xyz".index(axis)] for axis in self.axes]
        return [self.method.assigned(box, flow.position, weights) for weights in (None, *motions)]

    def fields(self, sums: Sequence[FloatArray]) -> dict[str, FloatArray]:
        """The density and the mass-weighted velocities in km/s, from all particles' `sums`."""
        cosmology, redshift = self.cosmology, self.redshift
        growth_per_log_a = cosmology.growth_factor(redshift) * cosmology.growth_rate(redshift)
        speed = np.float32(growth_per_log_a / cosmology.length_per_velocity(redshift))
        density, *momenta = sums
        velocities = [mass_weighted(momentum * speed, density) for momentum in momenta]
        return dict(zip(self.names, (density, *velocities), strict=True))

    def grid(self, box: Box, fields: Mapping[str, FloatArray]) -> Grid:
        """The result in the box, or in a part of it."""
        source = "The evolved dark matter"
        return Grid(box, fields, self.redshift, self.cosmology, self.attributes, source)


def require_count(name: str, value: int, most: int, fewest: int = 1) -> int:
    """The value, once it is known to be a whole number in range."""
    if not isinstance(value, int | np.integer) or not fewest <= value <= most:
        raise InputError(f"{name} is {value}. Give a whole number from {fewest} to {most}.")
    return int(value)


def evolve(
    linear: Grid | None = None,
    *,
    cells: int | Sequence[int],
    redshift: float,
    box: float | Sequence[float] | None = None,
    seed: int | None = None,
    solver: str = SOLVERS[0],
    steps: int | None = None,
    particles: int = PARTICLES,
    cosmology: Cosmology | None = None,
    spectrum: Spectrum | str | None = None,
    sigma_8: float | None = None,
    tilt: float | None = None,
    fixed: bool = False,
    paired: bool = False,
    velocities: str = "xyz",
) -> Grid:
    """Evolve dark matter in a periodic box, from a linear field or from a seed.

    Give either `linear`, or `box` to draw a field. The arguments `seed`, `cosmology`, `spectrum`,
    `sigma_8`, `tilt` and `fixed` are only for a drawn field. For a box that does not fit in memory,
    use `evolve_file`.

    Parameters
    ----------
    linear
        A periodic grid whose `linear_overdensity` is scaled to z = 0. It sets the box and the
        cosmology.
    cells
        The number of cells along the longest side, or along each of the three.
    redshift
        The redshift of the result.
    box
        The side of a cube, or three sides, in Mpc/h.
    seed
        The seed of the drawn field. By default a fresh one, which the result records.
    solver
        "pm" (the default) for a particle mesh, or "2lpt".
    steps
        The particle mesh's number of time steps, by default 5.
    particles
        The particles along each side of a cell, by default 2. A cell starts with this many cubed.
    cosmology
        The cosmology, by default omega_m = 0.3, hubble = 0.685 and omega_b = 0.047.
    spectrum
        The linear power spectrum: "built-in" (the default), "camb", or a table as a `Spectrum`.
    sigma_8
        The spectrum's amplitude. By default it is 0.8, but a table keeps its own.
    tilt
        The spectral index n_s, by default 0.965. It cannot be given with a table.
    fixed
        Whether to fix each mode's amplitude at its rms. False by default.
    paired
        Whether to reverse the linear field's sign. False by default.
    velocities
        The components of the velocity to return, by default "xyz". `paint` needs only "z".

    Returns
    -------
    Grid
        `dm_density` over its mean, and the mass-weighted `dm_velocity_x` to `_z` in km/s.

    Examples
    --------
    >>> import lyamap
    >>> dark = lyamap.evolve(box=25, cells=32, redshift=2, seed=1, velocities="z")
    >>> list(dark.fields), dark.box.shape
    (['dm_density', 'dm_velocity_z'], (32, 32, 32))
    >>> round(dark.mean("dm_density"), 3)
    1.0
    """
    evolution = plan_evolution(
        linear,
        cells=cells,
        redshift=redshift,
        box=box,
        seed=seed,
        solver=solver,
        steps=steps,
        particles=particles,
        cosmology=cosmology,
        spectrum=spectrum,
        sigma_8=sigma_8,
        tilt=tilt,
        fixed=fixed,
        paired=paired,
        velocities=velocities,
    )
    remedy = "Use fewer cells, or evolve_file, which works in tiles."
    require_memory(evolution.job, evolution.bytes, remedy)
    return evolution.whole()


def plan_evolution(
    linear: Grid | None,
    stored: GivenField | None = None,
    *,
    cells: int | Sequence[int],
    redshift: float,
    box: float | Sequence[float] | None = None,
    seed: int | None = None,
    solver: str = SOLVERS[0],
    steps: int | None = None,
    particles: int = PARTICLES,
    cosmology: Cosmology | None = None,
    spectrum: Spectrum | str | None = None,
    sigma_8: float | None = None,
    tilt: float | None = None,
    fixed: bool = False,
    paired: bool = False,
    velocities: str = "xyz",
) -> Evolution:
    """Check the arguments of `evolve`. If the field is `stored`, `linear` is only a part of it."""
    method = Solver(solver, steps, particles)
    if not 0 <= redshift <= HIGHEST_REDSHIFT:
        raise InputError(f"redshift is {redshift:g}. Give a value from 0 to {HIGHEST_REDSHIFT}.")
    if set(velocities.lower()) - set("xyz"):
        raise InputError(
            f"velocities is {velocities!r}. Name the components with the letters x, y and z."
        )
    field: LinearField
    if linear is None:
        if box is None:
            raise InputError(
                "There is nothing to evolve. Give `linear`, or `box` for a field from a seed."
            )
        mesh = _mesh(side_lengths(box), cells)
        cosmology = cosmology or FIDUCIAL
        seed = settle_seed(seed)
        spectrum = "built-in" if spectrum is None else spectrum
        power = linear_spectrum(spectrum, cosmology, sigma_8, tilt)
        power.require_range(2 * math.pi / max(mesh.size), method.lattice(mesh).nyquist)
        field = DrawnField(power, seed, fixed)
        origin = {"spectrum": power.source, "sigma_8": round(power.sigma_8, 9), "fixed": fixed}
        origin["tilt"] = tilt
    else:
        require_linear(
            linear,
            box=box,
            seed=seed,
            cosmology=cosmology,
            spectrum=spectrum,
            sigma_8=sigma_8,
            tilt=tilt,
            fixed=fixed or None,
        )
        field = stored or GivenField(linear.box, linear[LINEAR].__getitem__)
        mesh = _mesh(field.box.size, cells)
        cosmology = linear.cosmology
        origin = {"linear": linear.source, "linear_cells": list(field.box.shape)}
    axes = "".join(sorted(set(velocities.lower())))
    attributes = {"seed": seed, "settings": {**asdict(method), **origin, "paired": paired}}
    field = replace(field, paired=paired)
    return Evolution(mesh, method, field, cosmology, redshift, axes, attributes)


def _mesh(size: tuple[float, ...], cells: int | Sequence[int]) -> Box:
    """The output's box."""
    given = np.ravel(np.array(cells, object)).tolist()
    if len(given) not in (1, 3):
        raise InputError(f"cells is {given}. Give one number of cells, or three.")
    counts = [require_count("cells", count, MOST_CELLS, FEWEST_CELLS) for count in given]
    if len(counts) == 1:
        counts = [max(FEWEST_CELLS, round(counts[0] * side / max(size))) for side in size]
    return Box(size, tuple(counts))


def require_linear(linear: Grid, **drawing: Any) -> None:
    """Refuse a grid that cannot be evolved, or that comes with settings for `drawing` a field."""
    if extra := [name for name, value in drawing.items() if value is not None]:
        raise InputError(
            f"{linear.source} sets the box, cosmology and phases, "
            f"so {', '.join(extra)} would have no effect.\n"
            "Give either `linear`, or `box` and its settings."
        )
    stride = max(1, linear.box.shape[0] // 8)
    rms = float(linear[LINEAR][::stride].std(dtype=float))
    if rms > LARGEST_RMS:
        raise InputError(
            f"{linear.source}: {LINEAR} has an rms of {rms:.3g}. "
            "Store rho / mean - 1, scaled to z = 0."
        )
    if not linear.box.periodic:
        raise InputError(
            f"{linear.source} is not periodic, and gravity needs the whole box. "
            "Give a periodic field."
        )
