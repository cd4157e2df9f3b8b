"""False-alarm probabilities, from the peaks that a map's shuffled surveys showed."""

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.grid import Grid, recorded_rows
from lyamap.stats.detection import detection_field, detection_smoothing

TAIL_PEAKS = 2  # for each shuffle; the rate of higher peaks is fitted, and of lower ones counted
TAIL_POWER = 2.0  # the rate falls as exp(-height^this / scale)


def has_shuffles(grid: Grid, field: str) -> bool:
    """Whether a field is a map whose errors came with shuffled surveys."""
    recorded = {"shuffled_peaks", "shuffles", "error_smoothing_sigma"} <= grid.attributes.keys()
    return field == "delta_flux" and "delta_flux_smoothed_sigma" in grid and recorded


def detection_heights(grid: Grid) -> FloatArray:
    """The map's detection field, made as those of its shuffled surveys were."""
    sigma = detection_smoothing(float(grid.attributes["error_smoothing_sigma"]))
    error = grid["delta_flux_smoothed_sigma"]
    return detection_field(grid["delta_flux"], error, grid.known, grid.box, sigma)


def false_alarm(grid: Grid, sign: int, height: FloatArray) -> FloatArray:
    """The chance that a shuffled survey has, anywhere, a peak above each `height`.

    The `sign` is 1 for peaks of the flux, and -1 for troughs, whose heights are then positive too.
    """
    shuffles = int(grid.attributes["shuffles"])
    peaks = sign * recorded_rows(grid, "shuffled_peaks", 4)[:, 3]
    peaks = np.sort(peaks[peaks > 0])
    count = min(TAIL_PEAKS * shuffles, len(peaks) - 1)
    if count < 2:  # as in a map that is hardly larger than the smoothing
        return np.ones(len(height))
    start = peaks[-count - 1]
    scale = max(np.mean(peaks[-count:] ** TAIL_POWER) - start**TAIL_POWER, 1e-30)
    excess = np.maximum(height, start) ** TAIL_POWER - start**TAIL_POWER
    # This tail is the exponential one, averaged over the scales that so few peaks allow.
    fitted = count * (1 + excess / (count * scale)) ** -count
    counted = len(peaks) - np.searchsorted(peaks, height)
    expected = np.where(height > start, fitted, counted) / shuffles
    return np.where(height > peaks[0], -np.expm1(-expected), 1.0)
