"""The Gaussian field through which a skewer's flux is drawn.

Each node of a lattice across the line of sight has its own stream of noise, and a skewer mixes
those of its four nearest nodes. So close skewers share their small-scale structure, whatever else
is made.
"""

import numpy as np
import scipy.fft

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.numerics.random import AXIS_BITS, QUANTILE_BITS, normal_quantiles, split_mix
from lyamap.numerics.threads import compiled

KNOTS = np.geomspace(0.05, 30, 15)  # h/Mpc, at which a spectrum is given
LATTICE_DISTANCE = 6000.0  # Mpc/h, at which the nodes are 1 Mpc/h apart
SHARED_AREA = (
    1.8  # the integral of two skewers' correlation over their separation, in node spacings
)
STREAM_BITS = 20


def amplitudes(log_power: FloatArray, samples: int, step: float) -> FloatArray:
    """The amplitude of each mode of periodic noise of unit variance, sampled `step` Mpc/h apart.

    `log_power` is the logarithm of its 1D power at the `KNOTS`, up to a constant.
    """
    k = np.maximum(2 * np.pi * np.fft.rfftfreq(samples, step), KNOTS[0])
    power = np.exp(np.interp(np.log(k), np.log(KNOTS), log_power))
    is_real = 2 * np.arange(len(k)) % samples == 0  # such modes keep only their real parts
    variance = np.sum(np.where(is_real, 1, 2) * power) / samples**2
    return np.sqrt(power / variance * np.where(is_real, 1, 0.5)).astype(np.float32)


def skewer_noise(
    key: int, places: FloatArray, stretches: IntArray, amplitude: FloatArray, samples: int
) -> FloatArray:
    """Periodic noise for each of the `places`, which are in node spacings.

    Each row's number among the `stretches` picks its part of the streams, and its row of
    `amplitude`.
    """
    modes = np.empty((len(places), samples // 2 + 1), np.complex64)
    parts = modes.view(np.float32)
    _fill_modes(np.uint64(key), places, stretches, amplitude, normal_quantiles(), parts)
    return scipy.fft.irfft(modes, samples, overwrite_x=True)


@compiled
def _fill_modes(
    key: np.uint64,
    places: FloatArray,
    stretches: IntArray,
    amplitude: FloatArray,
    table: FloatArray,
    out: FloatArray,
) -> None:
    """The four nodes are the corners of the simplex about the place."""
    shift, mask = np.uint64(64 - QUANTILE_BITS), np.uint64(2**QUANTILE_BITS - 1)
    for row in range(len(places)):
        node = np.floor(places[row]).astype(np.int64)
        fraction = places[row] - node
        order = np.argsort(-fraction)
        weights = -np.diff(np.array([1, fraction[order[0]], fraction[order[1]], fraction.min(), 0]))
        weights /= np.sqrt(np.sum(weights**2))
        parts, first = out[row], np.uint64(stretches[row] << STREAM_BITS)
        parts[:] = 0
        for corner in range(4):
            x, y, z = node[0] % 2**AXIS_BITS, node[1] % 2**AXIS_BITS, node[2] % 2**AXIS_BITS
            stream = split_mix(key, np.uint64((((x << AXIS_BITS) + y) << AXIS_BITS) + z))
            weight = np.float32(weights[corner])
            for mode in range(len(parts) // 2):
                bits = split_mix(stream, first + np.uint64(mode))
                parts[2 * mode] += weight * table[bits >> shift]
                parts[2 * mode + 1] += weight * table[(bits >> np.uint64(32)) & mask]
            node[order[min(corner, 2)]] += 1
        for mode in range(len(parts) // 2):
            parts[2 * mode] *= amplitude[stretches[row], mode]
            parts[2 * mode + 1] *= amplitude[stretches[row], mode]
