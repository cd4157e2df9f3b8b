"""Noiseless spectra as quickquasars takes them: quasars, their transmission and their absorbers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.forest.description import Forest
from lyamap.forest.fits import LINES
from lyamap.forest.tracers import LYMAN_BETA_DEPTH, SILICON_VELOCITY_BIAS, silicon_bias
from lyamap.numerics.threads import compiled

PIXEL = 0.2  # Angstrom
WAVELENGTH = 3470 + PIXEL * np.arange(15150)  # quickquasars cuts each spectrum to this grid
BLUER = 350  # more pixels of gas, from z = 1.8, whose silicon falls on the grid
GAS_REDSHIFT = (3470 + PIXEL * np.arange(-BLUER, len(WAVELENGTH))) / LYMAN_ALPHA - 1
BYTES_PER_SKEWER = 12 * len(WAVELENGTH)


@dataclass(frozen=True, eq=False)
class Rows:
    """A table, as a dataclass of arrays with one row for each object."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of several tables, in order."""
        names = [field.name for field in fields(cls)]
        if not parts:
            return cls(*(np.zeros(0, np.int64 if name.endswith("id") else float) for name in names))
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True, eq=False)
class Quasars(Rows):
    """A catalogue of quasars, with `ra` and `dec` in degrees and a unique `id` for each.

    `redshift` is the observed one, and `cosmological_redshift` leaves out the peculiar velocity.
    """

    ra: FloatArray
    dec: FloatArray
    redshift: FloatArray
    cosmological_redshift: FloatArray
    id: IntArray


@dataclass(frozen=True, eq=False)
class Absorbers(Rows):
    """Damped and sub-damped absorbers, with the log10 of their columns of HI in 1/cm^2."""

    cosmological_redshift: FloatArray
    redshift: FloatArray
    log_column: FloatArray
    quasar_id: IntArray
    id: IntArray


@dataclass(frozen=True, eq=False)
class Skewers:
    """What Lyman-`alpha`, Lyman-`beta` and `metals` let through, as (quasars, wavelengths).

    The `absorbers`' profiles are not in it. The `wavelength` is in Angstrom.
    """

    quasars: Quasars
    alpha: FloatArray
    beta: FloatArray
    metals: FloatArray
    absorbers: Absorbers
    wavelength: FloatArray

    @classmethod
    def clear(cls, quasars: Quasars) -> Skewers:
        """Skewers in which nothing absorbs."""
        alpha, beta, metals = np.ones((3, len(quasars), len(WAVELENGTH)), np.float32)
        return cls(quasars, alpha, beta, metals, Absorbers.joined([]), WAVELENGTH)

    def __getitem__(self, rows: Any) -> Skewers:
        quasars = self.quasars[rows]
        absorbers = self.absorbers[np.isin(self.absorbers.quasar_id, quasars.id)]
        absorbers = absorbers[np.lexsort([absorbers.redshift, absorbers.quasar_id])]
        fluxes = self.alpha[rows], self.beta[rows], self.metals[rows]
        return Skewers(quasars, *fluxes, absorbers, self.wavelength)

    def followed_by(self, other: Skewers) -> Skewers:
        """These skewers, and then others."""
        names = ("alpha", "beta", "metals")
        alpha, beta, metals = (np.vstack([getattr(self, n), getattr(other, n)]) for n in names)
        absorbers = Absorbers.joined([self.absorbers, other.absorbers])
        quasars = Quasars.joined([self.quasars, other.quasars])
        return Skewers(quasars, alpha, beta, metals, absorbers, self.wavelength)


def silicon_depths(forest: Forest, redshift: FloatArray | float) -> dict[str, FloatArray]:
    """Each silicon line's optical depth where the gas that it traces is opaque to Lyman-alpha.

    The depth is proportional to 1 - F, so these give each line its measured bias.
    """
    z = np.asarray(redshift, float)
    response = forest.biases(z)[0] * forest.mean_flux_at(z)
    return {line: silicon_bias(line, z) / response for line in SILICON_VELOCITY_BIAS}


class Lines:
    """Turns the Lyman-alpha flux of the gas on skewers into what each line absorbs."""

    def __init__(self, forest: Forest) -> None:
        depths = silicon_depths(forest, GAS_REDSHIFT)
        self._depths = np.array(list(depths.values()), np.float32)
        self._silicon = np.array([_sources(line) for line in depths])
        self._beta = _sources("Lyman-beta")

    def fill(self, skewers: Skewers, rows: IntArray, flux: FloatArray, traced: FloatArray) -> None:
        """Set these rows from a `flux` that starts at `GAS_REDSHIFT[0]`.

        Silicon follows the `traced` flux. Gas behind each quasar is left out.
        """
        pixels = flux.shape[1]
        is_behind = GAS_REDSHIFT[:pixels] >= skewers.quasars.redshift[rows, None]
        flux[is_behind] = traced[is_behind] = 1
        skewers.alpha[rows, : max(pixels - BLUER, 0)] = flux[:, BLUER:]
        sources = self._beta[self._beta < pixels]
        beta = np.log(np.maximum(flux[:, sources], np.float32(1e-30)))
        skewers.beta[rows, : len(sources)] = np.exp(np.float32(LYMAN_BETA_DEPTH) * beta)
        reach = int(np.searchsorted(self._silicon.min(axis=0), pixels))
        depth = _silicon_depth(traced, self._silicon, self._depths, reach)
        skewers.metals[rows, :reach] = np.exp(depth, out=depth)


def _sources(line: str) -> IntArray:
    """For each wavelength, the pixel of gas whose absorption in this line is seen there."""
    return np.rint((WAVELENGTH * LYMAN_ALPHA / LINES[line] - 3470) / PIXEL).astype(int) + BLUER


@compiled
def _silicon_depth(
    traced: FloatArray, sources: IntArray, depths: FloatArray, reach: int
) -> FloatArray:
    """Minus the optical depth of all the lines."""
    out = np.zeros((len(traced), reach), np.float32)
    for line in range(len(sources)):
        first = int(np.searchsorted(sources[line], 0))
        last = min(int(np.searchsorted(sources[line], traced.shape[1])), reach)
        for row in range(len(traced)):
            for pixel in range(first, last):
                gas = np.uint64(sources[line, pixel])
                out[row, pixel] += depths[line, gas] * (traced[row, gas] - np.float32(1))
    return out
