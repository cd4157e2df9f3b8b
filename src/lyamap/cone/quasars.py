"""Quasars in a tile of matter.

They form with equal chances wherever the smoothed linear density is above a threshold, which is set
to give their bias, and then move with the flow. So their numbers are bounded, and their
redshift-space distortions are the matter's own.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from lyamap.cone import matter as channels
from lyamap.cone.matter import CELL, Matter, growth_terms
from lyamap.cone.universe import CORE, MARGIN, Universe, first_node
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LIGHT_SPEED
from lyamap.core.sky import angles
from lyamap.forest.fits import HIGHEST_REDSHIFT, LOWEST_REDSHIFT
from lyamap.forest.tracers import quasar_bias, quasar_counts, quasar_density
from lyamap.numerics.random import stream_key, uniform
from lyamap.numerics.threads import compiled
from lyamap.survey.transmissions import Quasars

FURTHEST_MOVE = 35.0  # Mpc/h, in redshift space
CELL_BITS, REPEAT_BITS = 14, 8  # of an ID: for each axis of the host cell, and within that cell
MOST_DENSITY = 20_000.0  # in each square degree


@dataclass(frozen=True, eq=False)
class QuasarRates:
    """At each whole Mpc/h of distance, the threshold and the mean count in a cell above it."""

    universe: Universe
    threshold: FloatArray
    rate: FloatArray

    @classmethod
    def of(cls, universe: Universe, density: float) -> QuasarRates:
        """The rates for this many quasars in each square degree, from z = 1.8 to 4."""
        cosmology = universe.cosmology
        near, far = cosmology.distance(np.array([LOWEST_REDSHIFT, HIGHEST_REDSHIFT]))
        distance = np.arange(1, far + FURTHEST_MOVE + 2)
        redshift = cosmology.redshift_at(distance)
        sigma = universe.smooth_sigma
        # The Lagrangian bias of a threshold is the mean of the density above it, over its variance.
        heights = np.linspace(-3, 6, 901)
        means = np.exp(-(heights**2) / 2) / math.sqrt(2 * math.pi) / ndtr(-heights)
        wanted = (quasar_bias(redshift) - 1) * sigma * cosmology.growth_factor(redshift)
        height = np.interp(wanted, means, heights)
        per_length = quasar_counts(redshift) * cosmology.hubble_rate(redshift) / LIGHT_SPEED
        per_volume = per_length * density / quasar_density() / np.radians(distance) ** 2
        rate = per_volume * CELL**3 / ndtr(-height) * (distance > near - FURTHEST_MOVE)
        rate[-1] = 0
        return cls(universe, np.append(np.inf, height * sigma), np.append(0, rate))

    def in_tile(self, matter: Matter, index: IntArray, error: float) -> tuple[Quasars, FloatArray]:
        """A tile's quasars, with redshift errors of `error` km/s, and their Lagrangian places."""
        seed, cosmology = self.universe.seed, self.universe.cosmology
        own = slice(MARGIN, MARGIN + CORE)
        density = matter.nodes[own, own, own, channels.SMOOTH_DENSITY]
        cells, rate = _above(density, first_node(index), self.threshold, self.rate)
        x, y, z = (cells + 2 ** (CELL_BITS - 1)).T
        first_id = ((x << 2 * CELL_BITS) + (y << CELL_BITS) + z) << REPEAT_BITS
        count = _poisson(rate, uniform(stream_key(seed, "quasars"), first_id))
        hosts = np.flatnonzero(count).repeat(count[count > 0])
        ids = first_id[hosts] + np.arange(len(hosts)) - np.searchsorted(hosts, hosts)
        jitter = [uniform(stream_key(seed, f"quasar {axis}"), ids) - 0.5 for axis in "xyz"]
        start = CELL * (cells[hosts] + np.column_stack(jitter))

        growth = growth_terms(cosmology, cosmology.redshift_at(np.linalg.norm(start, axis=1)))
        at = matter.at(start)
        first, second = at[:, channels.FIRST], at[:, channels.SECOND]
        place = start + growth[:, [0]] * first + growth[:, [1]] * second
        distance = np.linalg.norm(place, axis=1)
        speed = (
            np.sum((growth[:, [2]] * first + growth[:, [3]] * second) * place, axis=1) / distance
        )
        redshift = cosmology.redshift_at(distance + speed)
        is_seen = (redshift >= LOWEST_REDSHIFT) & (redshift <= HIGHEST_REDSHIFT)
        normal = ndtri(uniform(stream_key(seed, "redshift errors"), ids)).clip(-5, 5)
        redshift += (1 + redshift) * error / LIGHT_SPEED * normal
        quasars = Quasars(*angles(place), redshift, cosmology.redshift_at(distance), ids)
        return quasars[is_seen], start[is_seen]


def _poisson(mean: FloatArray, rank: FloatArray) -> IntArray:
    """The Poisson count at each rank. A higher mean only ever adds to it."""
    count = np.zeros(len(mean), np.int64)
    term = np.exp(-mean)
    rest, active = rank - term, np.arange(len(mean))
    for number in range(1, 2**REPEAT_BITS):
        is_more = rest > 0
        active, rest, term = active[is_more], rest[is_more], term[is_more]
        if not len(active):
            break
        count[active] = number
        term = term * mean[active] / number
        rest = rest - term
    return count


@compiled
def _above(
    density: FloatArray, first: IntArray, threshold: FloatArray, rate: FloatArray
) -> tuple[IntArray, FloatArray]:
    """The global indices of the cells above their threshold, and the mean count in each."""
    cells, rates = np.empty((density.size, 3), np.int64), np.empty(density.size)
    lowest, found = threshold[rate > 0].min(), 0
    for i in range(density.shape[0]):
        for j in range(density.shape[1]):
            for k in range(density.shape[2]):
                if density[i, j, k] > lowest:
                    x, y, z = first[0] + i, first[1] + j, first[2] + k
                    shell = min(int(CELL * math.sqrt(x * x + y * y + z * z) + 0.5), len(rate) - 1)
                    if density[i, j, k] > threshold[shell] and rate[shell] > 0:
                        cells[found, 0], cells[found, 1], cells[found, 2] = x, y, z
                        rates[found] = rate[shell]
                        found += 1
    return cells[:found].copy(), rates[:found].copy()
