"""The linear field on the particles' lattice, and Lagrangian perturbation theory from it.

Particles start at the corners q of a box's cells, where cloud-in-cell responds linearly to a small
displacement, and move to x = q + D psi_1 + E psi_2. Modes at the lattice's Nyquist wavenumbers have
no defined gradient, and are left out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from lyamap.core.arrays import Array, ComplexArray, FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.numerics import fourier
from lyamap.numerics.random import stream_key, white_noise
from lyamap.numerics.threads import by_planes, compiled, over_range

Power = Callable[[FloatArray], FloatArray]  # in (Mpc/h)^3, against k in h/Mpc
EVERY = slice(None)


def squared_wavenumbers(box: Box, rows: IntArray | slice = EVERY) -> FloatArray:
    """k^2 in (h/Mpc)^2 on the octant, or on its `rows` of ky.

    It is infinite at k = 0, so that dividing drops the mean.
    """
    along = [(box.wavenumbers(axis) ** 2).astype(np.float32) for axis in range(3)]
    x, y, z = np.ix_(along[0], along[1][rows], along[2])
    squares = x + y + z
    squares[0, y.ravel() == 0, 0] = np.inf
    return squares


def drawn_modes(lattice: Box, power: Power, seed: int, fixed: bool) -> ComplexArray:
    """The modes of a Gaussian field with this `power`.

    If `fixed`, they keep their random phases but have the rms amplitude.
    """
    modes = fourier.forward(linear_noise(lattice, seed))
    if fixed:
        fix_amplitudes(lattice, modes)
    return fourier.multiply(modes, noise_gain(lattice, power), modes)


def linear_noise(lattice: Box, seed: int, planes: slice = EVERY) -> FloatArray:
    """The white noise from which a seed's linear field is made, in these `planes` of x."""
    x, y, z = (np.arange(cells) for cells in lattice.shape)
    return white_noise(stream_key(seed, "linear field"), (x[planes], y, z))


def fix_amplitudes(lattice: Box, modes: ComplexArray) -> None:
    """Give modes of white noise their rms amplitude."""
    rms = np.float32(np.sqrt(lattice.cells))

    def at_rms(part: ComplexArray) -> ComplexArray:
        return part * (rms / np.maximum(abs(part), np.float32(1e-20)))

    by_planes(at_rms, modes, out=modes)


