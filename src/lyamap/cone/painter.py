"""From the coarse samples of radial skewers to their transmission and their absorbers."""

from dataclasses import replace

import numpy as np

from lyamap.cone import noise
from lyamap.cone import skewer_model as step
from lyamap.cone.calibration import pixel_length, traced_gains
from lyamap.cone.matter import STEP, growth_terms
from lyamap.cone.skewer_model import GAINS, NOISE, REACH, SkewerModel
from lyamap.cone.universe import Universe
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LIGHT_SPEED
from lyamap.core.sky import directions
from lyamap.forest import tracers
from lyamap.forest.description import Forest
from lyamap.numerics.random import hashed, stream_key, uniform
from lyamap.numerics.threads import in_threads
from lyamap.survey.transmissions import GAS_REDSHIFT, Absorbers, Lines, Quasars, Skewers

HOP = 1024  # pixels from one stretch of noise to the next; each is twice as long
BATCH = 24  # skewers
IONISED = 1000.0  # km/s: a quasar's light leaves no absorber this close in front of it
# Voids fill more of a skewer than of the Lagrangian volume. These terms in the density's variance,
# fitted on periodic boxes, keep the absorbers' bias, velocity bias and number.
ABSORBER_GAINS, ABSORBER_MEAN = (0.66, 1.2), (-0.39, 0.62)


