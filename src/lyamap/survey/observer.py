"""Observe skewers on the sky, some at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LYMAN_ALPHA, Cosmology
from lyamap.core.errors import choose
from lyamap.core.forests import Forests
from lyamap.core.sightlines import continuum_basis
from lyamap.forest.description import Forest
from lyamap.forest.fits import LINES, pixel_variance
from lyamap.forest.tracers import SILICON_VELOCITY_BIAS
from lyamap.numerics.random import stream_key
from lyamap.numerics.threads import in_threads
from lyamap.survey.damping import DAMPED, DampingWings, mean_transmission
from lyamap.survey.pipeline import Continuum, Spectra, Spectrograph, measured_deltas
from lyamap.survey.targets import Exposures, Targets
from lyamap.survey.transmissions import Skewers, silicon_depths

ABSORBERS = {"none": -math.inf, "masked": DAMPED, "kept": math.inf}  # the highest log10 column left
MASK_FLUX = 0.8  # a damped absorber is masked where it lets through less
BATCH = 128  # skewers
REACH = 4.5  # sigmas of the resolution


@dataclass(frozen=True, eq=False)
class Observer:
    """A survey of a light cone that has this `cosmology` and `forest`.

    `absorbers` are "none", "kept", or "masked", in which case damped ones leave a gap and noisier
    wings, and sub-damped ones stay.
    """

    targets: Targets
    cosmology: Cosmology
    forest: Forest
    seed: int
    absorbers: str = "none"
    metals: bool = True
    _responses: dict[tuple[float, ...], Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "absorbers", choose("absorbers", self.absorbers, ABSORBERS))

    def forests(self, skewers: Skewers) -> list[Forests]:
        """The deltas of those skewers that the survey targets, in batches."""
        rows = np.flatnonzero(self.targets.chosen(skewers.quasars, self.seed))
        rows = rows[np.lexsort([skewers.quasars.id[rows], skewers.quasars.redshift[rows]])]
        grid = skewers.wavelength[0], skewers.wavelength[-1], len(skewers.wavelength)
        if grid not in self._responses:
            self._responses[grid] = self._response(skewers.wavelength)

        def observe(first: int) -> Forests:
            return self._batch(skewers, rows[first : first + BATCH], self._responses[grid])

        return [part for part in in_threads(observe, range(0, len(rows), BATCH)) if part.count]

    @cached_property
    def mean_flux(self) -> FloatArray:
        """The flux that hydrogen is expected to leave at each of the targets' wavelengths."""
        redshift = self.targets.wavelength / LYMAN_ALPHA - 1
        absorbers = mean_transmission(redshift, self.cosmology, ABSORBERS[self.absorbers])
        return self.forest.mean_flux_at(redshift) * absorbers

    def _mean_of_metals(self, at: IntArray, source_redshift: FloatArray) -> FloatArray:
        """The flux that silicon is expected to leave in pixels. Only gas before a quasar counts."""
        depth = np.zeros(len(at))
        for gas, mean in self._silicon if self.metals else ():
            depth += mean[at] * (gas[at] < source_redshift)
        return np.exp(-depth)

    @cached_property
    def _silicon(self) -> list[tuple[FloatArray, FloatArray]]:
        """For each line, its gas's redshift and its mean depth at the targets' wavelengths."""
        lines: list[tuple[FloatArray, FloatArray]] = []
        for line in SILICON_VELOCITY_BIAS:
            gas = self.targets.wavelength / LINES[line] - 1
            mean = silicon_depths(self.forest, gas)[line] * (1 - self.forest.mean_flux_at(gas))
            lines.append((gas, mean))
        return lines

    def _batch(self, skewers: Skewers, rows: IntArray, response: Any) -> Forests:
        quasars = skewers.quasars[rows]
        pixels = self.targets.exposures(quasars, self.mean_flux, self.seed)
        wings = self._wings(skewers, rows)
        if self.absorbers == "masked":
            pixels = self._masked(pixels, wings(DAMPED, math.inf), len(rows))
        line, redshift, sigma = pixels.line, pixels.redshift, pixels.sigma
        columns = {"ra": quasars.ra, "dec": quasars.dec, "id": quasars.id}
        columns |= {"source_redshift": quasars.redshift, "continuum_sigma": pixels.continuum_sigma}
        modes, delta = self.targets.continuum_modes, np.zeros(len(line), np.float32)
        if len(line):
            flux = (
                skewers.alpha[rows] * skewers.metals[rows] if self.metals else skewers.alpha[rows]
            )
            spectra = Spectra(flux, skewers.wavelength / LYMAN_ALPHA - 1)
            instrument = Spectrograph(response, sigma, line, pixels.at)
            fit_sigma = np.sqrt(sigma**2 + pixel_variance(redshift))
            fitted = continuum_basis(line, np.log1p(redshift), fit_sigma, modes)
            continuum = Continuum(pixels.continuum_sigma, fitted, fit_sigma)
            rng = np.random.default_rng([stream_key(self.seed, "noise"), abs(int(quasars.id[0]))])
            left = [wings(-math.inf, ABSORBERS[self.absorbers])]
            metals = self._mean_of_metals(pixels.at, quasars.redshift[line])
            mean_flux = self.mean_flux[pixels.at] * metals
            delta[:] = measured_deltas(spectra, left, instrument, continuum, mean_flux, rng)
        forests = Forests(columns, line, redshift, delta, sigma, continuum_modes=modes)
        return forests.select(np.ones(len(line), bool))

    def _wings(self, skewers: Skewers, rows: IntArray) -> Callable[[float, float], DampingWings]:
        """A function that gives these rows' absorbers in a range of log10 column density."""
        ids = skewers.quasars.id[rows]
        own = skewers.absorbers[np.isin(skewers.absorbers.quasar_id, ids)]
        order = np.argsort(ids)
        line = order[np.searchsorted(ids, own.quasar_id, sorter=order)]

        def between(lowest: float, highest: float) -> DampingWings:
            kept = (own.log_column >= lowest) & (own.log_column < highest)
            return DampingWings(line[kept], own.redshift[kept], own.log_column[kept])

        return between

    def _masked(self, pixels: Exposures, damped: DampingWings, count: int) -> Exposures:
        """Dividing out a known profile restores the forest, and raises the noise."""
        wavelength = self.targets.wavelength
        clear = Spectra(np.ones((count, len(wavelength)), np.float32), wavelength / LYMAN_ALPHA - 1)
        transmitted = damped(clear).flux[pixels.line, pixels.at]
        kept = transmitted > MASK_FLUX
        sigma = pixels.sigma[kept] / transmitted[kept]
        places = pixels.line[kept], pixels.at[kept], pixels.redshift[kept]
        return Exposures(*places, sigma, pixels.continuum_sigma)

    def _response(self, samples: FloatArray) -> Any:
        """The matrix from evenly spaced `samples` to pixels, for a Gaussian and a top hat."""
        step, centres = (samples[-1] - samples[0]) / (len(samples) - 1), self.targets.wavelength
        length = self.cosmology.length_per_angstrom(centres / LYMAN_ALPHA - 1)
        # The samples are themselves averages, which supplies some of the top hat.
        width = math.sqrt(max(self.targets.pixel**2 - step**2, step**2 / 100))
        sigma = np.maximum(self.targets.resolution_sigma / length, step / 2)[:, None]
        reach = math.ceil((REACH * sigma.max() + width / 2) / step)
        nearest = np.rint((centres - samples[0]) / step).astype(int)
        index = nearest[:, None] + np.arange(-reach, reach + 1)
        offset = samples[0] + step * index - centres[:, None]
        weight = ndtr((offset + width / 2) / sigma) - ndtr((offset - width / 2) / sigma)
        weight = (weight / weight.sum(axis=1, keepdims=True)).astype(np.float32)
        starts = np.arange(0, index.size + 1, index.shape[1])
        index = index.clip(0, len(samples) - 1)
        return csr_array((weight.ravel(), index.ravel(), starts), (len(centres), len(samples)))
