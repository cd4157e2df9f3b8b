"""Volume averages of a fine mesh on a coarser one, a slab at a time, and flux of a chosen mean."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.numerics.separable import Band, Separable
from lyamap.numerics.threads import by_planes

LARGEST_SCALE = 1e3  # of optical depth, up or down


class Averages(dict[str, FloatArray]):
    """Named meshes of `shape` cells, filled from slabs of finer meshes of any size."""

    def __init__(self, shape: tuple[int, ...], planes: int) -> None:
        self.shape, self.planes = shape, planes

    def add(self, start: int, slabs: Mapping[str, FloatArray]) -> None:
        """Add slabs of one shape, which begin at plane `start` of a fine mesh's `planes`."""
        fine = next(iter(slabs.values())).shape
        first = start * self.shape[0] // self.planes
        stop = -(-(start + fine[0]) * self.shape[0] // self.planes)
        bands = [_overlaps(range(first, stop), self.planes / self.shape[0], start, fine[0])]
        for cells, fine_cells in zip(self.shape[1:], fine[1:], strict=True):
            bands.append(_overlaps(range(cells), fine_cells / cells, 0, fine_cells))
        average = Separable(bands)
        for name, slab in slabs.items():
            if name not in self:
                self[name] = np.zeros(self.shape, np.float32)
            self[name][first:stop] += average(slab)

    def add_flux(self, start: int, real: FloatArray, moved: FloatArray, scale: float) -> None:
        """Add exp(-scale tau), for slabs of optical depth in real and in redshift space."""

        def flux(tau: FloatArray) -> FloatArray:
            return np.exp(-np.minimum(scale * tau, 60))

        self.add(start, {"flux_real": by_planes(flux, real)})
        self.add(start, {"flux_redshift": by_planes(flux, moved)})


def _overlaps(rows: range, width: float, start: int, count: int) -> Band:
    """The part of each coarse cell in `rows` that each of `count` fine cells from `start` fills.

    A coarse cell is `width` fine cells wide.
    """
    low = np.array(rows)[:, None] * width - start
    columns = np.floor(low).astype(int) + np.arange(math.ceil(width) + 1)
    overlap = np.clip(np.minimum(columns + 1, low + width) - np.maximum(columns, low), 0, None)
    in_slab = (columns >= 0) & (columns < count)
    return Band(np.clip(columns, 0, count - 1), overlap * in_slab / width)


class DepthHistogram:
    """Optical depths in bins under 1% wide, which give the mean flux at any scale to about 1e-6."""

    def __init__(self) -> None:
        self.counts, self.sums = np.zeros((2, 2**15))

    def add(self, slabs: Iterable[FloatArray]) -> None:
        """Count float32 optical depths, whose leading bits are their bin."""
        for depth in map(np.ravel, slabs):
            bins = (depth.view(np.uint32) >> 16).astype(np.intp)
            self.counts += np.bincount(bins, minlength=len(self.counts))
            self.sums += np.bincount(bins, depth, len(self.sums))

    def scale_for(self, mean_flux: float) -> float:
        """The factor on optical depth that gives this mean flux."""
        from scipy.optimize import brentq

        counts = self.counts[self.counts > 0]
        depth = self.sums[self.counts > 0] / counts

        def flux(scale: float) -> float:
            return float(np.average(np.exp(-scale * depth), weights=counts))

        if not flux(LARGEST_SCALE) < mean_flux < flux(1 / LARGEST_SCALE):
            raise InputError(
                f"The mean flux is {flux(1):.6g}, and no factor within {LARGEST_SCALE:g} on the "
                f"optical depth makes it {mean_flux:g}.\n"
                "Check `mean_flux` and the snapshot's HI, or add `hi=equilibrium`."
            )
        return float(
            brentq(lambda scale: flux(scale) - mean_flux, 1 / LARGEST_SCALE, LARGEST_SCALE)
        )
