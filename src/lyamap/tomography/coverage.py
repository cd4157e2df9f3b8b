"""Which part of a map the sightlines constrain."""

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.separable import resampling

# In spacings. Among random sightlines, under 0.1% of the volume is further than this from them all.
REACH = 1.5


def sightline_distance(position: FloatArray, box: Box) -> FloatArray:
    """The distance in Mpc/h from each cell's centre to a pixel in the nearest cell with one."""
    from scipy.ndimage import distance_transform_edt

    at = box.in_cells(position)
    cells = np.rint(at).clip(0, np.array(box.shape) - 1).astype(int)
    # The last assignment to a cell stands, so the pixel nearest to its centre comes last.
    order = np.argsort(-np.sum((at - cells) ** 2, axis=1))
    pixel = np.full(box.shape, -1, np.int32)
    pixel[tuple(cells[order].T)] = order
    nearest = distance_transform_edt(
        pixel < 0, box.cell_size, return_distances=False, return_indices=True
    )
    nearest = pixel[tuple(nearest)]
    centres = np.ix_(*(box.centres(axis).astype(np.float32) for axis in range(3)))
    offsets = (
        axis.astype(np.float32)[nearest] - centre
        for axis, centre in zip(position.T, centres, strict=True)
    )
    return np.sqrt(sum(offset**2 for offset in offsets))


def constrained(sightlines: Sightlines, box: Box) -> FloatArray:
    """1 in the cells within `REACH` spacings of a pixel, and 0 elsewhere, from a coarse mesh."""
    coarse = Box.covering(sightlines.box_size, sightlines.spacing / 2).around(box)
    distance = sightline_distance(sightlines.position, coarse)
    return (resampling(coarse, box)(distance) <= REACH * sightlines.spacing).astype(np.float32)


def has_holes(sightlines: Sightlines) -> bool:
    """Whether over 1% of the box is unconstrained, as on the sky or with a ragged edge."""
    if sightlines.frame:
        return True
    stride = max(1, int(sightlines.spacing / sightlines.pixel_length / 2))
    coarse = Box.covering(sightlines.box_size, sightlines.spacing)
    distance = sightline_distance(sightlines.position[::stride], coarse)
    return bool(np.mean(distance > REACH * sightlines.spacing) > 0.01)
