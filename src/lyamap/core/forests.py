"""Observed forests on the sky, before they have a place in a box."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.core.fields import FieldKind, checked
from lyamap.core.sightlines import DELTA, SIGMA

WILDEST_NOISE = 20  # sigmas
RA = FieldKind("deg", -360, 360, "Give right ascensions in degrees.")
DEC = FieldKind("deg", -90, 90, "Give declinations in degrees, from -90 to 90.")
REDSHIFT = FieldKind(
    "1", 0.1, 7, "Give the absorption's redshift, from 0.1 to 7, or its wavelength in Angstrom."
)
FROM_WEIGHT = "sigma^2 = 1 / WEIGHT"  # a rule that still counts the forest's own variance as noise


@dataclass(frozen=True, eq=False)
class Forests:
    """Pixels at `redshift` with `delta` and its noise `sigma`, in the forests that `line` numbers.

    `columns` has a row for each forest: `ra` and `dec` in degrees, and any of `id`,
    `source_redshift` and `continuum_sigma`. A pixel with no data has a delta that is not finite, or
    a sigma that is not finite and positive. `continuum_modes` counts the terms, mean then slope,
    that continuum fitting took from each forest. `variance_factor` is the multiple of the forest's
    variance that was found in their weights.
    """

    columns: Mapping[str, NDArray[Any]] = field(repr=False)
    line: IntArray = field(repr=False)
    redshift: FloatArray = field(repr=False)
    delta: FloatArray = field(repr=False)
    sigma: FloatArray = field(repr=False)
    noise_rule: str = "sigma as given"
    blinding: str = "none"
    continuum_modes: int = 0
    variance_factor: float | None = None

    def checked(self) -> Forests:
        """These forests, once their places are known to be on the sky."""
        if len(self.line):
            checked("ra", self.columns["ra"], RA, np.float64)
            checked("dec", self.columns["dec"], DEC, np.float64)
            checked("redshift", self.redshift, REDSHIFT, np.float64)
        return self

    @property
    def count(self) -> int:
        """The number of forests."""
        return len(self.columns["ra"])

    def select(self, keep: NDArray[np.bool_]) -> Forests:
        """Only the pixels in this mask, and the forests that still have any."""
        if keep.all() and np.bincount(self.line, minlength=self.count).all():
            return self
        line = self.line[keep]
        used = np.bincount(line, minlength=self.count) > 0
        return replace(
            self,
            columns={name: values[used] for name, values in self.columns.items()},
            line=(np.cumsum(used) - 1)[line],
            redshift=self.redshift[keep],
            delta=self.delta[keep],
            sigma=self.sigma[keep],
        )


def has_data(delta: FloatArray, sigma: FloatArray) -> NDArray[np.bool_]:
    """Which pixels carry data. One negative sigma among good ones, such as -999, marks a gap."""
    negative = sigma[(sigma < 0) & np.isfinite(delta)]
    if len(negative) and (len(np.unique(negative)) > 2 or not np.any(sigma > 0)):
        raise InputError(
            f"sigma is negative in {len(negative)} pixel(s), such as {negative[0]:.4g}.\n"
            "Check the order of the columns, and mark pixels without data by a sigma of 0 or NaN."
        )
    return (abs(delta) < DELTA.highest) & (sigma > SIGMA.lowest) & (sigma < SIGMA.highest)


def is_possible(
    delta: FloatArray, sigma: FloatArray, mean_flux: FloatArray | float
) -> NDArray[np.bool_]:
    """Which deltas mean a flux from 0 to 1, with room for noise and for a bad continuum."""
    return (delta > -2 - WILDEST_NOISE * sigma) & (delta < 3 / mean_flux + WILDEST_NOISE * sigma)
