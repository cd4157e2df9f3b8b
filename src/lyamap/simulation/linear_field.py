"""The modes of the linear overdensity today, on the lattice from which particles start.

The lattice's points are the corners of a box's cells, where cloud-in-cell responds linearly to a small displacement.
Modes at its Nyquist wavenumbers have no defined gradient, and are left out.
"""

from collections.abc import Callable

import numpy as np

from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.box import Box
from lyamap.numerics import fourier
from lyamap.numerics.random import stream_key, white_noise
from lyamap.numerics.threads import by_planes


def squared_wavenumbers(box: Box) -> FloatArray:
    """k^2 in (h/Mpc)^2 on the octant, with k = 0 made infinite so that dividing by it drops the mean."""
    x, y, z = np.ix_(*((box.wavenumbers(axis) ** 2).astype(np.float32) for axis in range(3)))
    squares = x + y + z
    squares[0, 0, 0] = np.inf
    return squares


def drawn_modes(lattice: Box, power: Callable[[FloatArray], FloatArray], seed: int, fixed: bool) -> ComplexArray:
    """A Gaussian field with a `power` in (Mpc/h)^3 against k in h/Mpc, or one with its phases and `fixed` sizes."""
    modes = fourier.forward(white_noise(stream_key(seed, "linear field"), [np.arange(n) for n in lattice.shape]))
    if fixed:
        size = np.float32(np.sqrt(lattice.cells))
        by_planes(lambda part: part * (size / np.maximum(abs(part), np.float32(1e-20))), modes, out=modes)
    squares, scale = squared_wavenumbers(lattice), lattice.cells / lattice.volume
    squares[0, 0, 0] = squares.flat[-1]
    gain = by_planes(lambda part: np.sqrt(scale * power(np.sqrt(part, dtype=float))), squares, out=squares)
    gain[0, 0, 0] = 0
    for axis, cells in enumerate(lattice.shape):
        np.moveaxis(gain, axis, 0)[(cells + 1) // 2 :] = 0
    return fourier.multiply(modes, gain, modes)


def resampled_modes(lattice: Box, overdensity: FloatArray) -> ComplexArray:
    """The modes that a field, sampled at the cell centres of any mesh over the same box, shares with the lattice."""
    source = fourier.forward(overdensity)
    modes = np.zeros((*lattice.shape[:2], lattice.shape[2] // 2 + 1), np.complex64)
    highest = [(min(pair) - 1) // 2 for pair in zip(lattice.shape, overdensity.shape, strict=True)]
    x, y, z = (np.arange(-top if axis < 2 else 0, top + 1) for axis, top in enumerate(highest))
    to_corner = [np.exp(-1j * np.pi * index / n) for index, n in zip((x, y, z), overdensity.shape, strict=True)]
    across = np.outer(to_corner[1], to_corner[2]) * (lattice.cells / overdensity.size)
    for i, phase in zip(x, to_corner[0], strict=True):
        modes[i, y, : len(z)] = source[i, y, : len(z)] * (phase * across)
    modes[0, 0, 0] = 0
    return modes
