"""The one route from flux to data: contaminants, then the instrument, then the continuum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray

CONTINUUM_LIMIT = 0.6


@dataclass(frozen=True, eq=False)
class Spectra:
    """Transmitted `flux` as (sightlines, samples), evenly sampled along each sightline.

    On the sky they have a `redshift`, which broadcasts to the flux. `periodic` ones join up.
    """

    flux: FloatArray
    redshift: FloatArray | None = None
    periodic: bool = False


Contaminant = Callable[[Spectra], Spectra]
"""Anything that changes the light before it reaches the telescope."""


@dataclass(frozen=True, eq=False)
class Instrument:
    """A spectrograph with a Gaussian `resolution`, in samples, and noise `sigma` in each delta.

    Each pixel lies on the sightline `line`, at the sample `at`, which need not be whole. With no
    `at`, every sample is a pixel.
    """

    resolution: float
    sigma: FloatArray
    line: IntArray
    at: FloatArray | None = None

    def pixels(self, spectra: Spectra) -> FloatArray:
        """The flux in each pixel, before noise. Spectra are mirrored at any open ends."""
        flux = spectra.flux
        loop = flux if spectra.periodic else np.concatenate([flux, flux[:, ::-1]], axis=1)
        period = loop.shape[1]
        k = 2 * np.pi * np.fft.rfftfreq(period)
        gain = np.exp(-0.5 * (k * self.resolution) ** 2)
        smooth = np.fft.irfft(np.fft.rfft(loop) * gain, period)
        if self.at is None:
            return smooth[:, : flux.shape[1]].ravel()
        lower, fraction = np.divmod(self.at, 1)
        before = smooth[self.line, lower.astype(int) % period]
        after = smooth[self.line, (lower.astype(int) + 1) % period]
        return before + fraction * (after - before)


@dataclass(frozen=True, eq=False)
class Spectrograph:
    """An instrument whose resolution varies: its sparse `response` takes samples to a grid.

    Each pixel lies on the sightline `line`, at the place `at` of that grid, with noise `sigma`.
    """

    response: Any
    sigma: FloatArray
    line: IntArray
    at: IntArray

    def pixels(self, spectra: Spectra) -> FloatArray:
        """The flux in each pixel, before noise."""
        first, last = self.at.min(), self.at.max() + 1
        response = self.response[first:last]
        seen = slice(response.indices.min(), response.indices.max() + 1)
        grid = response[:, seen] @ np.ascontiguousarray(spectra.flux[:, seen].T)
        return grid[self.at - first, self.line]


@dataclass(frozen=True, eq=False)
class Continuum:
    """How each sightline's continuum is estimated.

    It is off by a Gaussian fraction of width `sigma`, if given. A fit then removes each of the
    `fitted` modes, which are orthonormal for pixels that are divided by `fit_sigma`.
    """

    sigma: FloatArray | None = None
    fitted: Sequence[FloatArray] = ()
    fit_sigma: FloatArray | float = 1.0

    def errors(self, line: IntArray, rng: np.random.Generator) -> FloatArray | float:
        """The fraction by which each pixel's continuum is off."""
        if self.sigma is None:
            return 0.0
        return rng.normal(0, self.sigma).clip(-CONTINUUM_LIMIT, CONTINUUM_LIMIT)[line]

    def fit(self, delta: FloatArray, line: IntArray) -> FloatArray:
        """The deltas less what the fit absorbs."""
        for mode in self.fitted:
            amplitude = np.bincount(line, mode * delta / self.fit_sigma)
            delta = delta - self.fit_sigma * mode * amplitude[line]
        return delta


def contaminated(spectra: Spectra, contaminants: Sequence[Contaminant]) -> Spectra:
    """The light that reaches the telescope."""
    for contaminant in contaminants:
        spectra = contaminant(spectra)
    return spectra


def measured_deltas(
    spectra: Spectra,
    contaminants: Sequence[Contaminant],
    instrument: Instrument | Spectrograph,
    continuum: Continuum,
    mean_flux: FloatArray | float,
    rng: np.random.Generator,
) -> FloatArray:
    """Each pixel's delta, about the `mean_flux` there."""
    flux = instrument.pixels(contaminated(spectra, contaminants))
    flux /= 1 + continuum.errors(instrument.line, rng)
    delta = flux / mean_flux - 1
    delta += instrument.sigma * rng.standard_normal(len(delta))
    return continuum.fit(delta, instrument.line)
