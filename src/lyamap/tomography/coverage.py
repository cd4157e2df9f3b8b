"""Which part of a map the sightlines constrain."""

import math

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.separable import resampling
from lyamap.numerics.threads import compiled, over_range

# In spacings. Among random sightlines, under 0.1% of the volume is further than this from them all.
REACH = 1.5
NEIGHBOURS = 8  # from which a sightline's own spacing is measured, and the fewest in a sparse part
SPARSER = 1.4  # the ratio between the spacings that are tried
WIDEST_SPACING = 7.0  # Mpc/h; beyond it, a sparse part's sightlines share too little to reach more


def sightline_distance(position: FloatArray, box: Box) -> FloatArray:
    """The distance in Mpc/h from each cell's centre to the nearest pixel, to within a cell."""
    at = box.in_cells(position)
    cells = np.rint(at).clip(0, np.array(box.shape) - 1).astype(int)
    # The last assignment to a cell stands, so the pixel nearest to its centre comes last.
    order = np.argsort(-np.sum((at - cells) ** 2, axis=1))
    pixel = np.full(box.shape, -1, np.int32)
    pixel[tuple(cells[order].T)] = order
    distance = np.empty(box.shape, np.float32)
    for axes in ((0, 1, 2), (0, 2, 1), (1, 2, 0)):
        centres = tuple(box.centres(axis) for axis in axes)
        views = pixel.transpose(axes), distance.transpose(axes)
        points = np.ascontiguousarray(position[:, axes], float)
        over_range(_nearest_in_rows, len(centres[0]), points, *centres, *views)
    return distance


@compiled
def _nearest_in_rows(
    start: int,
    stop: int,
    points: FloatArray,
    x: FloatArray,
    y: FloatArray,
    z: FloatArray,
    pixel: IntArray,
    distance: FloatArray,
) -> None:
    """Give each cell the nearest pixel that any cell of its row has, along the last axis.

    Squared distances along the row are parabolas, of which the lowest are kept in a stack
    (Felzenszwalb & Huttenlocher 2012).
    """
    kept = np.empty(len(z), np.int32)
    centre, height, begins = np.empty(len(z)), np.empty(len(z)), np.empty(len(z))
    for i in range(start, stop):
        for j in range(len(y)):
            top = -1
            for k in range(len(z)):
                one = pixel[i, j, k]
                if one < 0:
                    continue
                middle = points[one, 2]
                lowest = (points[one, 0] - x[i]) ** 2 + (points[one, 1] - y[j]) ** 2
                crossing = -np.inf
                while top >= 0:
                    rise = (lowest - height[top]) / max(middle - centre[top], 1e-12)
                    crossing = (rise + middle + centre[top]) / 2
                    if crossing > begins[top]:
                        break
                    top -= 1
                top += 1
                kept[top], centre[top], height[top], begins[top] = one, middle, lowest, crossing
            for k in range(len(z) - 1, -1, -1):
                while top > 0 and begins[top] > z[k]:
                    top -= 1
                if top >= 0:
                    pixel[i, j, k] = kept[top]
                    distance[i, j, k] = math.sqrt(height[top] + (z[k] - centre[top]) ** 2)


def constrained(sightlines: Sightlines, box: Box) -> FloatArray:
    """1 in the cells within `REACH` spacings of a pixel, and 0 elsewhere, from a coarse mesh.

    A part of the survey that is much sparser than the rest is held to its own spacing.
    """
    coarse = Box.covering(sightlines.box_size, sightlines.spacing / 2).around(box)
    spacing = sightlines.spacing
    distance = sightline_distance(sightlines.position, coarse) / spacing
    own = _own_spacing(sightlines)
    # Chance and the survey's edges raise a sightline's own spacing by up to another such step.
    while (spacing := SPARSER * spacing) < WIDEST_SPACING:
        is_sparse = own > SPARSER * spacing
        if is_sparse.sum() < NEIGHBOURS:
            break
        position = sightlines.position[is_sparse[sightlines.line]]
        mid_step = spacing * SPARSER**0.5
        distance = np.minimum(distance, sightline_distance(position, coarse) / mid_step)
    return (resampling(coarse, box)(distance) <= REACH).astype(np.float32)


def _own_spacing(sightlines: Sightlines) -> FloatArray:
    """The spacing about each sightline, in Mpc/h."""
    from scipy.spatial import KDTree

    across = sightlines.transverse
    radius = KDTree(across).query(across, [NEIGHBOURS + 1])[0][:, 0]
    return radius * np.sqrt(np.pi / NEIGHBOURS)


def has_holes(sightlines: Sightlines) -> bool:
    """Whether over 1% of the box is unconstrained, as on the sky or with a ragged edge."""
    if sightlines.frame:
        return True
    stride = max(1, int(sightlines.spacing / sightlines.pixel_length / 2))
    coarse = Box.covering(sightlines.box_size, sightlines.spacing)
    distance = sightline_distance(sightlines.position[::stride], coarse)
    return bool(np.mean(distance > REACH * sightlines.spacing) > 0.01)
