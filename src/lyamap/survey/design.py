"""Surveys' designs: how densely, how sharply and how deeply they sample the forest."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError, choose, require_positive, require_within

COARSEST_RESOLUTION = 50.0  # Mpc/h


@dataclass(frozen=True)
class Survey:
    """How a survey samples the forest.

    S/N is that of the continuum, per Angstrom. Each sightline's is `snr_min` U^(-1 / `snr_slope`)
    for a uniform random U, capped at `snr_max`. Its continuum is off by a Gaussian fraction of
    width `continuum_scale` / (S/N) + `continuum_floor`.

    Parameters
    ----------
    spacing
        The mean transverse distance between sightlines, in Mpc/h. On a light cone it is that at
        z = 2.3.
    snr_min
        The lowest S/N.
    snr_max
        The highest S/N, by default 10.
    snr_slope
        The slope of the cumulative distribution of S/N, by default 1.7.
    resolution_sigma
        The sigma of the spectrograph's Gaussian resolution in Mpc/h, by default 1.
    continuum_scale
        The part of the continuum error that falls with S/N, at an S/N of 1. By default 0.205.
    continuum_floor
        The part that remains at any S/N, by default 0.015.
    continuum_modes
        What continuum fitting takes from each forest: 0 for nothing (the default), 1 for its mean,
        or 2 for its mean and its slope.
    pixel
        A pixel's width in Angstrom, by default 1. A grid has a pixel for each cell instead.

    Examples
    --------
    >>> import lyamap
    >>> survey = lyamap.Survey(spacing=4.0, snr_min=2.0)
    >>> survey.snr_max, survey.resolution_sigma
    (10.0, 1.0)
    """

    spacing: float
    snr_min: float
    snr_max: float = 10.0
    snr_slope: float = 1.7
    resolution_sigma: float = 1.0
    continuum_scale: float = 0.205
    continuum_floor: float = 0.015
    continuum_modes: int = 0
    pixel: float = 1.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require_positive(name, value, or_zero=name.startswith(("resolution", "continuum")))
        for name in ("spacing", "snr_min"):
            if getattr(self, name) < 1e-6:
                raise InputError(f"{name} is {getattr(self, name):g}. Give at least 1e-6.")
        for name in ("continuum_scale", "continuum_floor"):
            require_within(name, getattr(self, name), 0, 10)
        require_within("resolution_sigma", self.resolution_sigma, 0, COARSEST_RESOLUTION, "Mpc/h")
        if self.snr_min > self.snr_max:
            raise InputError(
                f"snr_min is {self.snr_min:g}, above snr_max of {self.snr_max:g}. "
                "Raise `snr_max` too."
            )
        if self.continuum_modes not in (0, 1, 2):
            raise InputError(f"continuum_modes is {self.continuum_modes}. Give 0, 1 or 2.")
        require_within("pixel", self.pixel, 0.2, 20, "Angstrom")

    def snr(self, rank: FloatArray) -> FloatArray:
        """The S/N of sightlines at uniform random ranks."""
        return np.minimum(self.snr_min * (1 - rank) ** (-1 / self.snr_slope), self.snr_max)

    def continuum_sigma(self, snr: FloatArray) -> FloatArray:
        """The rms fractional error of the continuum at each S/N."""
        return self.continuum_scale / snr + self.continuum_floor


# A quasar survey's continuum error is in the modes that its fit removes.
QUASAR_SURVEY: dict[str, Any] = dict(continuum_scale=0.0, continuum_floor=0.0, continuum_modes=2)
SURVEYS = {
    "pfs": Survey(2.5, 1.4),
    "tmt": Survey(1.0, 2.8),
    "clamato": Survey(2.37, 1.4),
    "desi": Survey(12.0, 0.8, 20.0, 1.1, resolution_sigma=0.5, pixel=0.8, **QUASAR_SURVEY),
    "eboss": Survey(21.5, 1.3, 20.0, 1.0, resolution_sigma=0.7, pixel=1.0, **QUASAR_SURVEY),
    "weave": Survey(9.0, 0.5, 20.0, 0.9, resolution_sigma=0.25, pixel=0.4, **QUASAR_SURVEY),
}


def design_of(survey: str | Survey, changes: Mapping[str, Any]) -> Survey:
    """A survey, or the preset of this name, with some of its fields changed."""
    design = SURVEYS[choose("survey", survey, SURVEYS)] if isinstance(survey, str) else survey
    known = {choose("survey setting", name, asdict(design)): changes[name] for name in changes}
    return replace(design, **known)


def require_unchanged(source: str, changes: Mapping[str, Any]) -> None:
    """Refuse changes to a survey that is copied from real sightlines."""
    if changes:
        raise InputError(f"{source} fixes the survey's settings. Leave out {', '.join(changes)}.")
