"""Which of a light cone's quasars a survey observes, in which pixels, and with what noise."""

import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LYMAN_ALPHA, Cosmology
from lyamap.core.errors import InputError, LyamapWarning
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import directions
from lyamap.forest.tracers import quasar_counts, quasar_density
from lyamap.numerics.random import stream_key, uniform
from lyamap.survey.design import Survey
from lyamap.survey.transmissions import PIXEL, Quasars

FOREST = (1040.0, 1205.0)  # Angstrom in the quasar's frame
WIDEST_FOREST = (1027.0, 1215.0)
BLUEST, REDDEST = 3600.0, 6480.0  # Angstrom, observed
SPACING_REDSHIFT = 2.3
FEWEST_PIXELS = 10
SAME_PLACE = math.radians(1 / 3600)
NEIGHBOURS = 8
CANDIDATES = 25  # a quasar borrows from one of this many real sightlines about its redshift


@dataclass(frozen=True, eq=False)
class Exposures:
    """Pixels at `redshift` with noise `sigma` in delta, and each quasar's `continuum_sigma`.

    Each is on the quasar `line`, and is nearest to the targets' wavelength `at`.
    """

    line: IntArray
    at: IntArray
    redshift: FloatArray
    sigma: FloatArray
    continuum_sigma: FloatArray


class Targets(ABC):
    """A `share` of the quasars, seen in pixels of a width `pixel` at some of the `wavelength`s.

    The `resolution_sigma` is in Mpc/h, and the others in Angstrom.
    """

    share: float
    wavelength: FloatArray
    pixel: float
    resolution_sigma: float
    continuum_modes: int
    settings: dict[str, Any]

    def chosen(self, quasars: Quasars, seed: int) -> NDArray[np.bool_]:
        """Whether each quasar is observed."""
        return uniform(stream_key(seed, "targets"), quasars.id) < self.share

    @abstractmethod
    def exposures(self, quasars: Quasars, mean_flux: FloatArray, seed: int) -> Exposures:
        """The pixels of chosen quasars, given the `mean_flux` at each wavelength."""


class DesignedTargets(Targets):
    """The targets of a `Survey`, in a cone of this `density` in a square degree."""

    def __init__(self, design: Survey, density: float, cosmology: Cosmology) -> None:
        self.design, self.settings = design, asdict(design)
        self.share = _share(design.spacing, SPACING_REDSHIFT, density, cosmology)
        self.wavelength = np.arange(BLUEST, REDDEST, design.pixel)
        self.pixel, self.resolution_sigma = design.pixel, design.resolution_sigma
        self.continuum_modes = design.continuum_modes

    def exposures(self, quasars: Quasars, mean_flux: FloatArray, seed: int) -> Exposures:
        first, last = np.searchsorted(self.wavelength, np.outer(FOREST, 1 + quasars.redshift))
        line, at = _ranges(first, np.where(last - first < FEWEST_PIXELS, first, last))
        snr = self.design.snr(uniform(stream_key(seed, "magnitudes"), quasars.id))
        sigma = (1 / (snr[line] * math.sqrt(self.pixel) * mean_flux[at])).astype(np.float32)
        redshift = self.wavelength[at] / LYMAN_ALPHA - 1
        return Exposures(line, at, redshift, sigma, self.design.continuum_sigma(snr))


