"""Run the network over a box of any size, in tiles that each face the observer."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lyamap.core import progress
from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.sky import Frame, is_wide
from lyamap.inference.inputs import CELL
from lyamap.inference.network import MIRRORS, WIDTHS, predict
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.numerics.threads import in_threads, thread_count
from lyamap.numerics.tiles import Spans
from lyamap.tomography.ordered import Mask

# In the network's cells. Its pooling repeats every `PERIOD`, so tiles keep in step with that.
CORE, HALO, PERIOD = 72, 12, 4
BYTES_PER_CELL, BYTES_PER_OUTPUT_CELL = 700, 100


@dataclass(frozen=True, eq=False)
class Inputs:
    """The network's inputs on a `box`, which may have a sky `frame`. `seen` cells have data."""

    box: Box
    frame: Frame | None
    fields: Sequence[FloatArray]
    seen: Mask


@dataclass(frozen=True, eq=False)
class Inferred:
    """The `density`, its `errors` at some smoothings, and the mean log error at the `WIDTHS`."""

    density: FloatArray
    errors: list[FloatArray]
    log_errors: FloatArray

    def typical_error(self, widths: FloatArray) -> FloatArray:
        """The geometric mean of the error, after each of these smoothings in Mpc/h."""
        return np.exp([_at_width(self.log_errors, width) for width in widths])


def inferred(inputs: Inputs, box: Box, widths: Sequence[float] = ()) -> Inferred:
    """The density in a box's cells, and its error after each of these smoothings in Mpc/h."""
    results = [np.empty(box.shape, np.float32) for _ in range(1 + len(widths))]
    tiles = _tiles(box)

    def fill(spans: Spans) -> FloatArray:
        fields, sums = _tile(inputs, box.part(spans), widths)
        for result, values in zip(results, fields, strict=True):
            result[spans] = values
        return sums

    sums = []
    for first in range(0, len(tiles), thread_count()):
        progress.report("Inferring the matter", first / len(tiles))
        sums += in_threads(fill, tiles[first : first + thread_count()])
    progress.report("Inferring the matter", 1)
    count, *totals = np.sum(sums, axis=0)
    return Inferred(results[0], results[1:], np.array(totals) / max(count, 1))


def tile_bytes(box: Box, frame: Frame | None) -> float:
    """The memory of the tiles that are worked on at once."""
    tiles = math.prod(_tile_count(box, axis) for axis in range(3))
    sides = np.divide(box.size, [CELL * _tile_count(box, axis) for axis in range(3)])
    if is_wide(frame, box.size):  # the mesh is turned, and must hold the tile's corners
        cells = (1.4 * sides.max() + 2 * HALO) ** 3
    else:
        cells = np.prod(sides + 2 * HALO + PERIOD)
    each = BYTES_PER_CELL * cells + BYTES_PER_OUTPUT_CELL * box.cells / tiles
    return float(each) * min(tiles, thread_count())


def _tile_count(box: Box, axis: int) -> int:
    return min(math.ceil(box.size[axis] / (CORE * CELL)), box.shape[axis])


def _tiles(box: Box) -> list[Spans]:
    def spans(axis: int) -> list[slice]:
        count = _tile_count(box, axis)
        edges = np.arange(count + 1) * box.shape[axis] // count
        return [slice(*ends) for ends in itertools.pairwise(edges.tolist())]

    return list(itertools.product(*map(spans, range(3))))


