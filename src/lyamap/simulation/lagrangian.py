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
    """k^2 in (h/Mpc)^2 on the octant, with k = 0 made infinite so that dividing by it drops the mean."""
    x, y, z = np.ix_(*((box.wavenumbers(axis) ** 2).astype(np.float32) for axis in range(3)))
    squares = x + y + z
    squares[0, 0, 0] = np.inf
    return squares


def drawn_modes(
    lattice: Box, power: Callable[[FloatArray], FloatArray], seed: int, fixed: bool
) -> ComplexArray:
    """A Gaussian field with a `power` in (Mpc/h)^3 against k in h/Mpc, or one with its phases and `fixed` sizes."""
    modes = fourier.forward(
        white_noise(stream_key(seed, "linear field"), [np.arange(n) for n in lattice.shape])
    )
    if fixed:
        size = np.float32(np.sqrt(lattice.cells))
        by_planes(
            lambda part: part * (size / np.maximum(abs(part), np.float32(1e-20))), modes, out=modes
        )
    squares, scale = squared_wavenumbers(lattice), lattice.cells / lattice.volume
    squares[0, 0, 0] = squares.flat[-1]
    gain = by_planes(
        lambda part: np.sqrt(scale * power(np.sqrt(part, dtype=float))), squares, out=squares
    )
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
    """Particles' `position`, and its derivative `motion` by the growth factor D, as (particles, 3) in Mpc/h."""

    position: FloatArray
    motion: FloatArray


def second_order(lattice: Box, modes: ComplexArray, cosmology: Cosmology, redshift: float) -> Flow:
    """2LPT for the modes of today's linear overdensity, which are overwritten."""
    first = potential_modes(lattice, modes)
    second = potential_modes(lattice, fourier.forward(_tidal_source(lattice, first)))
    growth, (second_growth, slope) = (
        cosmology.growth_factor(redshift),
        cosmology.second_order_growth(redshift),
    )
    by_planes(lambda one, two: one - slope * two, first, second, out=first)
    by_planes(
        lambda rate, two: growth * rate + (growth * slope - second_growth) * two,
        first,
        second,
        out=second,
    )
    position = gradient(lattice, second)
    del second
    return Flow(displaced(lattice, position, 1.0, position), gradient(lattice, first))


def potential_modes(lattice: Box, modes: ComplexArray) -> ComplexArray:
    """Turn an overdensity's modes, in place, into those of the field whose gradient is the displacement causing it."""
    return fourier.multiply(modes, 1 / squared_wavenumbers(lattice), modes)


def gradient(lattice: Box, modes: ComplexArray) -> FloatArray:
    """The gradient per Mpc/h of the field with these modes, as (particles, 3)."""
    out = np.empty((*lattice.shape, 3), np.float32)
    for axis in range(3):
        by_planes(lambda part: part, _derivative(lattice, modes, axis), out=out[..., axis])
    return out.reshape(-1, 3)


def displaced(lattice: Box, displacement: FloatArray, factor: float, out: FloatArray) -> FloatArray:
    """Fill `out`, which may be `displacement`, with the lattice's points plus `factor` times it, in Mpc/h."""
    shape = (*lattice.shape, 3)
    over_range(
        _displace,
        shape[0],
        displacement.reshape(shape),
        factor,
        lattice.cell_size,
        out.reshape(shape),
    )
    return out


def _tidal_source(lattice: Box, potential: ComplexArray) -> FloatArray:
    """The sum of the principal minors of the potential's Hessian, which is the divergence of psi_2."""
    xx, yy = (_derivative(lattice, potential, axis, axis) for axis in range(2))
    source = by_planes(
        lambda a, b, c: a * b + (a + b) * c, xx, yy, _derivative(lattice, potential, 2, 2), out=xx
    )
    del yy
    for axes in ((0, 1), (0, 2), (1, 2)):
        by_planes(
            lambda total, shear: total - shear**2,
            source,
            _derivative(lattice, potential, *axes),
            out=source,
        )
    return source


def _derivative(lattice: Box, modes: ComplexArray, *axes: int) -> FloatArray:
    """The field's derivative along each of `axes` in turn."""
    factors = [np.ones(length, np.complex64) for length in modes.shape]
    for axis in axes:
        cycles = np.fft.fftfreq(lattice.shape[axis])[: modes.shape[axis]]
        factors[axis] *= (
            2j * np.pi / lattice.cell_size[axis] * np.where(np.isclose(cycles, -0.5), 0, cycles)
        )
    x, across = factors[0][:, None, None], np.outer(*factors[1:])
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
