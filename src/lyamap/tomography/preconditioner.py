"""A rough inverse of the data's covariance, so that the solvers' work hardly depends on S/N.

The survey is cut into overlapping slabs of depth. Within one, sightlines are taken to be parallel,
each with one noise level, so that cosine modes along them are independent. Across the sightlines,
each is predicted from a few neighbours that come before it (Vecchia 1988), which gives a sparse
factor of the inverse. These guesses change the number of iterations, and never the answer.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.fft

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.threads import compiled, in_threads, over_range
from lyamap.tomography.cross_power import LinePower, factorise, table_distances
from lyamap.tomography.gaps import Gaps

SLAB = 24.0  # spacings
DEEPEST_SLAB = 200.0  # Mpc/h; few forests would span a deeper one
NEIGHBOURS = 16
BAND = 0.6  # modes share a factor until the log of their wavenumber or power has moved this far
STRAIGHT = 0.9  # the least cosine between a row of pixels and the line of sight
NODES_PER_PIXEL = 8  # at most, however uneven the sightlines' lengths


class Bands(NamedTuple):
    """Runs of cosine modes between `edges`, with the variances that each run's modes have.

    `tables` of the shared variance are at `table_distances(scale)`. `per_node` is the signal's
    whole variance at one node, and its `correlation_length` is in nodes.
    """

    edges: IntArray
    tables: FloatArray
    scale: float
    own: FloatArray
    per_node: float
    correlation_length: float


class Slab(NamedTuple):
    """The `lines` in a `span` of nodes, and the `rows` of their inverse factor in each band."""

    span: slice
    lines: IntArray
    gain: FloatArray
    neighbours: IntArray
    rows: FloatArray


def rough_inverse_for(
    sightlines: Sightlines, weight: FloatArray, power: LinePower, offset: FloatArray
) -> Callable[[FloatArray], FloatArray]:
    """The `Preconditioner`, or none if the pixels are not in rows along the line of sight."""
    order = sightlines.order
    on_one_line = np.diff(sightlines.line[order]) == 0
    if 2 * on_one_line.sum() > len(order):
        along = abs(np.diff(sightlines.depth()[order]))[on_one_line]
        apart = np.linalg.norm(np.diff(sightlines.position[order], axis=0), axis=1)[on_one_line]
        if np.mean(along > STRAIGHT * apart) > 0.9:
            return Preconditioner(sightlines, weight, power, offset)
    return lambda residual: residual


class Preconditioner:
    """About (1 + W C W)^-1, for the pixels' covariance C and their `weight` W, which is 1 / sigma.

    Pixels are averaged onto nodes that all sightlines share. `offset` is the variance of each
    sightline's continuum.
    """

    def __init__(
        self, sightlines: Sightlines, weight: FloatArray, power: LinePower, offset: FloatArray
    ) -> None:
        node, step = _nodes(sightlines)
        nodes = int(node.max()) + 1
        self._node = sightlines.line * nodes + node
        self._weight = weight
        flat = np.bincount(self._node, weight**2, sightlines.count * nodes)
        total = flat.astype(float).reshape(-1, nodes)
        self._inverse = np.divide(1, total, np.zeros_like(total), where=total > 0)
        self._inverse = self._inverse.astype(weight.dtype)
        depth = min(SLAB * sightlines.spacing, DEEPEST_SLAB)
        length = scipy.fft.next_fast_len(int(depth / step) + 2, real=True)
        length = nodes if nodes < 2 * length else length
        least_noise = 1 / np.quantile(total[total > 0], 0.99)
        bands = _bands(power, length, step, 2 * sightlines.spacing, least_noise)
        self._edges = bands.edges
        # A step to zero at a gap would look like structure far finer than any that a forest has.
        self._gaps = Gaps(total / (total + 1 / bands.per_node), bands.correlation_length)
        self._slabs = [
            _slab(sightlines.transverse, total, offset, span, window, bands, weight.dtype)
            for span, window in _windows(nodes, length)
            if total[:, span].any()
        ]

    def __call__(self, residual: FloatArray) -> FloatArray:
        flat = np.bincount(self._node, self._weight * residual, self._inverse.size)
        sums = flat.astype(self._inverse.dtype).reshape(self._inverse.shape)
        mean = sums * self._inverse
        self._gaps.fill(mean)

        def solve(slab: Slab) -> FloatArray:
            modes = scipy.fft.dct(slab.gain * mean[slab.lines, slab.span], norm="ortho")
            solved = np.zeros_like(modes)
            _apply(self._edges, slab.neighbours, slab.rows, modes, solved)
            return slab.gain * scipy.fft.idct(solved, norm="ortho")

        change = -sums
        for slab, solved in zip(self._slabs, in_threads(solve, self._slabs), strict=True):
            change[slab.lines, slab.span] += solved
        self._gaps.fold(change)
        return residual + self._weight * (change * self._inverse).ravel()[self._node]


def _nodes(sightlines: Sightlines) -> tuple[IntArray, float]:
    """Each pixel's node in depth, and their step in Mpc/h, which leaves few of them empty."""
    depth = sightlines.depth()
    gaps = np.diff(depth[sightlines.order])
    gaps = abs(gaps[np.diff(sightlines.line[sightlines.order]) == 0])
    step = float(np.quantile(gaps, 0.95))
    step = max(step, float(np.ptp(depth)) * sightlines.count / (NODES_PER_PIXEL * len(depth)))
    return np.rint((depth - depth.min()) / step).astype(np.int64), step


