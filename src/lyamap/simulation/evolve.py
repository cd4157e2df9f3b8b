"""Dark matter from a linear field, or from a cosmology and a seed."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.box import Box, dimensions, side_lengths
from lyamap.core.cosmology import FIDUCIAL, Cosmology
from lyamap.core.errors import InputError, choose
from lyamap.core.grid import Grid
from lyamap.core.machine import require_memory
from lyamap.numerics.assignment import deposit, mass_weighted
from lyamap.numerics.random import AXIS_BITS, settle_seed
from lyamap.simulation.lagrangian import Flow, drawn_modes, resampled_modes, second_order
from lyamap.simulation.linear_spectrum import Spectrum, linear_spectrum
from lyamap.simulation.particle_mesh import particle_mesh

SOLVERS = ("pm", "2lpt")
STEPS, MOST_STEPS = 5, 1000
PARTICLES, MOST_PARTICLES = 2, 16
BYTES_PER_PARTICLE = {"pm": 34, "2lpt": 38}
BYTES_PER_OUTPUT_CELL = 24
LINEAR = "linear_overdensity"
FEWEST_CELLS, MOST_CELLS = 2, 2**AXIS_BITS // MOST_PARTICLES  # along each axis
HIGHEST_REDSHIFT = 1000
LARGEST_RMS = (
    30.0  # of a linear overdensity; cold dark matter has 4 in cells of 0.4 Mpc/h, and 10 in 0.01
)

Modes = Callable[
    [], ComplexArray
]  # made on demand, so that only the solver holds them and it can free them


@dataclass(frozen=True)
class Solver:
    """The settings that decide what kind of dark matter `evolve` makes. It describes them."""

    solver: str = SOLVERS[0]
    steps: int | None = None
    particles: int = PARTICLES

    def __post_init__(self) -> None:
        object.__setattr__(self, "solver", choose("solver", self.solver, SOLVERS))
        require_count("particles", self.particles, MOST_PARTICLES)
        if self.solver == "pm":
            object.__setattr__(
                self,
                "steps",
                require_count("steps", STEPS if self.steps is None else self.steps, MOST_STEPS),
            )
        elif self.steps is not None:
            raise InputError("2LPT takes no steps. Leave out `steps`, or use `solver=pm`.")

    @property
    def bytes_per_cell(self) -> int:
        """The most memory that a run needs, in bytes for each cell of the output."""
        return BYTES_PER_PARTICLE[self.solver] * self.particles**3 + BYTES_PER_OUTPUT_CELL

    def lattice(self, box: Box) -> Box:
        """The mesh that has one particle for each of its cells."""
        return Box(box.size, tuple(self.particles * cells for cells in box.shape))

    def fields(self, box: Box, flow: Flow, speed: float, axes: str) -> dict[str, FloatArray]:
        """The density, and along `axes` the mass-weighted velocity, which is `speed` km/s per Mpc/h of motion."""
        density = self._assigned(box, flow.position, None)
        fields = {"dm_density": density}
        for axis in sorted(set(axes)):
            momentum = self._assigned(box, flow.position, flow.motion[:, "xyz".index(axis)])
            momentum *= speed
            fields[f"dm_velocity_{axis}"] = mass_weighted(momentum, density)
        return fields

    def _assigned(self, box: Box, position: FloatArray, weights: FloatArray | None) -> FloatArray:
        """Cloud-in-cell on the lattice's mesh, averaged over each of the box's cells, as a simulation's grid is."""
        lattice, fine = self.lattice(box), self.particles
        mesh, mean = np.zeros(lattice.shape, np.float32), np.zeros(box.shape, np.float32)
        deposit(mesh, lattice, position, weights)
        for i, j, k in itertools.product(range(fine), repeat=3):
            mean += mesh[i::fine, j::fine, k::fine]
        mean /= fine**3
        return mean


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
    """Dark matter density and velocity (km/s) at `redshift`, in a periodic box.

    It grows from the `linear` grid's overdensity, scaled to z = 0, or from a field that is drawn from `seed` in a
    `box` of one or three sides in Mpc/h. `cells` counts along each side, or along the longest.

    `solver` is "pm", a particle mesh with `steps` time steps, or "2lpt". Each cell starts with `particles` cubed.
    A drawn field has a `cosmology` and a `spectrum`: "built-in" (the default), "camb" or a table, with the amplitude
    `sigma_8` and the index `tilt`. Its modes' amplitudes may be `fixed` at their rms. `paired` turns the linear
    field's sign. `velocities` names the components to return; `paint` needs only "z".
    """
    method = Solver(solver, steps, particles)
    if not 0 <= redshift <= HIGHEST_REDSHIFT:
        raise InputError(f"redshift is {redshift:g}. Give a value from 0 to {HIGHEST_REDSHIFT}.")
    if set(velocities.lower()) - set("xyz"):
        raise InputError(
            f"velocities is {velocities!r}. Name the components with the letters x, y and z."
        )
    if linear is None:
        if box is None:
            raise InputError(
                "There is nothing to evolve. Give `linear`, or `box` for a field from a seed."
            )
        mesh, cosmology, seed = (
            _mesh(side_lengths(box), cells, method, 0),
            cosmology or FIDUCIAL,
            settle_seed(seed),
        )
        power = linear_spectrum(
            "built-in" if spectrum is None else spectrum, cosmology, sigma_8, tilt
        )
        modes, origin = _drawn(method.lattice(mesh), power, seed, fixed)
        origin["tilt"] = tilt
    else:
        drawing = {
            "box": box,
            "seed": seed,
            "cosmology": cosmology,
            "spectrum": spectrum,
            "sigma_8": sigma_8,
        }
        _require_linear(linear, {**drawing, "tilt": tilt, "fixed": fixed or None})
        mesh, cosmology = (
            _mesh(linear.box.size, cells, method, 8 * linear.box.cells),
            linear.cosmology,
        )
        modes, origin = _given(method.lattice(mesh), linear)

    def signed() -> ComplexArray:
        return np.negative(values := modes(), out=values) if paired else modes()

    progress.report("Evolving", 0)
    if method.steps is None:
        flow = second_order(method.lattice(mesh), signed(), cosmology, redshift)
    else:
        flow = particle_mesh(method.lattice(mesh), signed(), cosmology, redshift, method.steps)
    rate = cosmology.growth_factor(redshift) * cosmology.growth_rate(redshift)
    fields = method.fields(
        mesh, flow, rate / cosmology.length_per_velocity(redshift), velocities.lower()
    )
    progress.report("Evolving", 1)
    settings = {**asdict(method), **origin, "paired": paired}
    return Grid(
        mesh,
        fields,
        redshift,
        cosmology,
        {"seed": seed, "settings": settings},
        "The evolved dark matter",
    )


