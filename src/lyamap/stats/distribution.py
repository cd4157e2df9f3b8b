"""One-point distributions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.fields import FLUX, FieldKind
from lyamap.core.grid import Grid, main_field

BINS = 50


@dataclass(frozen=True, eq=False)
class Pdf:
    """The `cells` in each bin from `lower` to `upper`, and their probability `density` per unit of the field."""

    lower: FloatArray
    upper: FloatArray
    cells: IntArray
    density: FloatArray


def pdf(grid: Grid, field: str | None = None, edges: ArrayLike | None = None) -> Pdf:
    """The distribution of a field's values, in the field's own units. `edges` default to `value_edges`."""
    field = field or main_field(grid.fields)
    values = grid.known_values(field)
    limits = value_edges(grid.kind(field), values) if edges is None else np.asarray(edges, float)
    values = values.clip(0, 1) if grid.kind(field) is FLUX else values
    cells = np.histogram(values, limits)[0]
    return Pdf(limits[:-1], limits[1:], cells, cells / values.size / np.diff(limits))


def value_edges(kind: FieldKind, values: FloatArray) -> FloatArray:
    """Bins from 0 to 1 for flux, logarithmic over a density's positive values, and even over any other range."""
    if kind is FLUX:
        return np.linspace(0, 1, BINS + 1)
    highest = float(values.max())
    if kind.spans_decades and highest > 0:
        return np.geomspace(
            0.999 * float(values.min(where=values > 0, initial=highest)), 1.001 * highest, BINS + 1
        )
    return np.histogram_bin_edges([float(values.min()), highest], BINS)
