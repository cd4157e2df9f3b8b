"""Logarithms and powers in single precision, from series that run in vector instructions.

They are several times faster than NumPy's on processors without AVX-512.
"""

import math

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.numerics.blocks import BLOCK
from lyamap.numerics.threads import compiled, over_range

MANTISSA_BITS, EXPONENT_BIAS = 23, 127
LN_2 = np.float32(math.log(2))
ROOT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
# Both series run from the highest power down.
ARTANH_SERIES = tuple(np.float32(2 / order) for order in (9, 7, 5, 3, 1))
EXP_SERIES = tuple(np.float32(1 / math.factorial(order)) for order in range(6, -1, -1))


def floored_log(values: FloatArray, floor: float, out: FloatArray | None = None) -> FloatArray:
    """log(max(values, 0) + floor), into any contiguous `out`. It may be the values themselves."""
    out = np.empty(values.shape, np.float32) if out is None else out
    flat = np.ascontiguousarray(values, np.float32).ravel()
    over_range(_floored_log, flat.size, flat, np.float32(floor), out.reshape(-1))
    return out


def power(base: FloatArray, exponent: FloatArray) -> FloatArray:
    """The powers of values that are not negative, to 1e-5 or better. 0 counts as 1e-38."""
    out = np.empty(base.shape, np.float32)
    out[...] = exponent
    _raise(np.ascontiguousarray(base, np.float32).ravel(), out.ravel())
    return out


@compiled
def _floored_log(
    start: int, stop: int, values: FloatArray, floor: np.float32, out: FloatArray
) -> None:
    """The values pass through a block, since a loop whose arrays overlap is not vectorised."""
    block = np.empty(BLOCK, np.float32)
    for first in range(start, stop, BLOCK):
        size = min(BLOCK, stop - first)
        for n in range(size):
            block[n] = max(values[np.uint64(first + n)], np.float32(0)) + floor
        for n in range(size):
            out[np.uint64(first + n)] = _log(block[n])


@compiled
def _raise(base: FloatArray, exponent: FloatArray) -> None:
    for n in range(len(base)):
        exponent[n] *= _log(base[n])
    for n in range(len(base)):
        exponent[n] = _exp(exponent[n])


@compiled
def _log(value: np.float32) -> np.float32:
    """The value is 2^n m, with m near 1, and log m = 2 artanh((m - 1) / (m + 1))."""
    bits = np.float32(value).view(np.int32)
    doublings = np.int32(np.int32(bits - ROOT_HALF_BITS) >> MANTISSA_BITS)
    mantissa = np.int32(bits - (doublings << MANTISSA_BITS)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    return np.float32(doublings) * LN_2 + ratio * polynomial(ARTANH_SERIES, ratio * ratio)


@compiled
def _exp(value: np.float32) -> np.float32:
    """The result is 2^n exp(r), with r near 0."""
    value = min(max(value, np.float32(-87)), np.float32(87))
    doublings = np.floor(value * (np.float32(1) / LN_2) + np.float32(0.5))
    scale = np.int32((np.int32(doublings) + EXPONENT_BIAS) << MANTISSA_BITS).view(np.float32)
    return scale * polynomial(EXP_SERIES, value - doublings * LN_2)


@compiled
def polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    """Horner's rule, for coefficients from the highest power down."""
    total = coefficients[0]
    for n in range(1, len(coefficients)):
        total = total * x + coefficients[n]
    return total