def _mesh(
    size: tuple[float, ...], cells: int | Sequence[int], method: Solver, other_bytes: int
) -> Box:
    """The output's box, if a run on it fits in memory."""
    counts = [
        require_count("cells", count, MOST_CELLS, FEWEST_CELLS)
        for count in np.ravel(cells).tolist()
    ]
    if len(counts) == 1:
        counts = [max(FEWEST_CELLS, round(counts[0] * side / max(size))) for side in size]
    mesh = Box(size, tuple(counts))
    need = method.bytes_per_cell * mesh.cells + other_bytes
    require_memory(
        f"Evolving {dimensions(mesh.shape)} cells",
        need,
        "Use fewer cells, or a machine with more memory.",
    )
    return mesh


def _drawn(lattice: Box, power: Spectrum, seed: int, fixed: bool) -> tuple[Modes, dict[str, Any]]:
    power.require_range(2 * math.pi / max(lattice.size), lattice.nyquist)
    origin = {"spectrum": power.source, "sigma_8": round(power.sigma_8, 9), "fixed": fixed}
    return lambda: drawn_modes(lattice, power, seed, fixed), origin


def _given(lattice: Box, linear: Grid) -> tuple[Modes, dict[str, Any]]:
    origin = {"linear": linear.source, "linear_cells": list(linear.box.shape)}
    return lambda: resampled_modes(lattice, linear[LINEAR]), origin


def _require_linear(linear: Grid, drawing: dict[str, Any]) -> None:
    """Refuse a grid that cannot be evolved, or one that comes with the settings for `drawing` a field."""
    if extra := [name for name, value in drawing.items() if value is not None]:
        raise InputError(
            f"{linear.source} sets the box, cosmology and phases, so {', '.join(extra)} would have no effect.\n"
            "Give either `linear`, or `box` and its settings."
        )
    if (
        rms := float(linear[LINEAR][:: max(1, linear.box.shape[0] // 8)].std(dtype=float))
    ) > LARGEST_RMS:
        raise InputError(
            f"{linear.source}: {LINEAR} has an rms of {rms:.3g}. Store rho / mean - 1, scaled to z = 0."
        )
    if not linear.box.periodic:
        raise InputError(
            f"{linear.source} is not periodic, and gravity needs the whole box. Give a periodic field."
        )
