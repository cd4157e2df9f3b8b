"""Move a density along the periodic line of sight."""

import functools
import math

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.numerics.threads import compiled

TAIL = 3.5  # sigmas at which the Gaussian is cut
DEGREE = 11  # of the polynomial that stands for the rounded ramp, to 1e-6
WIDEST = 4.0  # cells


def shift_columns(density: FloatArray, displacement: FloatArray, sigma: FloatArray) -> FloatArray:
    """Move each cell's mass along the last axis, and spread it by a Gaussian.

    `displacement` and `sigma` are in cells, and `sigma` is capped at `WIDEST`. The mass is assigned
    by cloud-in-cell, in the limit of many pseudo-particles in each cell, so it has no shot noise.
    """
    out = np.empty(density.shape, np.float32)
    arrays = (np.ascontiguousarray(a, np.float32) for a in (density, displacement, sigma, out))
    _shift(_rounded_ramp(), *(array.reshape(-1, density.shape[-1]) for array in arrays))
    return out


@functools.cache
def _rounded_ramp() -> tuple[np.float32, ...]:
    """What convolving the ramp max(x, 0) with a unit Gaussian adds to it, as a polynomial.

    It is lowered so that it reaches 0 where the Gaussian is cut. The coefficients are those of the
    powers of 1 - |x| / `TAIL`, from the highest down to the first.
    """
    x = TAIL * (1 - np.cos(np.linspace(0, np.pi, 100))) / 2
    gaussian = np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
    both_tails = np.array([math.erfc(u / math.sqrt(2)) for u in x])
    excess = gaussian - x * both_tails / 2
    powers = np.vander(1 - x / TAIL, DEGREE + 1)[:, :-1]
    return tuple(np.linalg.lstsq(powers, excess - excess[-1])[0].astype(np.float32))


@compiled
def _shift(
    ramp: tuple[np.float32, ...],
    density: FloatArray,
    displacement: FloatArray,
    sigma: FloatArray,
    out: FloatArray,
) -> None:
    """Assign each row's moved mass by cloud-in-cell, and then add the effect of the Gaussian.

    The cloud-in-cell window is the second difference of a ramp. The Gaussian therefore adds the
    second difference of what it adds to a ramp, which is summed in `excess`. The arithmetic has
    loops of its own, apart from the scattered sums, so that it runs in vector instructions.
    """
    cells = density.shape[1]
    margin = int(TAIL * WIDEST) + 3
    moved = np.empty(cells + 2 * margin, np.float32)
    excess = np.empty(cells + 2 * margin, np.float32)
    lower = np.empty(cells, np.uint32)
    fraction, part = np.empty(cells, np.float32), np.empty(cells, np.float32)
    zero, one, tail = np.float32(0), np.float32(1), np.float32(TAIL)
    for row in range(len(density)):
        moved[:], excess[:] = 0, 0
        reach = 0
        for k in range(cells):
            whole = np.floor(displacement[row, k])
            fraction[k] = displacement[row, k] - whole
            place = k + np.float64(whole)
            place -= cells * np.floor(place / cells)
            lower[k] = margin + min(max(int(np.int32(place)), 0), cells - 1)
            cut = tail * min(sigma[row, k], np.float32(WIDEST))
            reach = max(reach, int(np.int32(np.ceil(cut))))
        for k in range(cells):
            upper = density[row, k] * fraction[k]
            moved[lower[k]] += density[row, k] - upper
            part[k] = upper
        _scatter(part, lower, 1, moved)
        for step in range(1 - reach, 1 + reach):
            for k in range(cells):
                width = min(max(sigma[row, k], np.float32(1e-6)), np.float32(WIDEST))
                within = max(one - abs(np.float32(step) - fraction[k]) / (tail * width), zero)
                value = zero
                for power in range(DEGREE):
                    value = (value + ramp[power]) * within
                part[k] = density[row, k] * width * value
            _scatter(part, lower, step, excess)
        for k in range(len(moved) - 2):
            spread = moved[k + 1] + excess[k] - np.float32(2) * excess[k + 1] + excess[k + 2]
            moved[k + 1] = max(spread, zero)
        for k in range(cells):
            out[row, k] = moved[margin + k]
        above, below = 0, cells - 1
        for k in range(margin - 1):
            out[row, above] += moved[margin + cells + k]
            out[row, below] += moved[margin - 1 - k]
            above = above + 1 if above + 1 < cells else 0
            below = below - 1 if below else cells - 1


@compiled
def _scatter(values: FloatArray, places: IntArray, offset: int, out: FloatArray) -> None:
    for k in range(len(values)):
        out[np.uint64(places[k] + offset)] += values[k]
