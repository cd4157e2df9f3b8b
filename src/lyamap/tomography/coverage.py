"""Which part of a map the sightlines constrain."""

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.numerics.separable import resampling

# In spacings. Among random sightlines, under 0.1% of the volume is further than this from them all.
REACH = 1.5
NEIGHBOURS = 8  # from which a sightline's own spacing is measured, and the fewest in a sparse part
SPARSER = 1.4  # the ratio between the spacings that are tried
WIDEST_SPACING = 7.0  # Mpc/h; beyond it, a sparse part's sightlines share too little to reach more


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
