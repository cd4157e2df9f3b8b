"""Seeds, and random numbers that depend only on a seed and a cell's place in the whole box."""

import functools
import secrets
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.numerics.threads import compiled, over_range

QUANTILE_BITS = 16
AXIS_BITS = 21


def settle_seed(seed: int | None) -> int:
    """The given seed once checked, or a fresh one."""
    if seed is None:
        return secrets.randbits(32)
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed is {seed}. Give a whole number from 0 to 2^63 - 1.")
    return int(seed)


def stream_key(seed: int, label: str) -> int:
    """A 64-bit key for the stream of numbers that `label` names within a seed."""
    sequence = np.random.SeedSequence(seed, spawn_key=[zlib.crc32(label.encode())])
    return int(sequence.generate_state(1, np.uint64)[0])


@functools.cache
def normal_quantiles() -> FloatArray:
    """The standard normal's values at the middles of 2^16 equally likely intervals."""
    from scipy.special import ndtri

    return ndtri((np.arange(2**QUANTILE_BITS) + 0.5) / 2**QUANTILE_BITS).astype(np.float32)


def white_noise(key: int, indices: Sequence[IntArray]) -> FloatArray:
    """Independent standard normals for the cells with these global indices along x, y and z."""
    x, y, z = (
        np.asarray(index, np.uint64) << np.uint64(AXIS_BITS * (2 - axis))
        for axis, index in enumerate(indices)
    )
    noise = np.empty((len(x), len(y), len(z)), np.float32)
    over_range(_fill_noise, len(x), np.uint64(key), x, y, z, normal_quantiles(), noise)
    return noise


def hashed(key: int, counters: IntArray) -> NDArray[np.uint64]:
    """A random 64-bit number for each counter."""
    flat = np.ascontiguousarray(counters).astype(np.uint64).ravel()
    return _hash_all(np.uint64(key), flat).reshape(np.shape(counters))


def uniform(key: int, counters: IntArray) -> FloatArray:
    """A random number from 0 to 1 for each counter."""
    return (hashed(key, counters) >> np.uint64(11)) * 2.0**-53


@compiled
def split_mix(key: np.uint64, counter: np.uint64) -> np.uint64:
    """The SplitMix64 generator (Steele, Lea & Flood 2014), read at any place."""
    state = key + counter * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


@compiled
def _hash_all(key: np.uint64, counters: NDArray[np.uint64]) -> NDArray[np.uint64]:
    out = np.empty_like(counters)
    for n in range(len(counters)):
        state = split_mix(key, counters[n])
        out[n] = state ^ (state >> np.uint64(31))
    return out


@compiled
def _fill_noise(
    start: int,
    stop: int,
    key: np.uint64,
    x: IntArray,
    y: IntArray,
    z: IntArray,
    table: FloatArray,
    out: FloatArray,
) -> None:
    """Each cell's counter packs its indices."""
    for i in range(start, stop):
        for j in range(len(y)):
            row = out[i, j]
            for k in range(len(z)):
                state = split_mix(key, x[i] + y[j] + z[k])
                row[k] = table[state >> np.uint64(64 - QUANTILE_BITS)]
