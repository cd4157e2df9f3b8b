"""One-point distributions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.fields import FLUX, FieldKind
from lyamap.core.grid import Grid, main_field
from lyamap.stats.binned import Binned

BINS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Pdf(Binned):
    """The number of `cells` in each bin from `lower` to `upper`, and the probability `density`."""

    lower: FloatArray
    upper: FloatArray
    cells: IntArray
    density: FloatArray


def pdf(grid: Grid, field: str | None = None, edges: ArrayLike | None = None) -> Pdf:
    """The distribution of a field's values over the constrained cells.

    Parameters
    ----------
    grid
        The grid that holds the field.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    edges
        The edges of the bins, in the field's own units. By default there are 50 bins: from 0 to 1
        for flux, logarithmic over the positive values of a density or a temperature, and even over
        the range of any other field.

    Returns
    -------
    Pdf
        Each bin's `lower` and `upper` edge, its number of `cells`, and its probability `density`
        per unit of the field.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> distribution = lyamap.pdf(grid, "dm_density")
    >>> distribution
    <Pdf of shape (50,): lower, upper, cells, density>
    """
    field = field or main_field(grid.fields)
    values = grid.known_values(field)
    limits = value_edges(grid.kind(field), values) if edges is None else np.asarray(edges, float)
    values = values.clip(0, 1) if grid.kind(field) is FLUX else values
    cells = np.histogram(values, limits)[0]
    return Pdf(limits[:-1], limits[1:], cells, cells / values.size / np.diff(limits))


def value_edges(kind: FieldKind, values: FloatArray) -> FloatArray:
    """Bins from 0 to 1 for flux, logarithmic for a density, and even over any other range."""
    if kind is FLUX:
        return np.linspace(0, 1, BINS + 1)
    highest = float(values.max())
    if kind.spans_decades and highest > 0:
        lowest = float(values.min(where=values > 0, initial=highest))
        return np.geomspace(0.999 * lowest, 1.001 * highest, BINS + 1)
    return np.histogram_bin_edges([float(values.min()), highest], BINS)
