"""Cuts on observed forests, and rebinning."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lyamap.core.cosmology import LYMAN_ALPHA
from lyamap.core.errors import InputError, require_positive, require_within
from lyamap.core.forests import FROM_WEIGHT, Forests, has_data, is_possible
from lyamap.forest.fits import observed_mean_flux
from lyamap.survey.noise import noise_from_weights

Mask = NDArray[np.bool_]
Range = tuple[float, float]
NO_DATA, IMPOSSIBLE, BEHIND = "no data", "impossible delta", "redward of the source"
SOURCE_MARGIN = 0.02  # in redshift, for the error in a source's own


@dataclass(frozen=True, kw_only=True)
class Cuts:
    """What to keep of observed forests, and how to rebin it.

    `redshift`, `ra` and `dec` (degrees) and `rest_wavelength` (Angstrom) are ranges, as (lowest,
    highest). An `ra` range whose first end is the higher runs through 0. `snr_min` is the least
    mean continuum-to-noise ratio per Angstrom of a forest. `rebin` averages pixels in bins of that
    many observed Angstrom. `sigma_floor` then raises any smaller sigma.
    """

    redshift: Range | None = None
    ra: Range | None = None
    dec: Range | None = None
    rest_wavelength: Range | None = None
    snr_min: float | None = None
    rebin: float | None = None
    sigma_floor: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if np.ndim(value):
                is_pair = len(value) == 2 and np.all(np.isfinite(value))
                if not (is_pair and (value[0] < value[1] or name == "ra")):
                    raise InputError(
                        f"The {name} range is {value}. Give the lowest and then the highest value."
                    )
            elif value is not None:
                require_positive(name, value, or_zero=name != "rebin")
        if self.rebin:
            require_within("rebin", self.rebin, 0.01, 1000, "Angstrom")

    def apply(self, forests: Forests, pixels: Counter[str], lines: Counter[str]) -> Forests:
        """What is left of the forests.

        The pixels and the whole forests that each cut removes are added to `pixels` and `lines`.
        """
        for name, test in self._tests():
            kept = forests.select(test(forests))
            # These two are counted only where they remove something, as they seldom do.
            if kept is not forests or name not in (IMPOSSIBLE, BEHIND):
                pixels[name] += len(forests.line) - len(kept.line)
                lines[name] += forests.count - kept.count
            forests = kept.checked() if name == NO_DATA else kept
            if name == BEHIND and forests.noise_rule == FROM_WEIGHT:
                forests = noise_from_weights(forests)
        if self.rebin:
            forests = rebinned(forests, self.rebin)
        if self.sigma_floor:
            forests = replace(forests, sigma=forests.sigma.clip(self.sigma_floor))
        return forests

    def _tests(self) -> Iterator[tuple[str, Callable[[Forests], Mask]]]:
        """Each cut's name, and the function that marks the pixels which pass it."""
        yield NO_DATA, lambda f: has_data(f.delta, f.sigma)
        yield IMPOSSIBLE, lambda f: is_possible(f.delta, f.sigma, observed_mean_flux(f.redshift))
        yield BEHIND, _before_source
        if ra := self.ra:
            width = 360 if ra[1] - ra[0] >= 360 else (ra[1] - ra[0]) % 360
            yield _label("ra", ra), lambda f: ((f.columns["ra"] - ra[0]) % 360 <= width)[f.line]
        if dec := self.dec:
            yield _label("dec", dec), lambda f: _within(f.columns["dec"], dec)[f.line]
        if redshift := self.redshift:
            yield _label("redshift", redshift), lambda f: _within(f.redshift, redshift)
        if rest := self.rest_wavelength:
            yield _label("rest_wavelength", rest), lambda f: _within(_rest_wavelength(f), rest)
        if snr := self.snr_min:
            yield f"snr_min {snr:g}", lambda f: (_signal_to_noise(f) >= snr)[f.line]


def _before_source(forests: Forests) -> Mask:
    """The pixels in front of their source, whose redshift is unknown if it is 0 or less."""
    source = forests.columns.get("source_redshift", np.zeros(forests.count))
    return forests.redshift <= np.where(source > 0, source + SOURCE_MARGIN, np.inf)[forests.line]


def _label(name: str, limits: Range) -> str:
    return f"{name} {limits[0]:g} {limits[1]:g}"


def _within(values: NDArray[np.floating], limits: Range) -> Mask:
    return (values >= limits[0]) & (values <= limits[1])


def _rest_wavelength(forests: Forests) -> NDArray[np.floating]:
    if "source_redshift" not in forests.columns and forests.count:
        raise InputError(
            "It has no source_redshift, so rest wavelengths are unknown. "
            "Leave out `rest_wavelength`."
        )
    source = forests.columns.get("source_redshift", np.zeros(0))
    return LYMAN_ALPHA * (1 + forests.redshift) / (1 + source[forests.line])


def _signal_to_noise(forests: Forests) -> NDArray[np.floating]:
    """Each forest's mean signal-to-noise ratio per Angstrom.

    The width of a pixel is the median step between them, which masked pixels do not change.
    """
    order = np.lexsort((forests.redshift, forests.line))
    steps = np.diff(forests.redshift[order])[np.diff(forests.line[order]) == 0]
    width = LYMAN_ALPHA * np.median(steps[steps > 0]) if np.any(steps > 0) else 1.0
    ratio = 1 / (forests.sigma * observed_mean_flux(forests.redshift) * np.sqrt(width))
    return np.bincount(forests.line, ratio) / np.bincount(forests.line)


def rebinned(forests: Forests, width: float) -> Forests:
    """Inverse-variance means in bins of `width` observed Angstrom."""
    step = np.floor(LYMAN_ALPHA * (1 + forests.redshift) / max(width, 1e-4)).astype(np.int64)
    keys, index = np.unique(forests.line.astype(np.int64) << 32 | step, return_inverse=True)
    weight = forests.sigma.astype(float) ** -2
    total, redshift, delta = (
        np.bincount(index, weight * value) for value in (1, forests.redshift, forests.delta)
    )
    mean = (delta / total).astype(np.float32)
    sigma = (total**-0.5).astype(np.float32)
    return replace(forests, line=keys >> 32, redshift=redshift / total, delta=mean, sigma=sigma)
