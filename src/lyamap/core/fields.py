"""The fields that a grid can hold: their units and the values that they may take."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lyamap.core.errors import InputError


@dataclass(frozen=True)
class FieldKind:
    """What a field is: its units, the values that it may take, and the remedy for any others.

    The statistics of a `relative` field are those of value / mean - 1. `traces` is 1 if high values
    mean matter, -1 if they mean emptiness, and 0 if they mean neither.
    """

    units: str
    lowest: float = -math.inf
    highest: float = math.inf
    remedy: str = ""
    relative: bool = False
    traces: int = 0

    @property
    def spans_decades(self) -> bool:
        """Whether the field is best seen in its logarithm, as densities and temperature are."""
        return self.relative and self.highest == math.inf


DENSITY = FieldKind(
    "mean", 0, remedy="Store rho over its mean; add 1 to an overdensity.", relative=True, traces=1
)
FLUX = FieldKind(
    "1", -1e-4, 1 + 1e-4, "Store transmitted flux, from 0 to 1.", relative=True, traces=-1
)
VELOCITY = FieldKind("km/s", -2e4, 2e4, "Store peculiar velocities in km/s.")
NUMBER = FieldKind("1")
LENGTH = FieldKind("Mpc/h")

KINDS = {
    "flux": FLUX,
    "flux_contrast": FieldKind("1", traces=-1),
    "density": DENSITY,
    "overdensity": FieldKind("1", traces=1),
    "velocity": VELOCITY,
    "temperature": FieldKind("K", 0, remedy="Store temperatures in K.", relative=True),
    "error": FieldKind("1", 0, remedy="Store a standard deviation."),
    "distance": FieldKind("Mpc/h", 0, remedy="Store a distance."),
    "weight": FieldKind("(h/Mpc)^3", 0, remedy="Store an inverse variance per volume."),
    "mask": FieldKind("1", 0, 1, "Store 1 near a sightline and 0 elsewhere."),
    "web_class": FieldKind("1", 0, 3, "Store 0 void, 1 sheet, 2 filament, 3 node."),
    "number": NUMBER,
    "unknown": FieldKind("unknown"),
}

STANDARD_FIELDS = {
    "flux_redshift": "flux",
    "flux_real": "flux",
    "delta_flux": "flux_contrast",
    "matter_density": "density",
    "dm_density": "density",
    "hii_density": "density",
    "hi_density": "density",
    "dm_density_redshift": "density",
    "hi_density_redshift": "density",
    "linear_overdensity": "overdensity",
    "temperature": "temperature",
    "dm_velocity_x": "velocity",
    "dm_velocity_y": "velocity",
    "dm_velocity_z": "velocity",
    "delta_flux_sigma": "error",
    "delta_flux_smoothed": "flux_contrast",
    "delta_flux_smoothed_sigma": "error",
    "matter_density_sigma": "error",
    "matter_density_smoothed": "density",
    "matter_density_smoothed_sigma": "error",
    "sightline_distance": "distance",
    "sightline_weight": "weight",
    "constrained": "mask",
    "web_class": "web_class",
}
"""The kinds of the format's own datasets, in the order in which a command picks a field."""


def standard_kind(name: str) -> FieldKind:
    """The kind that the file format declares for a dataset."""
    return KINDS[STANDARD_FIELDS.get(name, "unknown")]


def plain(name: str, values: Any, units: str) -> NDArray[Any]:
    """The values as a plain array, converted to `units`. Masked values are refused."""
    mask: Any = getattr(values, "mask", False)
    if np.any(mask) and not callable(mask):  # pandas has a method of that name
        raise InputError(
            f"{name} has {np.count_nonzero(mask)} masked value(s).\nFill or drop them. "
            "In a grid, also add the field constrained, with 0 in those cells and 1 elsewhere."
        )
    if isinstance(values, list | tuple) and any(hasattr(value, "unit") for value in values[:3]):
        return np.array([plain(name, value, units) for value in values])
    unit = getattr(values, "unit", None) or getattr(values, "units", None)
    if unit is None or units == "unknown":
        return np.asarray(values)
    import astropy.cosmology.units
    import astropy.units as u

    with u.add_enabled_units(astropy.cosmology.units):
        wanted = u.Unit(re.sub(r"\bh\b", "littleh", "" if units in ("1", "mean") else units))
        try:
            return np.asarray(values) * u.Unit(str(unit).replace("dimensionless", "")).to(wanted)
        except ValueError:
            raise InputError(
                f"{name} is in {unit}, which cannot be converted to {wanted or 'a pure number'}.\n"
                "Convert it, and give plain numbers."
            ) from None


def checked(
    name: str, values: ArrayLike, kind: FieldKind, dtype: type = np.float32
) -> NDArray[Any]:
    """The values as a C-ordered array of `dtype`, once they are known to be finite and in range."""
    array = plain(name, values, kind.units)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype} values. Store real numbers.")
    if array.size == 0:
        raise InputError(f"{name} is empty. Store at least one value.")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype)
    lowest, highest = float(array.min()), float(array.max())
    if not (math.isfinite(lowest) and math.isfinite(highest)):
        bad = ~np.isfinite(array)
        first = [int(index) for index in np.unravel_index(bad.argmax(), bad.shape)]
        raise InputError(
            f"{name} has {bad.sum()} NaN or infinite value(s), the first at {first}.\n"
            "Replace them with real values."
        )
    if lowest < kind.lowest or highest > kind.highest:
        value = lowest if lowest < kind.lowest else highest
        adjective = "negative " if value < 0 else ""
        raise InputError(f"{name} has the {adjective}value {value:.4g}.\n{kind.remedy}")
    return array
