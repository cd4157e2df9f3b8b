"""Make a part of a survey ready to measure: its weighted pixels, and the sums for its 1D power."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.cone.footprint import pixel_of
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LIGHT_SPEED, Cosmology
from lyamap.core.errors import InputError
from lyamap.core.forests import FROM_WEIGHT, Forests
from lyamap.core.sightlines import Sightlines, continuum_basis
from lyamap.core.sky import directions
from lyamap.forest.fits import pixel_variance
from lyamap.io.pixel_store import LEVELS
from lyamap.stats.forest_pixels import FOREST_EVOLUTION, PLACE, ForestPixels, evolution_weight
from lyamap.stats.sightline_power import power_sums
from lyamap.survey.cuts import Cuts
from lyamap.survey.noise import noise_from_weights
from lyamap.survey.pipeline import Continuum

TILE_NSIDE = 16
FAR_AWAY = 2.0**23  # Mpc/h: where a box is put, so that its sightlines are parallel
STRETCH = 1 + 1e-6  # so that cells a whole number of bins apart are always in the higher bin
WIDEST_TILT = 1.0  # Mpc/h, across the whole of a box's sightline


@dataclass(frozen=True, eq=False)
class Part:
    """Some of a survey's `forests`, ready for pairing, with their `power` sums.

    `sources` has the ra, dec, redshift and ID of their quasars. `blur` is the Gaussian sigma of a
    pixel's smoothing in Mpc/h, and `modes` counts the terms that were projected out.
    """

    forests: ForestPixels
    power: FloatArray
    sources: tuple[NDArray[Any], ...] | None
    blur: float
    modes: int
    blinding: str | None = None


@dataclass(frozen=True)
class Preparation:
    """How pixels are made ready. Settings that are None are left to the survey."""

    cosmology: Cosmology
    cuts: Cuts
    rebin: float | None = None
    continuum_modes: int | None = None
    resolution_sigma: float | None = None

    def sightlines(self, survey: Sightlines, number: int = 0) -> Part:
        """The `number`th part of a survey, which may lie on the sky or in a box."""
        chosen = self.resolution_sigma
        resolution = survey.resolution_sigma if chosen is None else chosen
        factor = float(survey.attributes.get("weight_variance_factor", 1))
        if survey.frame is None:
            return self._box(survey, number, resolution)
        firsts = np.unique(survey.line, return_index=True)[1]
        columns = {name: one[survey.sightline[firsts]] for name, one in survey.columns.items()}
        columns["ra"], columns["dec"], _ = survey.frame.to_sky(survey.position[firsts])
        pixels = survey.line, survey.frame.redshift(*survey.position.T), survey.delta, survey.sigma
        forests = Forests(columns, *pixels, continuum_modes=survey.continuum_modes)
        forests = replace(forests, blinding=survey.blinding or "none", variance_factor=factor)
        return self.on_sky(forests, number, resolution)

    def on_sky(self, forests: Forests, number: int, resolution: float) -> Part:
        """A part from forests. If their sigma stands for a pipeline's weight, that is kept."""
        rule = forests.noise_rule
        forests = _in_order(self.cuts.apply(replace(forests, noise_rule=""), Counter(), Counter()))
        redshift = forests.redshift
        variance = forests.sigma.astype(float) ** 2
        if rule != FROM_WEIGHT:
            factor = 1 if forests.variance_factor is None else forests.variance_factor
            variance += factor * pixel_variance(redshift)
        elif forests.count:
            forests = noise_from_weights(forests)
        speed = resolution / self.cosmology.length_per_velocity(redshift)
        velocity = LIGHT_SPEED * np.log1p(redshift)
        measured = forests.delta, forests.sigma, speed
        power = power_sums(forests.line, redshift, velocity, *measured, is_top_hat=True)
        return self.finished(forests, number, 1 / variance, power, resolution)

    def finished(
        self, forests: Forests, number: int, weight: FloatArray, power: FloatArray, blur: float
    ) -> Part:
        """A part from forests on the sky whose pixels are in order, and their plain weights."""
        ra, dec, redshift = forests.columns["ra"] % 360, forests.columns["dec"], forests.redshift
        places = sky_places(ra, dec, _identities(forests.columns, forests.count, number))
        weight = weight * evolution_weight(redshift, FOREST_EVOLUTION)
        values = {"redshift": redshift, "distance": self.cosmology.distance(redshift)}
        pixels = ForestPixels.of(places, forests.line, delta=forests.delta, weight=weight, **values)
        if self.rebin and len(pixels):
            pixels = pixels.rebinned(self.rebin, self.cosmology)
            length = self.rebin * self.cosmology.length_per_angstrom(float(redshift.mean()))
            blur = float(np.sqrt(blur**2 + length**2 / 12))
        behind = forests.columns.get("source_redshift")
        sources = None if behind is None else (ra, dec, behind, places["id"])
        modes = self._modes(forests.continuum_modes)
        blinding = None if forests.blinding == "none" else forests.blinding
        return Part(_projected(pixels, modes), power, sources, blur, modes, blinding)

    def _box(self, survey: Sightlines, number: int, resolution: float) -> Part:
        if self.rebin or self.cuts != Cuts():
            raise InputError(
                f"{survey.source} lies in a box at one redshift. "
                "Leave out `rebin`, `redshift` and `rest_wavelength`."
            )
        if np.ptp(survey.ends[..., :2], axis=1).max() > WIDEST_TILT:
            raise InputError(
                f"{survey.source} has oblique sightlines, but no sky frame.\n"
                "Ingest their right ascensions, declinations and redshifts."
            )
        order = np.lexsort([survey.position[:, 2], survey.line])
        line, depth = survey.line[order], survey.position[order, 2]
        delta, sigma = survey.delta[order], survey.sigma[order]
        x, y, _ = survey.ends.mean(axis=1).T
        places = box_places(x, y, _identities({}, survey.count, number), survey.box_size)
        redshift = np.full(len(line), survey.redshift)
        weight = 1 / (sigma.astype(float) ** 2 + pixel_variance(survey.redshift))
        values = {"redshift": redshift, "distance": FAR_AWAY + depth * STRETCH}
        pixels = ForestPixels.of(places, line, delta=delta, weight=weight, **values)
        length = self.cosmology.length_per_velocity(survey.redshift)
        speed = np.full(len(line), resolution / length)
        power = power_sums(line, redshift, depth / length, delta, sigma, speed, is_top_hat=False)
        modes = self._modes(survey.continuum_modes)
        return Part(
            _projected(pixels, modes, in_box=True), power, None, resolution, modes, survey.blinding
        )

    def _modes(self, fitted: int) -> int:
        return fitted if self.continuum_modes is None else self.continuum_modes


