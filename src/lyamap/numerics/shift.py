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
    """Move each cell's mass along the last axis, and spread it by a Gaussian.

    `displacement` and `sigma` are in cells, and `sigma` is capped at `WIDEST`. The mass is assigned
    by cloud-in-cell, in the limit of many pseudo-particles in each cell, so it has no shot noise.
    """
    out = np.zeros(density.shape, np.float32)
    arrays = (np.ascontiguousarray(a, np.float32) for a in (density, displacement, sigma, out))
    _shift(_rounded_ramp(), *(array.reshape(-1, density.shape[-1]) for array in arrays))
    return out


@functools.cache
def _rounded_ramp() -> FloatArray:
    """What convolving the ramp max(x, 0) with a unit Gaussian adds to it, as a table against |x|.

    The table is lowered so that it reaches 0 where the Gaussian is cut.
    """
    x = np.arange(round(TAIL * STEPS) + 1) / STEPS
    gaussian = np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
    both_tails = np.array([math.erfc(u / math.sqrt(2)) for u in x])
    excess = gaussian - x * both_tails / 2
    return np.append(excess - excess[-1], 0).astype(np.float32)


@compiled
def _shift(
    ramp: FloatArray,
    density: FloatArray,
    displacement: FloatArray,
    sigma: FloatArray,
    out: FloatArray,
) -> None:
    """Assign each row's moved mass by cloud-in-cell, and then add the effect of the Gaussian.

    The cloud-in-cell window is the second difference of a ramp. The Gaussian therefore adds the
    second difference of what it adds to a ramp, which is summed in `excess`.
    """
    cells = density.shape[1]
    margin = int(TAIL * WIDEST) + 3
    moved = np.empty(cells + 2 * margin, np.float32)
    excess = np.empty(cells + 2 * margin, np.float32)
    for row in range(len(density)):
        moved[:], excess[:] = 0, 0
        for k in range(cells):
            mass = density[row, k]
            width = min(sigma[row, k], np.float32(WIDEST))
            whole = np.floor(displacement[row, k])
            fraction = displacement[row, k] - whole
            lower = k + int(whole)
            lower = margin + (lower if 0 <= lower < cells else lower % cells)
            moved[lower] += mass - mass * fraction
            moved[lower + 1] += mass * fraction
            reach = np.float32(TAIL) * width
            per_cell = np.float32(STEPS) / max(width, np.float32(1e-6))
            for step in range(math.ceil(fraction - reach), math.floor(fraction + reach) + 1):
                at = min(abs(np.float32(step) - fraction) * per_cell, np.float32(TAIL * STEPS))
                entry = np.uint32(at)
                rise = ramp[entry + np.uint32(1)] - ramp[entry]
                value = ramp[entry] + (at - np.float32(entry)) * rise
                excess[lower + step] += mass * width * value
        target = (1 - margin) % cells
        for k in range(1, len(moved) - 1):
            spread = moved[k] + excess[k - 1] - np.float32(2) * excess[k] + excess[k + 1]
            out[row, target] += max(spread, np.float32(0))
            target = target + 1 if target + 1 < cells else 0
