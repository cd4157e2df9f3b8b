"""Linear operators that act on each axis of a 3D array in turn, written on the array API."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.arrays import Array, FloatArray, Namespace
from lyamap.core.box import Box
from lyamap.numerics.threads import in_threads

BLOCK_ROWS = (8, 16, 32)  # along x, y and z
DEVICE_ROWS = (256, 256, 256)  # a GPU does better with a few large products


@dataclass(frozen=True)
class Band:
    """A matrix whose row `i` holds `weights[i]` in `columns[i]`. Repeated columns add up."""

    columns: Array
    weights: FloatArray


class Separable:
    """The outer product of three banded matrices.

    Each is cut into dense blocks of rows, so that the work is matrix products and grows only
    linearly with the length of an axis.
    """

    def __init__(self, bands: Sequence[Band], xp: Namespace = np, dtype: str = "float32") -> None:
        self.xp = xp
        heights = BLOCK_ROWS if xp is np else DEVICE_ROWS
        self.blocks = [
            _dense_blocks(band, height, xp, dtype)
            for band, height in zip(bands, heights, strict=True)
        ]
        self.shape = tuple(len(band.columns) for band in bands)
        self._local = threading.local()

    def __call__(self, values: Array, out: Array | None = None) -> Array:
        """Apply the operator, into `out` if that is given."""
        sheets = self.xp.reshape(values, (values.shape[0], -1))
        out = self.xp.empty(self.shape, dtype=values.dtype) if out is None else out

        def fill(number: int) -> None:
            rows, span, block = self.blocks[0][number]
            count = block.shape[0]
            planes, columns, result = self._workspace(count, values)
            self._product(block, sheets[span, :], planes, ...)
            planes = self.xp.reshape(planes, (count, *values.shape[1:]))
            for own, span, block in self.blocks[1]:
                self._product(block, planes[:, span, :], columns, (slice(None), own, slice(None)))
            columns = self.xp.reshape(columns, (-1, values.shape[2]))
            for own, span, block in self.blocks[2]:
                self._product(columns[:, span], block.T, result, (slice(None), own))
            out[rows, ...] = self.xp.reshape(result, (count, *self.shape[1:]))

        run = in_threads if self.xp is np else map
        list(run(fill, range(len(self.blocks[0]))))
        return out

    def _workspace(self, planes: int, values: Array) -> list[Array]:
        """This thread's room for a few planes after each axis's operator, kept between calls."""
        kept: dict[Any, list[Array]] = vars(self._local)
        key = (planes, values.shape, str(values.dtype))
        if key not in kept:
            _, ny, nz = values.shape
            _, rows, columns = self.shape
            shapes = (planes, ny * nz), (planes, rows, nz), (planes * rows, columns)
            kept[key] = [self.xp.empty(shape, dtype=values.dtype) for shape in shapes]
        return kept[key]

    def _product(self, first: Array, second: Array, out: Array, index: Any) -> None:
        """The array API has no way to multiply into an array, but NumPy has."""
        if self.xp is np:
            np.matmul(first, second, out=out[index])
        else:
            out[index] = first @ second


def _dense_blocks(
    band: Band, height: int, xp: Namespace, dtype: str
) -> list[tuple[slice, slice, Array]]:
    """Each run of about `height` rows, with the columns that it touches and its matrix on them."""
    blocks = []
    for rows in np.array_split(np.arange(len(band.columns)), max(1, len(band.columns) // height)):
        columns = band.columns[rows]
        span = slice(int(columns.min()), int(columns.max()) + 1)
        block = np.zeros((len(rows), span.stop - span.start))
        np.add.at(block, (np.arange(len(rows))[:, None], columns - span.start), band.weights[rows])
        own = slice(int(rows[0]), int(rows[-1]) + 1)
        blocks.append((own, span, xp.asarray(block.astype(dtype))))
    return blocks


def window_band(
    at: FloatArray, cells: int, window: Callable[[FloatArray], FloatArray], reach: float
) -> Band:
    """Weighted means about the positions `at`, along an axis that is mirrored at both ends.

    The positions are in cells from the first centre, and the `window` extends `reach` cells.
    """
    steps = int(reach + 0.5)
    neighbours = np.rint(at).astype(int)[:, None] + np.arange(-steps, steps + 1)
    weights = window(neighbours - at[:, None])
    folded = neighbours % (2 * cells)
    mirrored = np.minimum(folded, 2 * cells - 1 - folded)
    return Band(mirrored, weights / weights.sum(axis=1, keepdims=True))


def gaussian_smoothing(
    box: Box, sigma: ArrayLike, xp: Namespace = np, dtype: str = "float32", onto: Box | None = None
) -> Separable:
    """Gaussian smoothing between mirrored faces, which is a symmetric operator.

    `sigma` is in Mpc/h, and is one value for all axes or one for each. To save work, the result may
    be taken only at the centres of a coarser mesh `onto` the same volume.
    """

    def band(cells: int, kept: int, width: float) -> Band:
        centres = (np.arange(kept) + 0.5) * (cells / kept) - 0.5
        return window_band(centres, cells, lambda lag: np.exp(-0.5 * (lag / width) ** 2), 4 * width)

    # A Gaussian of twice the box's side already leaves the field flat.
    widths = np.clip(np.divide(sigma, box.cell_size), 1e-3, 2 * np.array(box.shape))
    bands = [band(*axis) for axis in zip(box.shape, (onto or box).shape, widths, strict=True)]
    return Separable(bands, xp, dtype)


def resampling(source: Box, target: Box, xp: Namespace = np) -> Separable:
    """Linear interpolation from one mesh to another within it. Coarser cells get averages."""

    def band(axis: int) -> Band:
        width = max(1.0, target.cell_size[axis] / source.cell_size[axis])
        at = (target.centres(axis) - source.origin[axis]) / source.cell_size[axis] - 0.5

        def window(lag: FloatArray) -> FloatArray:
            return np.clip((width + 1) / 2 - abs(lag), 0, 1)

        return window_band(at, source.shape[axis], window, width / 2 + 1)

    return Separable([band(axis) for axis in range(3)], xp)