def sky_places(ra: FloatArray, dec: FloatArray, ids: IntArray | int) -> NDArray[Any]:
    """Places on the sky, whose regions are nested HEALPix pixels. Angles are in degrees."""
    places = np.zeros(len(ra), PLACE)
    places["direction"], places["ra"], places["id"] = directions(ra, dec), ra, ids
    places["region"] = pixel_of(ra, dec, TILE_NSIDE << LEVELS)
    return places


def box_places(
    x: FloatArray, y: FloatArray, ids: IntArray | int, size: tuple[float, ...]
) -> NDArray[Any]:
    """Places on a box's face, which is one tile. Lengths are in Mpc/h."""
    places = np.zeros(len(x), PLACE)
    places["direction"] = np.column_stack([x / FAR_AWAY, y / FAR_AWAY, np.ones(len(x))])
    places["ra"], places["id"] = x, ids
    for axis, values in enumerate((x, y)):
        cell = (values / size[axis] * 2**LEVELS).clip(0, 2**LEVELS - 1).astype(int)
        for level in range(LEVELS):
            places["region"] |= (cell >> level & 1) << 2 * level + axis
    return places


def _projected(forests: ForestPixels, modes: int, in_box: bool = False) -> ForestPixels:
    """Without each forest's weighted mean and, for two `modes`, its slope in log wavelength."""
    if not (modes and len(forests)):
        return forests
    pixels, line = forests.pixels, forests.line
    ramp = pixels["distance"] - FAR_AWAY if in_box else np.log1p(pixels["redshift"], dtype=float)
    sigma = pixels["weight"].astype(float) ** -0.5
    continuum = Continuum(None, continuum_basis(line, ramp, sigma, modes), sigma)
    return forests.with_delta(continuum.fit(pixels["delta"], line))


def _identities(columns: Mapping[str, Any], count: int, number: int) -> IntArray:
    """The forests' IDs. Those with none get negative ones, which no other part has."""
    made = -2 - (number << 32) - np.arange(count)
    ids = columns.get("id", made)
    return np.where(ids != -1, ids, made) if ids.dtype.kind in "iu" else made


def _in_order(forests: Forests) -> Forests:
    """With the pixels by forest, and then from near to far."""
    step = np.diff(forests.line)
    if np.all((step > 0) | ((step == 0) & (np.diff(forests.redshift) >= 0))):
        return forests
    order = np.lexsort([forests.redshift, forests.line])
    names = ("line", "redshift", "delta", "sigma")
    return replace(forests, **{name: getattr(forests, name)[order] for name in names})
