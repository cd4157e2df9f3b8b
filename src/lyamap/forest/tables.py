"""A user's own values for the forest, held as ratios to the measured ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.fields import FieldKind, checked
from lyamap.forest import fits

POSITIVE = FieldKind("unknown", 1e-300, remedy="Give values above 0.")
KINDS = {
    "redshift": FieldKind("1", 0, 10, "Give a redshift from 0 to 10."),
    "k": FieldKind("h/Mpc", 0, remedy="Give a wavenumber of 0 or more."),
    "mu": FieldKind("1", -1, 1, "Give the cosine of the angle to the line of sight."),
    "mean_flux": FieldKind("1", 1e-100, 1 - 1e-9, "Give the mean transmission, such as 0.8."),
    "bias": FieldKind("1", -2, -1e-3, "Give the flux's bias, which is negative, such as -0.115."),
    "beta": FieldKind("1", 0, 10, "Give a value from 0 to 10, such as 1.67."),
    "power": POSITIVE,
    "power_1d": POSITIVE,
}
AXES = {  # the columns on which each quantity depends
    "mean_flux": ("redshift",),
    "bias": ("redshift",),
    "beta": ("redshift",),
    "power": ("redshift", "k", "mu"),
    "power_1d": ("redshift", "k"),
}
FARTHEST_RATIO = 30.0  # a power further than this from the measured one is in other units
FARTHEST_DEPTH = 10.0  # likewise, for the mean optical depth


def as_array(name: str, values: ArrayLike) -> FloatArray:
    """The values of one of the `KINDS`, which must lie in its range."""
    return checked(name, values, KINDS[name], np.float64).reshape(np.shape(values))


class Ratio:
    """One column of a user's table over the measured forest's value, at any place.

    For the mean flux it is the ratio of the optical depths.
    """

    def __init__(self, name: str, table: Mapping[str, ArrayLike]) -> None:
        if missing := [column for column in AXES[name] if column not in table]:
            raise InputError(f"A table of {name} has no column {missing[0]}. Add one.")
        *where, values = (as_array(one, table[one]).ravel() for one in (*AXES[name], name))
        if {len(column) for column in where} != {len(values)} or not len(values):
            raise InputError(f"The columns of a table of {name} have gaps. Fill them in.")
        ratio = _over_measured(name, values, *where)
        typical = np.median(ratio)
        if name.startswith("power") and not 1 / FARTHEST_RATIO < typical < FARTHEST_RATIO:
            raise InputError(
                f"A table's {name} is {typical:.2g} times the measured forest's.\n"
                "Give power in (Mpc/h)^3 at k in h/Mpc, and power_1d in km/s at k in s/km."
            )
        if name == "mean_flux" and not 1 / FARTHEST_DEPTH < typical < FARTHEST_DEPTH:
            raise InputError(
                f"The mean_flux means {typical:.2g} times the measured forest's optical depth.\n"
                "Give the mean transmission, such as 0.8."
            )
        self._rows = np.column_stack([*_coordinates(*where), ratio])
        if len(np.unique(self._rows[:, :-1], axis=0)) < len(self._rows):
            raise InputError(f"A table of {name} has two rows for one place. Keep one.")

    def __call__(self, *where: Any) -> FloatArray:
        return _interpolated(self._rows, _coordinates(*where))


@np.errstate(divide="ignore", over="ignore")
def _over_measured(name: str, values: FloatArray, z: FloatArray, *where: FloatArray) -> FloatArray:
    if name == "power":
        k, mu = where
        if not k.all():
            raise InputError("A table of power has a row for k = 0. Leave it out.")
        return values / fits.power(k, abs(mu), z, fits.bias(z), fits.beta(z))
    if name == "power_1d":
        return values / fits.power_1d(where[0], z)
    if name == "mean_flux":
        return np.log(values) / np.log(fits.observed_mean_flux(z))
    return values / (fits.bias(z) if name == "bias" else fits.beta(z))


def _coordinates(redshift: Any, k: Any = None, mu: Any = None) -> list[FloatArray]:
    """The variables in which a table is interpolated: the redshift, mu^2 and ln k."""
    coordinates = [redshift]
    if mu is not None:
        coordinates.append(np.square(mu))
    if k is not None:
        coordinates.append(np.log(np.maximum(k, 1e-30)))
    return coordinates


def _interpolated(rows: FloatArray, at: Sequence[FloatArray]) -> FloatArray:
    """Linear in each column in turn, so that each redshift may have its own wavenumbers."""
    if len(at) == 1:
        return np.interp(at[0], *rows[np.argsort(rows[:, 0])].T)
    knots = np.unique(rows[:, 0])
    total = np.zeros(np.broadcast_shapes(*map(np.shape, at)))
    for number, knot in enumerate(knots):
        weight = np.interp(at[0], knots, np.arange(len(knots)) == number)
        if weight.any():
            total += weight * _interpolated(rows[rows[:, 0] == knot, 1:], at[1:])
    return total
