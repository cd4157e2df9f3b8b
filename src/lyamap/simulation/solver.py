"""The choice of gravity solver, and its particles turned into fields."""

import itertools
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, choose
from lyamap.numerics.assignment import deposit, mass_weighted
from lyamap.simulation.lagrangian import Flow

SOLVERS = ("pm", "2lpt")
STEPS, MOST_STEPS = 5, 1000
PARTICLES, MOST_PARTICLES = 2, 16
BYTES_PER_PARTICLE = {"pm": 34, "2lpt": 38}
BYTES_PER_OUTPUT_CELL = 24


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
                self, "steps", require_count("steps", STEPS if self.steps is None else self.steps, MOST_STEPS)
            )
        elif self.steps is not None:
            raise InputError("2LPT takes no steps. Leave out --steps, or use --solver pm.")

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
