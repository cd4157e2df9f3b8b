"""Today's linear overdensity on a lattice, from a seed or from a grid.

A field gives its `modes` whole, or in two passes that never hold it whole. `planes` gives planes of
x as modes of y and z. Once those are transformed along x, `rows` finishes some rows of ky.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.box import Box
from lyamap.numerics.fourier import folded, forward_across
from lyamap.simulation.lagrangian import (
    EVERY,
    Power,
    drawn_modes,
    fix_amplitudes,
    linear_noise,
    noise_gain,
    resampled_across,
    resampled_along,
    resampled_modes,
)


@dataclass(frozen=True, eq=False)
class DrawnField:
    """A Gaussian field with this `power`. If it is `paired`, its sign is reversed."""

    power: Power
    seed: int
    fixed: bool
    paired: bool = False

    bytes = 0  # of memory, beyond what a solver needs

    def modes(self, lattice: Box) -> ComplexArray:
        """All of the modes."""
        return _signed(drawn_modes(lattice, self.power, self.seed, self.fixed), self.paired)

    def shape(self, lattice: Box) -> tuple[int, ...]:
        """That of the mesh whose `planes` are read."""
        return lattice.shape

    def planes(self, lattice: Box, span: slice) -> ComplexArray:
        """The first pass."""
        return forward_across(linear_noise(lattice, self.seed, span))

    def rows(self, lattice: Box, modes: ComplexArray, span: slice) -> ComplexArray:
        """The second pass, which overwrites the `modes`."""
        if self.fixed:
            fix_amplitudes(lattice, modes)
        x, y = (folded(cells) for cells in lattice.shape[:2])
        modes *= noise_gain(lattice, self.power, y[span])[x]
        return _signed(modes, self.paired)


@dataclass(frozen=True, eq=False)
class GivenField:
    """A field at the cell centres of a `box`, whose planes of x are given by `read`."""

    box: Box
    read: Callable[[slice], FloatArray]
    paired: bool = False

    @property
    def bytes(self) -> int:
        """The memory that it takes whole, beyond what a solver needs."""
        return 12 * self.box.cells

    def modes(self, lattice: Box) -> ComplexArray:
        """All of the modes."""
        return _signed(resampled_modes(lattice, self.read(EVERY)), self.paired)

    def shape(self, lattice: Box) -> tuple[int, ...]:
        """That of the mesh whose `planes` are read."""
        return self.box.shape

    def planes(self, lattice: Box, span: slice) -> ComplexArray:
        """The first pass."""
        return resampled_across(lattice, forward_across(self.read(span)), self.box.shape)

    def rows(self, lattice: Box, modes: ComplexArray, span: slice) -> ComplexArray:
        """The second pass."""
        return _signed(resampled_along(lattice, modes, self.box.shape), self.paired)


LinearField = DrawnField | GivenField


def _signed(modes: ComplexArray, paired: bool) -> ComplexArray:
    return np.negative(modes, out=modes) if paired else modes
