"""Lagrangian perturbation theory: x = q + D psi_1 + E psi_2, for particles that start at a lattice's points q."""

from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.core.linear_theory import growth_factor, second_order_growth
from lyamap.numerics import fourier
from lyamap.numerics.threads import by_planes, compiled, over_range
from lyamap.simulation.linear_field import squared_wavenumbers


@dataclass(frozen=True, eq=False)
class Flow:
    """Particles' `position`, and its derivative `motion` by the growth factor D, as (particles, 3) in Mpc/h."""

    position: FloatArray
    motion: FloatArray


def second_order(lattice: Box, modes: ComplexArray, cosmology: Cosmology, redshift: float) -> Flow:
    """2LPT for the modes of today's linear overdensity, which are overwritten."""
    first = potential_modes(lattice, modes)
    second = potential_modes(lattice, fourier.forward(_tidal_source(lattice, first)))
    growth, (second_growth, slope) = growth_factor(cosmology, redshift), second_order_growth(cosmology, redshift)
    by_planes(lambda one, two: one - slope * two, first, second, out=first)
    by_planes(lambda rate, two: growth * rate + (growth * slope - second_growth) * two, first, second, out=second)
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
    over_range(_displace, shape[0], displacement.reshape(shape), factor, lattice.cell_size, out.reshape(shape))
    return out


def _tidal_source(lattice: Box, potential: ComplexArray) -> FloatArray:
    """The sum of the principal minors of the potential's Hessian, which is the divergence of psi_2."""
    xx, yy = (_derivative(lattice, potential, axis, axis) for axis in range(2))
    source = by_planes(lambda a, b, c: a * b + (a + b) * c, xx, yy, _derivative(lattice, potential, 2, 2), out=xx)
    del yy
    for axes in ((0, 1), (0, 2), (1, 2)):
        by_planes(lambda total, shear: total - shear**2, source, _derivative(lattice, potential, *axes), out=source)
    return source


def _derivative(lattice: Box, modes: ComplexArray, *axes: int) -> FloatArray:
    """The field's derivative along each of `axes` in turn."""
    factors = [np.ones(length, np.complex64) for length in modes.shape]
    for axis in axes:
        cycles = np.fft.fftfreq(lattice.shape[axis])[: modes.shape[axis]]
        factors[axis] *= 2j * np.pi / lattice.cell_size[axis] * np.where(np.isclose(cycles, -0.5), 0, cycles)
    x, across = factors[0][:, None, None], np.outer(*factors[1:])
    return fourier.inverse(by_planes(lambda part, along: part * along * across, modes, x), lattice.shape)


@compiled
def _displace(
    start: int, stop: int, displacement: FloatArray, factor: float, spacing: tuple[float, ...], out: FloatArray
) -> None:
    for i in range(start, stop):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                for axis, index in enumerate((i, j, k)):
                    out[i, j, k, axis] = index * spacing[axis] + factor * displacement[i, j, k, axis]