def _tile(
    inputs: Inputs, part: Box, widths: Sequence[float]
) -> tuple[list[FloatArray], FloatArray]:
    """A part's density and errors; and the number of its cells with data, then their log errors."""
    from scipy.ndimage import map_coordinates, spline_filter

    mesh, rotation = _mesh_about(part, inputs)
    near = inputs.box.spans(np.subtract(part.origin, HALO * CELL), _far(part) + HALO * CELL)
    is_blank = not inputs.seen[near].any()
    if is_blank:  # far from all data, the answer is the same everywhere
        mesh = mesh.part([slice(side // 2, side // 2 + 2 * HALO) for side in mesh.shape])

    at = inputs.box.in_cells(_centres(mesh) @ rotation.T).T
    beyond = "grid-wrap" if inputs.box.periodic else "nearest"
    values = np.empty((mesh.cells, len(inputs.fields)), np.float32)
    for column, field in zip(values.T, inputs.fields, strict=True):
        column[:] = map_coordinates(field, at, order=1, mode=beyond)
    # A wide field is so large, and so noisy, that the mirrored views are not worth their time.
    views = 1 if is_blank or is_wide(inputs.frame, inputs.box.size) else len(MIRRORS)
    density, log_errors = predict(values.reshape(*mesh.shape, -1), views)
    errors = [_at_width(log_errors, width) for width in widths]
    if is_blank:
        middle = tuple(side // 2 for side in mesh.shape)
        found = [np.ones(1, np.float32), *(np.exp(one[middle]) for one in errors)]
        return found, np.zeros(1 + len(WIDTHS))
    seen = map_coordinates(inputs.seen, at, order=0, mode="nearest").reshape(mesh.shape)
    sums = np.append(seen.sum(), log_errors[seen].sum(axis=0, dtype=float))

    # A larger cell holds the mean of the network's cells within it.
    excess = np.maximum(np.square(part.cell_size) - np.square(mesh.cell_size), 0)
    average = gaussian_smoothing(mesh, np.sqrt(excess / 12).tolist())
    spline = spline_filter(average(np.ascontiguousarray(density)), 3, np.float32, "reflect")
    at = mesh.in_cells(_centres(part) @ rotation).T
    found = [map_coordinates(spline, at, None, 3, "reflect", prefilter=False).clip(density.min())]
    found += [np.exp(map_coordinates(one, at, order=1, mode="nearest")) for one in errors]
    return [one.reshape(part.shape) for one in found], sums


def _mesh_about(part: Box, inputs: Inputs) -> tuple[Box, FloatArray]:
    """The network's mesh about a part of the box, and its axes as the columns of a matrix."""
    whole = Box.covering(inputs.box.size, CELL)
    if not (inputs.frame and is_wide(inputs.frame, whole.size)):
        spans = []
        for span, cells in zip(whole.spans(part.origin, _far(part)), whole.shape, strict=True):
            start = span.start - HALO - span.start % PERIOD
            stop = span.stop + HALO + (cells - span.stop) % PERIOD
            if not inputs.box.periodic:
                start, stop = max(start, 0), min(stop, cells)
            spans.append(slice(start, stop))
        return whole.part(spans), np.eye(3)

    along = inputs.frame.line_of_sight((part.origin + _far(part)) / 2)
    across = np.cross(np.eye(3)[np.argmin(abs(along))], along)
    across /= np.linalg.norm(across)
    rotation = np.column_stack([across, np.cross(along, across), along])
    corners = np.array(list(itertools.product(*zip(part.origin, _far(part), strict=True))))
    corners = corners @ rotation
    shape = np.ceil(np.ptp(corners, axis=0) / CELL).astype(int) + 2 * HALO
    origin = tuple((corners.min(axis=0) - HALO * CELL).tolist())
    return Box(tuple(shape * CELL), tuple(shape), periodic=False, origin=origin), rotation


def _far(box: Box) -> FloatArray:
    return np.add(box.origin, box.size)


def _centres(box: Box) -> FloatArray:
    return np.stack(np.meshgrid(*map(box.centres, range(3)), indexing="ij"), -1).reshape(-1, 3)


def _at_width(log_errors: FloatArray, width: float) -> FloatArray:
    """The log of the error, as a power law between the network's widths and beyond the widest."""
    width = max(width, WIDTHS[0])
    upper = int(np.clip(np.searchsorted(WIDTHS, width), 1, len(WIDTHS) - 1))
    share = np.log(width / WIDTHS[upper - 1]) / np.log(WIDTHS[upper] / WIDTHS[upper - 1])
    return (
        np.float32(1 - share) * log_errors[..., upper - 1]
        + np.float32(share) * log_errors[..., upper]
    )
