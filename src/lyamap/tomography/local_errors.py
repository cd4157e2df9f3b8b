"""A map's errors in closed form, as if the survey about each place went on unchanged in depth.

Modes along the line of sight are then independent. In each band of them, the variance that the
nearest sightlines explain is that of kriging in a plane.
"""

import math
from typing import NamedTuple

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.separable import resampling
from lyamap.numerics.threads import compiled, in_threads
from lyamap.tomography.cross_power import cross_power, factorise, table_distances, table_entry
from lyamap.tomography.prior import ForestSpectrum, finest_ring, mesh_step
from lyamap.tomography.sightline_layer import by_line

BANDS = 6  # of wavenumber along the line of sight
WAVES_PER_BAND = 3
NEIGHBOURS = 36
# These are in units of the spacing or the smoothing, whichever is larger.
BLOCK = 2.0  # the side of the squares that share their neighbours
PLANE_STEP = 1.5
DEPTH_WINDOW = 0.8  # the sigma of the window in which a sightline's noise is averaged


class Bands(NamedTuple):
    """Powers in bands of wavenumber along the line of sight, in Mpc/h.

    The tables are of the cross power `between` two sightlines, and of one `with_target`, at
    `table_distances(scale)`. A band's power times its `measure` is a variance.
    """

    between: FloatArray
    with_target: FloatArray
    scale: float
    measure: FloatArray
    own: FloatArray


def local_variance(
    sightlines: Sightlines, mesh: Box, spectrum: ForestSpectrum, width: float
) -> tuple[FloatArray, float]:
    """The variance that the best map misses at the mesh's centres, and that of the prior.

    Both are after smoothing by a Gaussian of `width` Mpc/h, and for the scales that sightlines
    share.
    """
    unit = max(sightlines.spacing, width)
    length = np.linalg.norm(np.diff(sightlines.ends, axis=1)[:, 0], axis=1)
    bands, prior = _bands(sightlines, spectrum, width, max(float(np.median(length)), unit))
    count = min(mesh.shape[2], math.ceil(mesh.size[2] / (PLANE_STEP * unit)))
    planes = Box(mesh.size, (*mesh.shape[:2], count), periodic=False, origin=mesh.origin)
    weight, x, y = _in_planes(sightlines, planes, DEPTH_WINDOW * unit, bands.between[1, 0])
    own = np.tile(bands.own[:, None], sightlines.count)
    own[0] += by_line(sightlines, "continuum_sigma") ** 2 * length
    axes = mesh.centres(0), mesh.centres(1)
    sides = [max(1, round(BLOCK * unit / cell)) for cell in mesh.cell_size[:2]]
    along = [
        (at[::side] + np.minimum(at[::side] + (side - 1) * cell, at[-1])) / 2
        for at, side, cell in zip(axes, sides, mesh.cell_size, strict=False)
    ]
    middles = np.stack(np.meshgrid(*along, indexing="ij"), axis=-1)
    merged = max(sightlines.spacing / 3, 0.75 * width)

    def explained_in(plane: int) -> FloatArray:
        from scipy.spatial import KDTree

        explained = np.zeros(mesh.shape[:2], np.float32)
        seen = weight[plane] > 0
        if seen.any():
            inverse = 1 / (1 / weight[plane, seen] + own[:, seen])
            columns = _columns(x[plane, seen], y[plane, seen], inverse, merged)
            ranks = np.arange(min(NEIGHBOURS, columns.shape[1])) + 1
            nearest = KDTree(columns[:2].T).query(middles, ranks)[1]
            _krige(bands, columns, nearest, *axes, sides[0], sides[1], explained)
        return explained

    explained = np.stack(in_threads(explained_in, range(count)), axis=-1)
    missed = np.maximum(prior - explained, np.float32(1e-3 * prior))
    return resampling(planes, mesh)(missed), prior


def _bands(
    sightlines: Sightlines, spectrum: ForestSpectrum, width: float, length: float
) -> tuple[Bands, float]:
    """The bands for forests of this typical `length`, and the prior's variance in them all."""
    step = mesh_step(sightlines)
    highest = min(np.pi / step, 2.2 / width)
    # The first band holds each forest's mean, and its slope if the continuum fit took that too.
    lowest = np.pi / length * max(0.5, sightlines.continuum_modes - 0.5)
    lowest = min(lowest, highest / 4)
    edges = np.append(0, np.linspace(lowest**0.35, highest**0.35, BANDS) ** (1 / 0.35))
    measure = np.diff(edges) / np.pi
    within = (np.arange(WAVES_PER_BAND) + 0.5) / WAVES_PER_BAND
    k = (edges[:-1, None] + np.diff(edges)[:, None] * within).ravel()
    scale = 2 * sightlines.spacing

    def table(targets: int) -> FloatArray:
        """For a pair, of which this many are targets and the rest are sightlines."""

        def power(k_perp: FloatArray, k_par: FloatArray) -> FloatArray:
            smoothing = targets * (k_perp**2 + k_par**2) * width**2
            resolution = (2 - targets) * (k_par * sightlines.resolution_sigma) ** 2
            return spectrum(k_perp, k_par) * np.exp(-(smoothing + resolution) / 2)

        distance = table_distances(scale) if targets < 2 else np.zeros(1)
        values = cross_power(power, finest_ring(step), k, distance)
        return values.reshape(BANDS, WAVES_PER_BAND, -1).mean(axis=1)

    own = spectrum.along_sightlines(step, sightlines.resolution_sigma).own(k)
    own = own.reshape(BANDS, -1).mean(axis=1)
    prior = float(measure @ table(2)[:, 0])
    if sightlines.continuum_modes:
        measure[0] = 0
    return Bands(table(0), table(1).astype(np.float32), scale, measure, own), prior