class Painter:
    """A calibrated model along the line of sight of one universe.

    A skewer's coarse samples lie at each `distance`, as far as its `sample_counts`.
    """

    def __init__(self, model: SkewerModel, forest: Forest, universe: Universe) -> None:
        self.model, self.universe = model, universe
        cosmology = universe.cosmology
        gas = cosmology.distance(GAS_REDSHIFT)
        self.distance = np.arange(gas[0] - REACH * STEP, gas[-1] + (REACH + 1) * STEP, STEP)
        self.redshift = cosmology.redshift_at(self.distance)
        self.growth = growth_terms(cosmology, self.redshift)
        self._places = (gas - self.distance[0]) / STEP
        self._gains = model.at(self.redshift)[GAINS]
        self._traced_gains = traced_gains(self._gains, forest.biases(self.redshift)[1])
        self._stretch = model.at(GAS_REDSHIFT)[: NOISE.start].astype(np.float32)
        middles = GAS_REDSHIFT[0] + HOP * np.diff(GAS_REDSHIFT[:2]) * np.arange(len(gas) // HOP + 2)
        self._amplitudes = np.array(
            [
                noise.amplitudes(model.at(z)[NOISE], 2 * HOP, pixel_length(cosmology, z))
                for z in middles
            ]
        )
        self._window = np.sin(np.pi * (np.arange(2 * HOP) + 0.5) / (2 * HOP)).astype(np.float32)
        self._lines = Lines(forest)
        per_length = cosmology.hubble_rate(self.redshift) / LIGHT_SPEED
        self._absorber_rate = tracers.absorber_counts(self.redshift, cosmology) * per_length * STEP

    def sample_counts(self, quasars: Quasars) -> IntArray:
        """How many samples each skewer needs."""
        counts = np.searchsorted(self.redshift, quasars.redshift) + REACH
        return np.minimum(counts, len(self.distance))

    def skewers(self, quasars: Quasars, samples: FloatArray, starts: IntArray) -> Skewers:
        """The skewers whose traced `samples` begin at these rows."""
        skewers = Skewers.clear(quasars)
        counts = self.sample_counts(quasars)
        order = np.argsort(counts, kind="stable")

        def paint(first: int) -> Absorbers:
            rows = order[first : first + BATCH]
            along = np.minimum(np.arange(counts[rows[-1]]), counts[rows, None] - 1)
            own = samples[starts[rows, None] + along]
            values = step.properties(own, STEP, periodic=False)
            self._lines.fill(skewers, rows, *self._fluxes(quasars[rows], values))
            return self._absorbers(quasars[rows], values, own[..., 2])

        absorbers = Absorbers.joined(in_threads(paint, range(0, len(quasars), BATCH)))
        in_order = np.lexsort([absorbers.redshift, absorbers.quasar_id])
        return replace(skewers, absorbers=absorbers[in_order])

    def _fluxes(self, quasars: Quasars, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The flux of the gas in front of these quasars, and the flux that silicon traces."""
        pixels = max(int(np.searchsorted(GAS_REDSHIFT, quasars.redshift.max())), 1)
        normal = self._noise(directions(quasars.ra, quasars.dec), pixels)

        def flux(gains: FloatArray, normal: FloatArray) -> FloatArray:
            coarse = step.weighted_sum(gains[:, : values.shape[2]], values)
            log_depth = self.model.log_depth(step.resampled(coarse, self._places[:pixels]), normal)
            return step.stretched_flux(log_depth, self._stretch[:, :pixels])

        return flux(self._gains, normal.copy()), flux(self._traced_gains, normal)

    def _noise(self, direction: FloatArray, pixels: int) -> FloatArray:
        """Stretches of noise fade into each other, so its spectrum can change with redshift."""
        count, hops = len(direction), -(-pixels // HOP)
        places = np.repeat(noise.LATTICE_DISTANCE * direction, hops + 1, axis=0)
        stretches = np.tile(np.arange(hops + 1), count)
        key = stream_key(self.universe.seed, "skewers")
        parts = noise.skewer_noise(key, places, stretches, self._amplitudes, 2 * HOP)
        parts = (parts * self._window).reshape(count, hops + 1, 2, HOP)
        joined = (parts[:, :-1, 1] + parts[:, 1:, 0]).reshape(count, -1)
        return np.ascontiguousarray(joined[:, :pixels])

    def _absorbers(self, quasars: Quasars, values: FloatArray, speed: FloatArray) -> Absorbers:
        """Absorbers favour dense places, and crowd where velocities converge."""
        seed, cosmology = self.universe.seed, self.universe.cosmology
        samples = values.shape[2]
        variance = (self.universe.smooth_sigma * self.growth[:samples, 0]) ** 2
        weight = absorber_weight(values, variance)
        skewer_keys = hashed(stream_key(seed, "absorbers"), quasars.id)
        keys: IntArray = np.add.outer(skewer_keys, np.arange(samples, dtype=np.uint64))
        chance = self._absorber_rate[:samples] * weight
        row, sample = np.nonzero(uniform(stream_key(seed, "absorber counts"), keys) < chance)
        keys = keys[row, sample]
        jitter = uniform(stream_key(seed, "absorber places"), keys) - 0.5
        distance = self.distance[sample] + STEP * jitter
        absorbers = Absorbers(
            cosmology.redshift_at(distance - speed[row, sample]),
            cosmology.redshift_at(distance),
            tracers.log_column(uniform(stream_key(seed, "absorber columns"), keys)),
            quasars.id[row],
            (keys >> np.uint64(1)).astype(np.int64),
        )
        redshift = absorbers.redshift
        furthest = (1 + quasars.redshift[row]) * (1 - IONISED / LIGHT_SPEED) - 1
        return absorbers[(redshift >= GAS_REDSHIFT[0]) & (redshift < furthest)]


def absorber_weight(values: FloatArray, variance: FloatArray) -> FloatArray:
    """The density of absorbers over its mean, given the `variance` of the smoothed density."""
    gain = tracers.ABSORBER_BIAS * (1 + ABSORBER_GAINS[0] * variance)
    crowding = np.maximum(1 + (1 + ABSORBER_GAINS[1] * variance) * values[3], 0)
    mean = np.exp(variance * (ABSORBER_MEAN[0] + ABSORBER_MEAN[1] * variance))
    return np.exp((gain * values[1]).astype(np.float32)) * crowding / mean
