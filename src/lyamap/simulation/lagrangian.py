"""The linear field on the particles' lattice, and Lagrangian perturbation theory from it.

Particles start at the corners q of a box's cells, where cloud-in-cell responds linearly to a small
displacement, and move to x = q + D psi_1 + E psi_2. Modes at the lattice's Nyquist wavenumbers have
no defined gradient, and are left out.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.numerics import fourier
from lyamap.numerics.random import stream_key, white_noise
from lyamap.numerics.threads import by_planes, compiled, over_range


def squared_wavenumbers(box: Box) -> FloatArray:
    """k^2 in (h/Mpc)^2 on the octant. It is infinite at k = 0, so that dividing drops the mean."""
    x, y, z = np.ix_(*((box.wavenumbers(axis) ** 2).astype(np.float32) for axis in range(3)))
    squares = x + y + z
    squares[0, 0, 0] = np.inf
    return squares


def drawn_modes(
    lattice: Box, power: Callable[[FloatArray], FloatArray], seed: int, fixed: bool
) -> ComplexArray:
    """The modes of a Gaussian field with a `power` in (Mpc/h)^3 against k in h/Mpc.

    If `fixed`, they keep their random phases but have the rms amplitude.
    """
    indices = [np.arange(cells) for cells in lattice.shape]
    modes = fourier.forward(white_noise(stream_key(seed, "linear field"), indices))
    rms = np.float32(np.sqrt(lattice.cells))
    per_volume = lattice.cells / lattice.volume

    def at_rms(part: ComplexArray) -> ComplexArray:
        return part * (rms / np.maximum(abs(part), np.float32(1e-20)))

    def amplitude(k_squared: FloatArray) -> FloatArray:
        return np.sqrt(per_volume * power(np.sqrt(k_squared, dtype=float)))

    if fixed:
        by_planes(at_rms, modes, out=modes)
    squares = squared_wavenumbers(lattice)
    squares[0, 0, 0] = squares.flat[-1]  # any finite value will do, since the mean is dropped
    gain = by_planes(amplitude, squares, out=squares)
    gain[0, 0, 0] = 0
    for axis, cells in enumerate(lattice.shape):
        np.moveaxis(gain, axis, 0)[(cells + 1) // 2 :] = 0
    return fourier.multiply(modes, gain, modes)


def resampled_modes(lattice: Box, overdensity: FloatArray) -> ComplexArray:
    """The modes that the lattice shares with a field at the cell centres of any mesh of its box."""
    source = fourier.forward(overdensity)
    modes = np.zeros((*lattice.shape[:2], lattice.shape[2] // 2 + 1), np.complex64)
    highest = [(min(pair) - 1) // 2 for pair in zip(lattice.shape, overdensity.shape, strict=True)]
    x, y, z = (np.arange(-top if axis < 2 else 0, top + 1) for axis, top in enumerate(highest))
    to_corner = [
        np.exp(-1j * np.pi * index / n)
        for index, n in zip((x, y, z), overdensity.shape, strict=True)
    ]
    across = np.outer(to_corner[1], to_corner[2]) * (lattice.cells / overdensity.size)
    for i, phase in zip(x, to_corner[0], strict=True):
        modes[i, y, : len(z)] = source[i, y, : len(z)] * (phase * across)
    modes[0, 0, 0] = 0
    return modes


@dataclass(frozen=True, eq=False)
class Flow:
    """Particles' `position` and `motion`, each as (particles, 3) in Mpc/h.

    The motion is the derivative of the position by the growth factor D.
    """

    position: FloatArray
    motion: FloatArray


def second_order(lattice: Box, modes: ComplexArray, cosmology: Cosmology, redshift: float) -> Flow:
    """2LPT for the modes of today's linear overdensity, which are overwritten."""
    first = potential_modes(lattice, modes)
    second = potential_modes(lattice, fourier.forward(_tidal_source(lattice, first)))
    growth = cosmology.growth_factor(redshift)
    second_growth, slope = cosmology.second_order_growth(redshift)
    # In place, `first` becomes the potential of the motion, and `second` that of the displacement.
    by_planes(lambda one, two: one - slope * two, first, second, out=first)
    rest = growth * slope - second_growth
    by_planes(lambda motion, two: growth * motion + rest * two, first, second, out=second)
    position = gradient(lattice, second)
    del second
    return Flow(displaced(lattice, position, 1.0, position), gradient(lattice, first))


def potential_modes(lattice: Box, modes: ComplexArray) -> ComplexArray:
    """Turn an overdensity's modes, in place, into those of the potential of its displacement."""
    return fourier.multiply(modes, 1 / squared_wavenumbers(lattice), modes)


def gradient(lattice: Box, modes: ComplexArray) -> FloatArray:
    """The gradient per Mpc/h of the field with these modes, as (particles, 3)."""
    out = np.empty((*lattice.shape, 3), np.float32)
    for axis in range(3):
        by_planes(lambda part: part, _derivative(lattice, modes, axis), out=out[..., axis])
    return out.reshape(-1, 3)


def displaced(lattice: Box, displacement: FloatArray, factor: float, out: FloatArray) -> FloatArray:
    """Fill `out` with the lattice's points plus `factor` times the `displacement`, in Mpc/h.

    The two arrays may be the same.
    """
    shape = (*lattice.shape, 3)
    displacement = displacement.reshape(shape)
    over_range(_displace, shape[0], displacement, factor, lattice.cell_size, out.reshape(shape))
    return out


def _tidal_source(lattice: Box, potential: ComplexArray) -> FloatArray:
    """The divergence of psi_2: the sum of the principal minors of the potential's Hessian."""
    xx, yy, zz = (_derivative(lattice, potential, axis, axis) for axis in range(3))
    source = by_planes(lambda a, b, c: a * b + (a + b) * c, xx, yy, zz, out=xx)
    del yy, zz
    for axes in ((0, 1), (0, 2), (1, 2)):
        shear = _derivative(lattice, potential, *axes)
        by_planes(lambda total, part: total - part**2, source, shear, out=source)
        del shear
    return source


def _derivative(lattice: Box, modes: ComplexArray, *axes: int) -> FloatArray:
    """The field's derivative along each of `axes` in turn."""
    factors = [np.ones(length, np.complex64) for length in modes.shape]
    for axis in axes:
        cycles = np.fft.fftfreq(lattice.shape[axis])[: modes.shape[axis]]
        cycles = np.where(np.isclose(cycles, -0.5), 0, cycles)  # the Nyquist mode has no gradient
        factors[axis] *= 2j * np.pi / lattice.cell_size[axis] * cycles
    x = factors[0][:, None, None]
    across = np.outer(*factors[1:])
    return fourier.inverse(
        by_planes(lambda part, along: part * along * across, modes, x), lattice.shape
    )


@compiled
def _displace(
    start: int,
    stop: int,
    displacement: FloatArray,
    factor: float,
    spacing: tuple[float, ...],
    out: FloatArray,
) -> None:
    for i in range(start, stop):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                for axis, index in enumerate((i, j, k)):
                    out[i, j, k, axis] = (
                        index * spacing[axis] + factor * displacement[i, j, k, axis]
                    )