def _windows(nodes: int, length: int) -> list[tuple[slice, FloatArray]]:
    """Spans of this `length` that overlap by half, with windows whose squares add up to 1."""
    count = math.ceil(2 * (nodes - length) / length) + 1
    starts = np.linspace(0, nodes - length, count).round().astype(int)
    spans = [slice(start, start + length) for start in starts]
    bump = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2
    squares = np.zeros(nodes)
    for span in spans:
        squares[span] += bump**2
    return [(span, bump / np.sqrt(squares[span])) for span in spans]


def _bands(power: LinePower, length: int, step: float, scale: float, least_noise: float) -> Bands:
    k = np.pi * np.arange(length) / length / step
    signal = (power.shared(k, np.zeros(1))[:, 0] + power.own(k)) / step
    by_power = abs(np.diff(np.log(signal + least_noise)))
    by_wavenumber = np.diff(np.log(np.arange(length) + 0.5)) * (signal[1:] > least_noise)
    band = np.append(0, np.cumsum(np.maximum(by_power, by_wavenumber))) // BAND
    edges = np.append(np.unique(band, return_index=True)[1], length)
    middle = (k[edges[:-1]] + k[edges[1:] - 1]) / 2
    tables = power.shared(middle, table_distances(scale)) / step
    own = power.own(middle) / step
    return Bands(edges, tables, scale, own, signal.mean(), signal[0] / signal.mean() / 2)


def _slab(
    across: FloatArray,
    total: FloatArray,
    offset: FloatArray,
    span: slice,
    window: FloatArray,
    bands: Bands,
    dtype: np.dtype[np.floating],
) -> Slab:
    """One slab's factor. `total` is the inverse variance at each sightline's nodes."""
    lines = np.flatnonzero(total[:, span].any(axis=1))
    total = total[lines, span]
    noise = ((total > 0) @ window**2) / (total @ window**2)
    # The best sightlines come first, and otherwise the order is random, which spreads them out.
    order = np.argsort(np.log(noise) + np.random.default_rng(0).random(len(lines)))
    lines, total, noise = lines[order], total[order], noise[order]
    # A node that is noisier than its sightline counts for less.
    relative = (noise[:, None] + bands.per_node) * total / (1 + bands.per_node * total)
    gain = window * np.sqrt(np.where(total > 0, relative, 1))
    variance = noise + bands.own[:, None]
    variance[0] += len(window) * offset[lines]
    neighbours = _earlier_neighbours(across[lines])
    rows = np.zeros((len(lines), len(variance), NEIGHBOURS + 1), np.float32)
    survey = across[lines], variance, neighbours
    over_range(_fill_rows, len(lines), bands.tables, bands.scale, *survey, rows)
    return Slab(span, lines, gain.astype(dtype), neighbours, rows)


def _earlier_neighbours(points: FloatArray) -> IntArray:
    """For each point, the nearest of those before it, and then itself. -1 fills the start."""
    from scipy.spatial import KDTree

    found = np.full((len(points), NEIGHBOURS + 1), -1)
    found[:, -1] = np.arange(len(points))
    start = 1
    while start < len(points):
        stop = min(max(3 * start // 2, 2 * NEIGHBOURS), len(points))
        near = KDTree(points[:stop]).query(points[start:stop], 2 * NEIGHBOURS)[1]
        near[near >= np.arange(start, stop)[:, None]] = -1
        first = np.argsort(near < 0, axis=1, kind="stable")[:, :NEIGHBOURS]
        found[start:stop, :-1] = np.take_along_axis(near, first, axis=1)[:, ::-1]
        start = stop
    return found


@compiled
def _fill_rows(
    start: int,
    stop: int,
    tables: FloatArray,
    scale: float,
    across: FloatArray,
    variance: FloatArray,
    neighbours: IntArray,
    rows: FloatArray,
) -> None:
    """The weights that turn a sightline and its neighbours into its surprise, in sigmas."""
    size = neighbours.shape[1]
    points, factor, solution = np.empty((3, size)), np.empty((size, size)), np.empty(size)
    for line in range(start, stop):
        for band in range(len(tables)):
            count = 0
            for other in neighbours[line]:
                if other >= 0:
                    points[0, count], points[1, count] = across[other, 0], across[other, 1]
                    points[2, count] = variance[band, other]
                    count += 1
            factorise(tables[band], scale, points, count, factor)
            for i in range(count - 1, -1, -1):
                total = 1.0 if i == count - 1 else 0.0
                for j in range(i + 1, count):
                    total -= factor[i, j] * solution[j]
                solution[i] = total / factor[i, i]
                rows[line, band, size - count + i] = solution[i]


@compiled
def _apply(
    edges: IntArray, neighbours: IntArray, rows: FloatArray, modes: FloatArray, out: FloatArray
) -> None:
    """Add the transposed factor times the factor times the `modes`."""
    size, length = neighbours.shape[1], modes.shape[1]
    surprise = np.empty(length, modes.dtype)
    for line in range(len(modes)):
        for k in range(length):
            surprise[k] = 0
        for n in range(size):
            other = max(neighbours[line, n], 0)  # a missing neighbour has no weight
            for band in range(len(edges) - 1):
                for k in range(np.uint32(edges[band]), np.uint32(edges[band + 1])):
                    surprise[k] += rows[line, band, n] * modes[other, k]
        for n in range(size):
            other = max(neighbours[line, n], 0)
            for band in range(len(edges) - 1):
                for k in range(np.uint32(edges[band]), np.uint32(edges[band + 1])):
                    out[other, k] += rows[line, band, n] * surprise[k]
