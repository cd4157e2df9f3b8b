"""Move a density along the periodic line of sight."""

import functools
import math

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.numerics.threads import compiled

TAIL = 3.5  # sigmas at which the Gaussian is cut
STEPS = 256  # table entries per sigma
WIDEST = 4.0  # cells


def shift_columns(density: FloatArray, displacement: FloatArray, sigma: FloatArray) -> FloatArray:
    """Move each cell's mass along the last axis, spread it by a Gaussian, and assign it by cloud-in-cell.

    `displacement` and `sigma` are in cells, and `sigma` is capped at `WIDEST`. This is the limit of many
    pseudo-particles in each cell, so it has no shot noise.
    """
    out = np.zeros(density.shape, np.float32)
    arrays = (np.ascontiguousarray(a, np.float32) for a in (density, displacement, sigma, out))
    _shift(_rounded_ramp(), *(array.reshape(-1, density.shape[-1]) for array in arrays))
    return out


@functools.cache
def _rounded_ramp() -> FloatArray:
    """What convolving max(x, 0) with a unit Gaussian adds to it, against |x|, lowered to reach 0 at the cut."""
    x = np.arange(round(TAIL * STEPS) + 1) / STEPS
    excess = (
        np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
        - x * np.array([math.erfc(u / math.sqrt(2)) for u in x]) / 2
    )
    return np.append(excess - excess[-1], 0).astype(np.float32)


@compiled
def _shift(
    ramp: FloatArray,
    density: FloatArray,
    displacement: FloatArray,
    sigma: FloatArray,
    out: FloatArray,
) -> None:
    """The cloud-in-cell window is the second difference of a ramp, so the Gaussian's effect is that of its excess."""
    cells = density.shape[1]
    margin = int(TAIL * WIDEST) + 3
    moved, excess = (
        np.empty(cells + 2 * margin, np.float32),
        np.empty(cells + 2 * margin, np.float32),
    )
    for row in range(len(density)):
        moved[:], excess[:] = 0, 0
        for k in range(cells):
            mass, width = density[row, k], min(sigma[row, k], np.float32(WIDEST))
            whole = np.floor(displacement[row, k])
            fraction, lower = displacement[row, k] - whole, k + int(whole)
            lower = margin + (lower if 0 <= lower < cells else lower % cells)
            moved[lower] += mass - mass * fraction
            moved[lower + 1] += mass * fraction
            reach, per_cell = (
                np.float32(TAIL) * width,
                np.float32(STEPS) / max(width, np.float32(1e-6)),
            )
            for step in range(math.ceil(fraction - reach), math.floor(fraction + reach) + 1):
                at = min(abs(np.float32(step) - fraction) * per_cell, np.float32(TAIL * STEPS))
                entry = np.uint32(at)
                value = ramp[entry] + (at - np.float32(entry)) * (
                    ramp[entry + np.uint32(1)] - ramp[entry]
                )
                excess[lower + step] += mass * width * value
        target = (1 - margin) % cells
        for k in range(1, len(moved) - 1):
            out[row, target] += max(
                moved[k] + excess[k - 1] - np.float32(2) * excess[k] + excess[k + 1], np.float32(0)
            )
            target = target + 1 if target + 1 < cells else 0
