"""The weights through which a Fourier transform sees an open or a partly constrained grid."""

from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.grid import Grid
from lyamap.numerics.separable import gaussian_smoothing

TAPER = 1.5  # cells: the Gaussian sigma of an edge


@dataclass(frozen=True, eq=False)
class Window:
    """`weights` that are 0 in unconstrained cells, and fade towards those and an open box's faces.

    A sharp edge would leak large-scale power into small scales.
    """

    weights: FloatArray

    @classmethod
    def of(cls, grid: Grid) -> Window | None:
        """A grid's window. A whole periodic box needs none."""
        from scipy.special import ndtr

        box = grid.box
        if box.periodic and grid.known is None:
            return None
        inside = np.ones(box.shape, np.float32)
        if grid.known is not None:
            known = grid.known.astype(np.float32)
            sigma = np.multiply(TAPER, box.cell_size).tolist()
            inside = known * gaussian_smoothing(box, sigma)(known)
        if not box.periodic:
            for depth in np.ix_(*(np.arange(cells, dtype=np.float32) + 0.5 for cells in box.shape)):
                inside *= ndtr(depth / TAPER) + ndtr((depth.size - depth) / TAPER) - 1
        return cls(np.square(np.square(inside / inside.max())))

    def __call__(self, field: FloatArray) -> FloatArray:
        """The field less its weighted mean, times the weights."""
        mean = np.sum(field * self.weights, dtype=float) / np.sum(self.weights, dtype=float)
        return (field - np.float32(mean)) * self.weights

    def moment(self, order: int) -> float:
        """The mean of the weights to this power, by which a statistic of that order is diluted."""
        return float(np.mean(self.weights**order, dtype=float))
