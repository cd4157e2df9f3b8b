"""The statistic by which a map's objects are held against those of shuffled surveys."""

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.numerics.separable import Band, Separable

SMOOTHING = 4.0  # Mpc/h, about the size of a protocluster or of a large void


def smoothed_inside(values: FloatArray, box: Box, sigma: float) -> FloatArray:
    """Gaussian smoothing by `sigma` Mpc/h, with zeros beyond the faces of an open box.

    A mirror would count the cells near a face twice, and so favour peaks there.
    """

    def band(cells: int, cell: float) -> Band:
        width = max(sigma / cell, 1e-3)
        lags = np.arange(-round(4 * width), round(4 * width) + 1)
        weights = np.exp(-0.5 * (lags / width) ** 2)
        columns = np.arange(cells)[:, None] + lags
        inside = box.periodic | ((columns >= 0) & (columns < cells))
        columns = columns % cells if box.periodic else columns.clip(0, cells - 1)
        return Band(columns, inside * weights / weights.sum())

    return Separable([band(*axis) for axis in zip(box.shape, box.cell_size, strict=True)])(values)


def detection_smoothing(error_smoothing_sigma: float) -> float:
    """The smoothing in Mpc/h. It is that of the map's errors if the survey is too sparse for 4."""
    return max(SMOOTHING, error_smoothing_sigma)


def detection_field(
    delta: FloatArray, error: FloatArray, known: NDArray[np.bool_] | None, box: Box, sigma: float
) -> FloatArray:
    """A map, smoothed by `sigma` Mpc/h, over its smoothed `error`. It is 0 where not `known`.

    Each plane's mean is taken out first. What all sightlines share at one wavelength may be an
    error of calibration, and so is no evidence for an object.
    """
    known = np.ones(box.shape, bool) if known is None else known
    cells = np.maximum(known.sum(axis=(0, 1)), 1)
    plane_mean = delta.sum(axis=(0, 1), dtype=float, where=known) / cells
    contrast = (delta - plane_mean.astype(np.float32)) * known
    return smoothed_inside(contrast, box, sigma) * known / np.maximum(error, 1e-12)
