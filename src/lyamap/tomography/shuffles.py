"""The peaks that a survey's map shows by chance, from shuffles of its own sightlines."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.separable import resampling
from lyamap.stats.detection import detection_field, detection_smoothing
from lyamap.tomography.expectation import pixel_variance

PEAKS_PER_SHUFFLE = 8  # of each sign; an object weaker than that many is surely no detection


def shuffled_deltas(sightlines: Sightlines, rng: np.random.Generator) -> Iterator[FloatArray]:
    """Deltas in which each forest has slid along its own sightline by a random amount, and wrapped.

    A forest keeps its absorbers, its noise and its mean, but shares nothing with its neighbours.
    """
    order = np.lexsort((sightlines.position[:, 2], sightlines.line))
    line = sightlines.line[order]
    delta = sightlines.delta[order]
    scatter = np.sqrt(pixel_variance(sightlines)[order])
    mean = (np.bincount(line, delta / scatter**2) / np.bincount(line, scatter**-2))[line]
    scaled = (delta - mean) / scatter
    count = np.bincount(line)
    first = (np.cumsum(count) - count)[line]
    rank = np.arange(len(line)) - first
    while True:
        source = first + (rank + rng.integers(count)[line]) % count[line]
        shuffled = np.empty_like(delta)
        shuffled[order] = mean + scatter * scaled[source]
        yield shuffled


def shuffled_peaks(
    sightlines: Sightlines,
    box: Box,
    mapper: Callable[[Box], Callable[[FloatArray], FloatArray]],
    maps: Mapping[str, FloatArray],
    error_smoothing_sigma: float,
    shuffles: int,
    rng: np.random.Generator,
) -> FloatArray:
    """The highest peaks and deepest troughs of the detection field in the shuffled surveys' maps.

    `mapper(mesh)` maps deltas as the real ones were mapped, and `maps` holds the real map's fields
    in the `box`. Each row is a position in Mpc/h and a height.
    """
    from scipy.ndimage import maximum_filter

    sigma = detection_smoothing(error_smoothing_sigma)
    mesh = box.coarsened(min(sigma / 4, sightlines.spacing / 2.5))
    # A larger cell blurs a peak, and so does missing its centre. Less smoothing makes up for both.
    blur = np.mean(np.square(mesh.cell_size) - np.square(box.cell_size)) / 6
    narrowed = math.sqrt(sigma**2 - blur)
    window = [2 * max(1, round(sigma / cell)) + 1 for cell in mesh.cell_size]
    average = resampling(box, mesh)
    known = average(maps["constrained"]) > 0.5 if "constrained" in maps else None
    error = average(maps["delta_flux_smoothed_sigma"])
    map_of = mapper(mesh)
    found = []
    for done, delta in zip(range(shuffles), shuffled_deltas(sightlines, rng), strict=False):
        progress.report("Shuffling sightlines", done / shuffles)
        with progress.silenced():
            height = detection_field(map_of(delta), error, known, mesh, narrowed)
        size = abs(height)
        cells = np.argwhere((size == maximum_filter(size, window)) & (size > 0))
        position = mesh.origin + (cells + 0.5) * mesh.cell_size
        found.append(np.column_stack([position, height[tuple(cells.T)]]))
    progress.report("Shuffling sightlines", 1)
    peaks = np.concatenate(found)
    peaks = peaks[np.argsort(peaks[:, 3])]
    rank = np.arange(len(peaks))
    return peaks[np.minimum(rank, rank[::-1]) < PEAKS_PER_SHUFFLE * shuffles].astype(np.float32)