class CopiedTargets(Targets):
    """Targets with the pixels, gaps and noise of a real survey's sightlines.

    If most of those lie at quasars of the `catalogue`, each such quasar has its own sightline's.
    Otherwise quasars are taken at the survey's spacing, and borrow from one of like redshift.
    """

    def __init__(
        self, like: Sightlines, catalogue: Quasars, density: float, cosmology: Cosmology
    ) -> None:
        if not like.frame:
            raise InputError(
                f"{like.source} is not on the sky. Give a survey from `lyamap ingest`."
            )
        ra, dec, redshift = like.frame.to_sky(like.position)
        order = np.lexsort([redshift, like.line])
        self._redshift, self._sigma = redshift[order], like.sigma[order]
        self._starts = np.searchsorted(like.line[order], np.arange(like.count + 1))
        numbers = np.unique(like.sightline)
        errors = like.columns.get("continuum_sigma", np.zeros(numbers[-1] + 1))
        self._continuum_sigma = np.ravel(errors)[numbers]
        # Without a source's redshift, its forest is taken to be whole at the red end.
        reddest = LYMAN_ALPHA * (1 + self._redshift[self._starts[1:] - 1])
        stated = like.columns.get("source_redshift", np.full(numbers[-1] + 1, np.nan))[numbers]
        self._source_redshift = np.where(stated > 0, stated, reddest / FOREST[1] - 1)
        firsts = order[self._starts[:-1]]
        self._places = KDTree(directions(ra[firsts], dec[firsts]))
        self._is_matched = np.count_nonzero(self._own(catalogue) >= 0) > like.count / 2

        self.share = 1.0
        if not self._is_matched:
            self.share = _share(like.spacing, like.redshift, density, cosmology)
        self.wavelength = np.arange(3480, REDDEST, PIXEL)
        self.pixel = like.pixel_length / float(cosmology.length_per_angstrom(like.redshift))
        self.resolution_sigma, self.continuum_modes = like.resolution_sigma, like.continuum_modes
        self.settings = {"like": like.source, "same_quasars": bool(self._is_matched)}

    def chosen(self, quasars: Quasars, seed: int) -> NDArray[np.bool_]:
        return self._own(quasars) >= 0 if self._is_matched else super().chosen(quasars, seed)

    def exposures(self, quasars: Quasars, mean_flux: FloatArray, seed: int) -> Exposures:
        model = self._own(quasars) if self._is_matched else self._borrowed(quasars, seed)
        line, pixel = _ranges(self._starts[model], self._starts[model + 1])
        observed = LYMAN_ALPHA * (1 + self._redshift[pixel])
        rest = observed / (1 + quasars.redshift[line])
        at = np.rint((observed - self.wavelength[0]) / PIXEL).astype(int)
        kept = (rest > WIDEST_FOREST[0]) & (rest < WIDEST_FOREST[1])
        kept &= (at >= 0) & (at < len(self.wavelength))
        noise = self._sigma[pixel[kept]], self._continuum_sigma[model]
        return Exposures(line[kept], at[kept], self._redshift[pixel[kept]], *noise)

    def _own(self, quasars: Quasars) -> IntArray:
        """The real sightline at each quasar's place, or -1."""
        angle, nearest = self._places.query(directions(quasars.ra, quasars.dec))
        return np.where(angle < SAME_PLACE, nearest, -1)

    def _borrowed(self, quasars: Quasars, seed: int) -> IntArray:
        order = np.argsort(self._source_redshift, kind="stable")
        count = min(CANDIDATES, math.ceil(len(order) / 10))
        middle = np.searchsorted(self._source_redshift[order], quasars.redshift)
        first = np.clip(middle - count // 2, 0, len(order) - count)
        return order[
            first + (count * uniform(stream_key(seed, "magnitudes"), quasars.id)).astype(int)
        ]


def density_of(catalogue: Quasars) -> float:
    """The `density` of a cone with as many forests as a catalogue has, from neighbours' angles."""
    low, high = _crossing(SPACING_REDSHIFT)
    behind = catalogue[(catalogue.redshift > low) & (catalogue.redshift < high)]
    if len(behind) <= NEIGHBOURS:
        return 0.0
    places = directions(behind.ra, behind.dec)
    angle = KDTree(places).query(places[:: len(places) // 20_000 + 1], [NEIGHBOURS + 1])[0]
    area = math.pi * max(math.degrees(np.median(angle)), 1e-6) ** 2
    return (NEIGHBOURS - 1 / 3) / area / _crossing_share(SPACING_REDSHIFT)


def _crossing(redshift: float) -> FloatArray:
    """The range of redshift of the quasars whose forests cross this one."""
    return LYMAN_ALPHA * (1 + redshift) / np.array(FOREST[::-1]) - 1


def _crossing_share(redshift: float) -> float:
    low, high = _crossing(redshift)
    behind = np.linspace(low, high, 100)
    return float(np.trapezoid(quasar_counts(behind), behind)) / quasar_density()


def _share(spacing: float, redshift: float, density: float, cosmology: Cosmology) -> float:
    """The share of a cone's quasars that gives this spacing at a redshift."""
    wanted = (math.radians(cosmology.distance(redshift)) / spacing) ** 2 / _crossing_share(redshift)
    if 0 < density < 0.75 * wanted:
        message = (
            f"The light cone has {density:.0f} quasars in a square degree, and all are observed. "
            f"A spacing of {spacing:.3g} Mpc/h needs a density of {wanted:.0f}."
        )
        warnings.warn(message, LyamapWarning, stacklevel=2)
    return wanted / max(density, wanted) if wanted else 0.0


def _ranges(first: IntArray, last: IntArray) -> tuple[IntArray, IntArray]:
    """For the numbers from each `first` up to its `last`, the range's index and the number."""
    counts = last - first
    line = np.arange(len(first)).repeat(counts)
    return line, np.arange(len(line)) + (first - np.cumsum(counts) + counts)[line]
