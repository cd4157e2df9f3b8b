"""The scale of a grid's velocities, from the continuity equation on large scales.

There the divergence of the velocity is -a H f times the overdensity. So the density predicts the
line-of-sight velocity, and a wrong unit, a factor of h or a reversed axis shows as a wrong slope.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.numerics import fourier

COARSE_CELL, SMOOTHING = 1.5, 2.0  # Mpc/h
MOST_CELLS = 64  # coarse ones along each axis; of a larger box, a corner is enough
TOLERANCE, SIGMAS = 0.2, 3.2
PATCH = 7.0  # Mpc/h: the side of a region whose misfit is independent of its neighbours'
FACE = 1.2  # Mpc/h: over an open side's length, the error from the matter beyond its faces
FADE = 3.5  # Mpc/h
MODEL_ERROR = 0.04
FAINTEST = 1e-3  # a density that predicts less flow than this, for its contrast, tells nothing


@dataclass(frozen=True)
class VelocityScale:
    """The `ratio` of a grid's velocities to those that its density implies, and its `error`."""

    ratio: float
    error: float

    @property
    def is_precise(self) -> bool:
        """Whether the box is big enough to show an error of `TOLERANCE`."""
        return SIGMAS * self.error <= TOLERANCE


def require_continuity(grid: Grid) -> VelocityScale:
    """Refuse velocities whose scale is clearly wrong; otherwise return what was found."""
    scale = velocity_scale(grid)
    if abs(scale.ratio - 1) > max(TOLERANCE, SIGMAS * scale.error):
        raise InputError(
            f"{grid.source}: dm_velocity_z is {scale.ratio:z.2f} +- {scale.error:.2f} times what "
            "continuity gives for its density.\nStore the peculiar velocity along the last axis in "
            f"km/s, with no factor of h ({grid.cosmology.hubble:g}) or sqrt(a) "
            f"({(1 + grid.redshift) ** -0.5:.2f})."
        )
    return scale


def velocity_scale(grid: Grid) -> VelocityScale:
    """Regress the smoothed line-of-sight velocity gradient on the one that the density predicts."""
    factors = [max(1, round(COARSE_CELL / side)) for side in grid.box.cell_size]
    corner = tuple(slice(MOST_CELLS * factor) for factor in factors)
    density = _coarse(grid["dm_density"][corner], factors)
    velocity = _coarse(grid["dm_velocity_z"][corner], factors)
    if min(density.shape) < 4 or np.ptp(density) == 0:
        return VelocityScale(1.0, math.inf)
    cell = np.multiply(grid.box.cell_size, factors)
    whole = np.equal(np.multiply(density.shape, factors), grid.box.shape)
    periodic = [
        grid.box.periodic and whole[axis] and _joins_up(velocity, axis) for axis in range(3)
    ]

    # Bernardeau's (1992) relation between density and convergence holds well beyond linear theory.
    convergence = density ** np.float32(2 / 3)
    convergence *= 1.5 / convergence.mean() * density.mean() ** (2 / 3)
    cosmology, redshift = grid.cosmology, grid.redshift
    rate = cosmology.growth_rate(redshift) / cosmology.length_per_velocity(redshift)  # a H f
    predicted = _smooth_gradient(
        rate * _velocity_along_z(convergence, cell, periodic), cell, periodic
    )
    found = _smooth_gradient(velocity, cell, periodic)
    if predicted.std() < FAINTEST * rate * cell[2] * convergence.std():
        return VelocityScale(1.0, math.inf)
    ratio = float(np.sum(predicted * found, dtype=float) / np.sum(predicted**2, dtype=float))
    sides = np.multiply(density.shape, cell)
    patches = np.prod(np.maximum(sides / PATCH, 1))
    scatter = float(np.std(found - ratio * predicted) / np.std(predicted) / math.sqrt(patches))
    unseen = np.linalg.norm(np.where(periodic, 0, FACE / sides))
    return VelocityScale(ratio, math.hypot(scatter, unseen, MODEL_ERROR))


def _joins_up(field: FloatArray, axis: int) -> bool:
    """Whether opposite faces are as alike as neighbouring planes, unlike those of a cut-out."""
    planes = np.moveaxis(field, axis, 0)
    across_faces = np.mean((planes[0] - planes[-1]) ** 2)
    between_neighbours = np.mean((planes[1:] - planes[:-1]) ** 2)
    return bool(across_faces <= 2 * between_neighbours)


def _coarse(field: FloatArray, factors: list[int]) -> FloatArray:
    """The field's means over blocks of `factors` cells."""
    nx, ny, nz = np.floor_divide(field.shape, factors)
    a, b, c = factors
    blocks = field[: nx * a, : ny * b, : nz * c].reshape(nx, a, ny, b, nz, c)
    return blocks.sum(axis=1).sum(axis=2).sum(axis=3) / np.float32(a * b * c)


def _velocity_along_z(
    convergence: FloatArray, cell: FloatArray, periodic: list[bool]
) -> FloatArray:
    """The curl-free flow with this convergence. Beyond an open face, a mirror image fades away."""
    nx, ny, nz = convergence.shape
    widths = [(0, 0 if periodic[axis] else convergence.shape[axis]) for axis in range(3)]
    padded = np.pad(convergence - convergence.mean(), widths, "symmetric")
    for axis, index in enumerate(np.ix_(*map(np.arange, padded.shape))):
        last = convergence.shape[axis] - 1
        beyond = np.minimum(index - last, index.size - index).clip(0)
        padded *= np.exp(-beyond * cell[axis] / FADE).astype(np.float32)
    cycles = [*map(fft.fftfreq, padded.shape[:2]), fft.rfftfreq(padded.shape[2])]
    wavenumbers = [(2 * np.pi * cycles[axis] / cell[axis]).astype(np.float32) for axis in range(3)]
    kx, ky, kz = np.ix_(*wavenumbers)
    modes = fourier.forward(padded) * (1j * kz / np.maximum(kx**2 + ky**2 + kz**2, 1e-20))
    return fourier.inverse(modes, padded.shape)[:nx, :ny, :nz]


def _smooth_gradient(velocity: FloatArray, cell: FloatArray, periodic: list[bool]) -> FloatArray:
    from scipy.ndimage import gaussian_filter

    modes = ["wrap" if wraps else "reflect" for wraps in (*periodic[:2], False)]
    smooth = gaussian_filter(np.diff(velocity, axis=2), SMOOTHING / cell, mode=modes, truncate=3)
    return smooth - smooth.mean()
