"""Lyman-alpha optical depth along periodic skewers, with Voigt profiles integrated over pixels."""

import functools
import math
from typing import NamedTuple

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import LYMAN_ALPHA, Cosmology
from lyamap.numerics.threads import compiled, over_range
from lyamap.simulation.hydrogen import BOLTZMANN, HYDROGEN_MASS, MEGAPARSEC

CROSS_SECTION = 0.026540 * 0.4164 * LYMAN_ALPHA * 1e-8  # (pi e^2 / m_e c) f lambda, in cm^3/s
NATURAL_WIDTH = 6.265e8 * LYMAN_ALPHA * 1e-13 / (4 * math.pi)  # the Lorentzian's half width, km/s
FAINTEST = 1e-5  # the optical depth at which a damping wing is cut
TABLE_END, TABLE_STEPS = 8, 1024  # Doppler widths, and entries in each


class Line(NamedTuple):
    """The line's constants, with lengths in pixels."""

    depth: float  # the optical depth of uniform gas with one HI atom per cm^3
    per_velocity: float  # pixels for each km/s
    thermal: float  # the Doppler width squared, for each K
    natural: float  # the Lorentzian's half width
    table: FloatArray

    @classmethod
    def of(cls, pixel: float, cosmology: Cosmology, redshift: float) -> Line:
        """For pixels of `pixel` comoving Mpc/h."""
        expansion = cosmology.hubble_rate(redshift) * cosmology.hubble * 1e5 / MEGAPARSEC
        per_velocity = cosmology.length_per_velocity(redshift) / pixel
        thermal = 2 * BOLTZMANN / HYDROGEN_MASS * 1e-10 * per_velocity**2
        natural = NATURAL_WIDTH * per_velocity
        return cls(CROSS_SECTION / expansion, per_velocity, thermal, natural, _table())


def optical_depth(
    hi: FloatArray, temperature: FloatArray, velocity: FloatArray | None, line: Line
) -> FloatArray:
    """Optical depth along the last axis, for uniform cells that are each one pixel long.

    `hi` is in atoms per proper cm^3, `temperature` in K and `velocity` in km/s. With no velocity,
    the result is in real space.
    """
    depth = np.zeros(hi.shape, np.float32)
    arrays = (hi, temperature, depth.copy() if velocity is None else velocity, depth)
    rows = [np.ascontiguousarray(array, np.float32).reshape(-1, hi.shape[-1]) for array in arrays]
    over_range(_absorb_cells, len(rows[0]), line, *rows)
    return depth


@functools.cache
def _table() -> FloatArray:
    """Two columns from which the Voigt profile is integrated, against distance in Doppler widths.

    To first order in the damping, the profile is a Gaussian less the slope of Dawson's function.
    The columns are the Gaussian's second integral less its asymptote, and the integral of Dawson's
    function.
    """
    from scipy.special import dawsn, erfc

    u = np.arange(TABLE_END * TABLE_STEPS + 1) / TABLE_STEPS
    core = np.exp(-(u**2)) / (2 * math.sqrt(math.pi)) - u * erfc(u) / 2
    wing = np.append(0, np.cumsum(dawsn(u[1:] - 0.5 / TABLE_STEPS))) / TABLE_STEPS
    return np.column_stack([core, wing])


@compiled
def _far_wing(u: float) -> float:
    """The integral of Dawson's function at large u, but for a constant."""
    return 0.5 * math.log(u) - (1 / 8 + 3 / 32 / u**2) / u**2


@compiled
def profile_buffer(pixels: int) -> FloatArray:
    """Room for the widest result of `line_profile`."""
    return np.empty(9 * pixels + 8, np.float32)


@compiled
def line_profile(
    out: FloatArray, line: Line, pixels: int, centre: float, width_squared: float, strength: float
) -> tuple[int, int]:
    """Write each pixel's share of a source one pixel long; return the first pixel and the count.

    Pixel i is centred on i. Source and pixel are both top-hats, so the share is a second difference
    of the profile's second integral. `strength`, the optical depth summed over pixels, sets how far
    the wings are followed.
    """
    width = math.sqrt(max(width_squared, (20 * line.natural) ** 2))
    width = min(width, pixels)  # any wider is flat
    wings = min(math.sqrt(strength * line.natural / (math.pi * FAINTEST)), pixels / 2)
    reach = max((3.0 if strength < width else 4.5) * width + 1, wings)
    first = math.ceil(centre - reach)
    count = math.floor(centre + reach) - first + 1
    table = line.table
    damping = 2 / math.pi * line.natural
    per_pixel = TABLE_STEPS / width
    before = middle = 0.0
    for step in range(-2, count):
        distance = abs(first + step + 1 - centre)
        at = distance * per_pixel
        if at < TABLE_END * TABLE_STEPS:
            low = np.uint32(at)
            high = low + np.uint32(1)
            part = at - low
            core = table[low, 0] + part * (table[high, 0] - table[low, 0])
            wing = table[low, 1] + part * (table[high, 1] - table[low, 1])
        else:
            core = 0.0
            wing = table[-1, 1] + _far_wing(at / TABLE_STEPS) - _far_wing(float(TABLE_END))
        after = distance / 2 + width * core - damping * wing
        out[np.uint32(max(step, 0))] = max(before - 2 * middle + after, 0.0)
        before, middle = middle, after
    return first, count


@compiled
def add_profile(
    depth: FloatArray, row: int, first: int, count: int, profile: FloatArray, strength: float
) -> None:
    """Add `strength` times a profile to one row of skewers, wrapping at its ends."""
    pixels = depth.shape[1]
    weight = np.float32(strength)
    done = 0
    at = first if 0 <= first < pixels else first % pixels
    while done < count:
        run = min(count - done, pixels - at)
        for step in range(run):
            depth[np.uint64(row), np.uint64(at + step)] += weight * profile[np.uint64(done + step)]
        done += run
        at = 0


@compiled
def _absorb_cells(
    start: int,
    stop: int,
    line: Line,
    hi: FloatArray,
    temperature: FloatArray,
    velocity: FloatArray,
    depth: FloatArray,
) -> None:
    pixels = depth.shape[1]
    profile = profile_buffer(pixels)
    for row in range(start, stop):
        for cell in range(pixels):
            strength = line.depth * hi[row, cell]
            centre = cell + line.per_velocity * velocity[row, cell]
            width_squared = line.thermal * temperature[row, cell]
            first, count = line_profile(profile, line, pixels, centre, width_squared, strength)
            add_profile(depth, row, first, count, profile, strength)
