"""The scale on which a field is compared and regressed."""

from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.fields import FLUX, VELOCITY, quantity
from lyamap.numerics.threads import by_planes


@dataclass(frozen=True)
class Scale:
    """log(value + `floor`), for densities and temperature, whose variance is otherwise all in a few peaks.

    With no floor the field is left as it is.
    """

    floor: float | None = None

    @classmethod
    def of(cls, name: str, field: FloatArray, rank: float = 0.01) -> "Scale":
        """The scale for a field like this one, with a floor of half its positive values' quantile `rank`."""
        if quantity(name) in (FLUX, VELOCITY):
            return cls()
        sample = field.ravel()[:: field.size // 100_000 | 1]
        return cls(float(np.quantile(sample[sample > 0], rank)) / 2 if np.any(sample > 0) else 1.0)

    def __call__(self, field: FloatArray, out: FloatArray | None = None) -> FloatArray:
        if (floor := self.floor) is None:
            return field
        return by_planes(lambda values: np.log(np.maximum(values, 0) + floor), field, out=out)


def typical_value(field: FloatArray) -> float:
    """The median of a density's positive values, which no rare peak can move."""
    sample = field.ravel()[:: field.size // 100_000 | 1]
    return float(np.median(sample[sample > 0])) if np.any(sample > 0) else 1.0