def noise_gain(lattice: Box, power: Power, rows: IntArray | slice = EVERY) -> FloatArray:
    """The gain that gives white noise this `power`, on the octant or on its `rows` of ky."""
    per_volume = lattice.cells / lattice.volume

    def amplitude(k_squared: FloatArray) -> FloatArray:
        return np.sqrt(per_volume * power(np.sqrt(k_squared, dtype=float)))

    squares = squared_wavenumbers(lattice, rows)
    is_mean = np.isinf(squares[0])
    squares[0, is_mean] = 1  # any finite value will do, since the mean is dropped
    gain = by_planes(amplitude, squares, out=squares)
    gain[0, is_mean] = 0
    x, y, z = (2 * np.arange(cells // 2 + 1) == cells for cells in lattice.shape)
    gain[x] = gain[:, y[rows]] = gain[:, :, z] = 0
    return gain


def shared_waves(shape: tuple[int, ...], other: tuple[int, ...]) -> list[IntArray]:
    """The signed indices, along each axis, of the modes that two meshes of one box both have."""
    highest = [(min(pair) - 1) // 2 for pair in zip(shape, other, strict=True)]
    return [np.arange(-top if axis < 2 else 0, top + 1) for axis, top in enumerate(highest)]


def resampled_modes(lattice: Box, overdensity: FloatArray) -> ComplexArray:
    """The modes that the lattice shares with a field at the cell centres of any mesh of its box."""
    shape = overdensity.shape
    modes = resampled_across(lattice, fourier.forward(overdensity), shape)
    modes = resampled_along(lattice, modes, shape)
    modes[0, 0, 0] = 0
    return modes


def resampled_across(lattice: Box, source: ComplexArray, shape: tuple[int, ...]) -> ComplexArray:
    """The part of `resampled_modes` that acts on ky and kz, for a field of this `shape`."""
    _, y, z = shared_waves(lattice.shape, shape)
    modes = np.zeros((len(source), lattice.shape[1], lattice.shape[2] // 2 + 1), np.complex64)
    factor = np.outer(_to_corner(y, shape[1]), _to_corner(z, shape[2]))
    for plane, given in zip(modes, source, strict=True):
        plane[y, : len(z)] = given[y, : len(z)] * factor
    return modes


def resampled_along(lattice: Box, source: ComplexArray, shape: tuple[int, ...]) -> ComplexArray:
    """The rest of it, which acts on kx and sets the scale."""
    x, _, _ = shared_waves(lattice.shape, shape)
    modes = np.zeros((lattice.shape[0], *source.shape[1:]), np.complex64)
    scale = np.float32(lattice.cells / math.prod(shape))
    for i, phase in zip(x, _to_corner(x, shape[0]), strict=True):
        modes[i] = source[i] * (phase * scale)
    return modes


def _to_corner(index: IntArray, cells: int) -> ComplexArray:
    """The phases that move these waves by half a cell."""
    return np.exp(-1j * np.pi * index / cells).astype(np.complex64)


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
    source = tidal_source(partial(_derivative, lattice, first))
    second = potential_modes(lattice, fourier.forward(source))
    del source
    combine_orders(first, second, cosmology, redshift)
    position = gradient(lattice, second)
    del second
    return Flow(displaced(lattice, position, 1.0, position), gradient(lattice, first))


def combine_orders(first: Array, second: Array, cosmology: Cosmology, redshift: float) -> None:
    """In place, make the motion of the `first` order, and the displacement of the `second`.

    They are the gradients of the potentials of the overdensity and of the `tidal_source`, or those
    potentials themselves.
    """
    growth = cosmology.growth_factor(redshift)
    second_growth, slope = cosmology.second_order_growth(redshift)
    by_planes(lambda one, two: one - slope * two, first, second, out=first)
    rest = growth * slope - second_growth
    by_planes(lambda motion, two: growth * motion + rest * two, first, second, out=second)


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
    geometry = lattice.origin, lattice.cell_size
    over_range(_displace, shape[0], displacement, factor, *geometry, out.reshape(shape))
    return out


def tidal_source(derivative: Callable[..., FloatArray]) -> FloatArray:
    """The divergence of psi_2: the sum of the principal minors of the potential's Hessian.

    `derivative` gives the potential's, along each of the axes that it is called with.
    """
    xx, yy, zz = (derivative(axis, axis) for axis in range(3))
    source = by_planes(lambda a, b, c: a * b + (a + b) * c, xx, yy, zz, out=xx)
    del yy, zz
    for axes in ((0, 1), (0, 2), (1, 2)):
        shear = derivative(*axes)
        by_planes(lambda total, part: total - part**2, source, shear, out=source)
        del shear
    return source


def derivative_factors(lattice: Box, *axes: int) -> tuple[ComplexArray, ComplexArray]:
    """The gains on kx, and on ky and kz, that take a derivative along each of `axes` in turn."""
    nx, ny, nz = lattice.shape
    factors = [np.ones(length, np.complex64) for length in (nx, ny, nz // 2 + 1)]
    for axis in axes:
        cycles = np.fft.fftfreq(lattice.shape[axis])[: len(factors[axis])]
        cycles = np.where(np.isclose(cycles, -0.5), 0, cycles)  # the Nyquist mode has no gradient
        factors[axis] *= 2j * np.pi / lattice.cell_size[axis] * cycles
    return factors[0][:, None, None], np.outer(*factors[1:])


def _derivative(lattice: Box, modes: ComplexArray, *axes: int) -> FloatArray:
    """The field's derivative along each of `axes` in turn."""
    x, across = derivative_factors(lattice, *axes)
    return fourier.inverse(
        by_planes(lambda part, along: part * along * across, modes, x), lattice.shape
    )


@compiled
def _displace(
    start: int,
    stop: int,
    displacement: FloatArray,
    factor: float,
    origin: tuple[float, ...],
    spacing: tuple[float, ...],
    out: FloatArray,
) -> None:
    for i in range(start, stop):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                for axis, index in enumerate((i, j, k)):
                    point = origin[axis] + index * spacing[axis]
                    out[i, j, k, axis] = point + factor * displacement[i, j, k, axis]
