"""Where a sample could have found galaxies: a footprint times smooth angular and radial parts."""

import math

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box
from lyamap.core.sky import ComovingFrame, Frame

GALAXY_POWER = 3000.0  # (Mpc/h)^3, on large scales, for a bias of about 3
ACCURACY = 0.15  # the rms by which structure and shot noise may sway the selection
RANDOMS_ACCURACY = 0.07
WIDEST_GAP = 3.0  # spacings: the radius of the largest empty circle that is put down to chance
RIM = 0.7  # spacings beyond the outermost objects
DEPTH_RIM = 8.0  # mean steps in depth, likewise
FEWEST = 10  # objects, below which they say nothing of their selection


def selection(box: Box, frame: Frame | None, position: FloatArray, clustered: bool) -> FloatArray:
    """The expected share of a sample in each cell, from objects in the box.

    The objects are the galaxies themselves, which are `clustered`, or randoms. The selection is
    smoothed over as large a volume as it takes to tell it from their structure and shot noise.
    """
    from scipy.ndimage import gaussian_filter

    if len(position) < FEWEST:
        return np.full(box.shape, 1 / box.cells, np.float32)
    mesh = _SurveyMesh(box, frame)
    column, layer = mesh.indices(position)
    across = np.bincount(column, minlength=math.prod(mesh.shape[:2])).reshape(mesh.shape[:2])
    along = np.bincount(layer, minlength=mesh.shape[2])
    footprint, depths = _footprint(across), _depths(along)

    area = footprint.sum() * math.prod(mesh.step[:2])
    depth = depths.sum() * mesh.step[2]
    power = area * depth / len(position) + clustered * GALAXY_POWER
    volume = power / (ACCURACY if clustered else RANDOMS_ACCURACY) ** 2
    angular_width = math.sqrt(volume / (4 * math.pi * depth)) / mesh.step[0]
    radial_width = volume / (2 * math.sqrt(math.pi) * area) / mesh.step[2]

    def ratio(counts: IntArray, index: IntArray, other: FloatArray, width: float) -> FloatArray:
        """Smoothed counts over the smoothed exposure that the `other` part gives."""
        exposure = np.bincount(index, other, counts.size).reshape(counts.shape)
        width = min(width, 2 * max(counts.shape))
        found, room = (
            gaussian_filter(1.0 * one, width, mode="constant") for one in (counts, exposure)
        )
        return (found / np.maximum(room, 1e-30)).ravel().astype(np.float32)

    columns, layers = mesh.cell_indices()
    covered = footprint.ravel()[columns] & depths[layers]
    if not covered.any():
        return np.full(box.shape, 1 / box.cells, np.float32)
    radial = np.ones(len(along), np.float32)
    for _ in range(2):
        angular = ratio(across, columns, covered * radial[layers], angular_width)
        radial = ratio(along, layers, covered * angular[columns], radial_width)
    share = covered * angular[columns] * radial[layers]
    return (share / np.float32(share.sum(dtype=float))).reshape(box.shape)


class _SurveyMesh:
    """A mesh over a box whose axes are two angles, as lengths, and the depth."""

    def __init__(self, box: Box, frame: Frame | None) -> None:
        self.box, self.frame = box, frame
        self.low: FloatArray = np.zeros(3)
        self.step = np.array(box.cell_size)
        self.shape = box.shape
        if isinstance(frame, ComovingFrame):
            sides = (np.linspace(0, side, 17) for side in box.size)
            outline = self._coordinates(np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 3))
            self.low = outline.min(axis=0)
            self.shape = tuple(np.ceil(np.ptp(outline, axis=0) / self.step).astype(int).tolist())

    def _coordinates(self, position: FloatArray) -> FloatArray:
        if not isinstance(self.frame, ComovingFrame):
            return position
        distance = float(self.frame.depth(np.divide(self.box.size, 2)))
        return self.frame.unrolled(position) * (distance, distance, 1)

    def indices(self, position: FloatArray) -> tuple[IntArray, IntArray]:
        """The column and the layer of each position."""
        cells = (self._coordinates(position) - self.low) // self.step
        x, y, z = cells.clip(0, np.subtract(self.shape, 1)).astype(np.int32).T
        return x * self.shape[1] + y, z

    def cell_indices(self) -> NDArray[np.int32]:
        """The column and the layer of each of the box's cells."""
        y, z = (axis.ravel() for axis in np.meshgrid(*map(self.box.centres, (1, 2)), indexing="ij"))
        planes = (np.column_stack([np.full(len(y), x), y, z]) for x in self.box.centres(0))
        return np.concatenate([np.array(self.indices(plane), np.int32) for plane in planes], axis=1)


def _footprint(counts: IntArray) -> NDArray[np.bool_]:
    """The columns that lie among the objects, without any gap that chance would not leave."""
    from scipy.ndimage import distance_transform_edt

    distance = distance_transform_edt(counts == 0)
    area = math.prod(np.ptp(axis) + 1 for axis in np.nonzero(counts))
    for _ in range(2):
        spacing = max(math.sqrt(area / counts.sum()), 0.5)
        footprint = distance <= WIDEST_GAP * spacing
        if not footprint.all():
            footprint = distance_transform_edt(footprint) > (WIDEST_GAP - RIM) * spacing
        area = footprint.sum()
    return footprint


def _depths(counts: IntArray) -> NDArray[np.bool_]:
    """The layers from the nearest object to the furthest."""
    first, last = np.flatnonzero(counts)[[0, -1]]
    rim = DEPTH_RIM * (last + 1 - first) / counts.sum()
    layers = np.arange(len(counts))
    return (layers >= first - rim) & (layers <= last + rim)
