"""The damping wings of strong absorbers."""

from dataclasses import dataclass, replace

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LYMAN_ALPHA, Cosmology
from lyamap.forest import tracers
from lyamap.forest.fits import WING
from lyamap.survey.pipeline import Spectra

DAMPED = 20.3  # log10 of the column density in 1/cm^2


@dataclass(frozen=True, eq=False)
class DampingWings:
    """A contaminant: absorbers at `redshift` with `log_column`, each on the sightline `line`."""

    line: IntArray
    redshift: FloatArray
    log_column: FloatArray

    def __call__(self, spectra: Spectra) -> Spectra:
        assert spectra.redshift is not None
        flux = spectra.flux.copy()
        for line, transmitted in zip(self.line, self.profiles(spectra.redshift), strict=True):
            flux[line] *= transmitted
        return replace(spectra, flux=flux)

    def profiles(self, redshift: FloatArray) -> FloatArray:
        """The flux that each absorber lets through at these redshifts of Lyman-alpha."""
        offset = LYMAN_ALPHA * ((1 + redshift) / (1 + self.redshift[:, None]) - 1)
        strength = (WING * 10 ** self.log_column[:, None]).astype(np.float32)
        return np.exp(-strength / np.maximum(offset.astype(np.float32) ** 2, np.float32(1e-6)))


def mean_transmission(redshift: FloatArray, cosmology: Cosmology, highest: float) -> FloatArray:
    """The mean flux that absorbers with log10 columns below `highest` let through."""
    log_column = tracers.log_column((np.arange(20_000) + 0.5) / 20_000)
    width = 2 * np.sqrt(np.pi * WING * 10**log_column) * (log_column < highest)  # Angstrom
    counts = tracers.absorber_counts(redshift, cosmology)
    return np.exp(-counts * width.mean() * (1 + redshift) / LYMAN_ALPHA)