def _in_planes(
    sightlines: Sightlines, planes: Box, window: float, signal: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each sightline's inverse noise power, x and y about each plane, with a row for each plane.

    What is averaged along a sightline is the share of the `signal`'s power that it finds, so that a
    very good stretch does not make up for a gap beside it.
    """
    from scipy.ndimage import gaussian_filter1d

    parts = 3  # bins to a plane
    step = planes.cell_size[2] / parts
    bins = parts * planes.shape[2]
    x, y, z = sightlines.position.T
    number = np.floor((z - planes.origin[2]) / step).astype(np.int64)
    inside = (number >= 0) & (number < bins)
    index = number.clip(0, bins - 1) * sightlines.count + sightlines.line

    def summed(values: FloatArray) -> FloatArray:
        sums = np.bincount(index, values * inside, bins * sightlines.count)
        return sums.astype(float).reshape(bins, -1)

    def averaged(values: FloatArray) -> FloatArray:
        return gaussian_filter1d(values, window / step, axis=0, truncate=3)[parts // 2 :: parts]

    pixels = summed(np.ones(1))
    # A bin's pixels are counted by their length, unless chance has left it one short or over.
    filled = np.where((pixels + 1) * sightlines.pixel_length > step, pixels > 0, 0.0)
    filled = np.maximum(filled, np.minimum(pixels * sightlines.pixel_length / step, 1))
    mean = summed(sightlines.sigma.astype(float) ** -2) / np.maximum(pixels, 1)
    ratio = signal * mean / sightlines.pixel_length
    share = averaged(filled * ratio / (1 + ratio))
    pixels = np.maximum(averaged(pixels), 1e-30)
    weight = share / np.maximum(1 - share, 1e-12) / signal
    return weight, averaged(summed(x)) / pixels, averaged(summed(y)) / pixels


def _columns(x: FloatArray, y: FloatArray, inverse: FloatArray, side: float) -> FloatArray:
    """Rows of x, y and each band's noise power, with the sightlines in each square merged."""
    square = np.floor(x / side) + 1j * np.floor(y / side)
    column = np.unique(square, return_inverse=True)[1]
    totals = np.array([np.bincount(column, band) for band in inverse])
    means = [np.bincount(column, axis * inverse[1]) / totals[1] for axis in (x, y)]
    return np.vstack([*means, 1 / totals])


@compiled
def _krige(
    bands: Bands,
    columns: FloatArray,
    nearest: IntArray,
    x: FloatArray,
    y: FloatArray,
    side_x: int,
    side_y: int,
    explained: FloatArray,
) -> None:
    """Add the variance that each block's `nearest` columns explain in its cells."""
    count = nearest.shape[2]
    points, factor = np.empty((3, count)), np.empty((count, count))
    entry = np.empty((count, side_x * side_y), np.uint32)
    past = np.empty((count, side_x * side_y), np.float32)
    solved = np.empty((count, side_x * side_y), np.float32)
    total = np.empty(side_x * side_y, np.float32)
    for a in range(nearest.shape[0]):
        for b in range(nearest.shape[1]):
            xs, ys = x[a * side_x : (a + 1) * side_x], y[b * side_y : (b + 1) * side_y]
            cells = len(xs) * len(ys)
            for n in range(count):
                points[0, n] = columns[0, nearest[a, b, n]]
                points[1, n] = columns[1, nearest[a, b, n]]
                for i in range(len(xs)):
                    for j in range(len(ys)):
                        at = table_entry(bands.scale, xs[i] - points[0, n], ys[j] - points[1, n])
                        entry[n, i * len(ys) + j] = at
                        past[n, i * len(ys) + j] = at - np.uint32(at)
            for cell in range(cells):
                total[cell] = 0
            for band in range(len(bands.measure)):
                for n in range(count):
                    points[2, n] = columns[2 + band, nearest[a, b, n]]
                factorise(bands.between[band], bands.scale, points, count, factor)
                table = bands.with_target[band]
                for n in range(count):
                    for cell in range(cells):
                        low, high = table[entry[n, cell]], table[entry[n, cell] + np.uint32(1)]
                        solved[n, cell] = low + past[n, cell] * (high - low)
                _add_explained(factor, solved, cells, np.float32(bands.measure[band]), total)
            for i in range(len(xs)):
                for j in range(len(ys)):
                    explained[a * side_x + i, b * side_y + j] = total[i * len(ys) + j]


@compiled
def _add_explained(
    factor: FloatArray, solved: FloatArray, cells: int, measure: np.float32, total: FloatArray
) -> None:
    """Solve the lower triangle in place for each cell, and add `measure` times the squares."""
    for n in range(len(factor)):
        row = solved[n]
        for before in range(n):
            share, earlier = np.float32(factor[before, n]), solved[before]
            for cell in range(cells):
                row[cell] -= share * earlier[cell]
        inverse = np.float32(1 / factor[n, n])
        for cell in range(cells):
            row[cell] *= inverse
            total[cell] += measure * row[cell] ** 2
