"""Surfaces through a grid, in the coordinates that a figure shows: Mpc/h, or the sky's."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.core.sky import Frame, angles, directions
from lyamap.report.panels import AXES, Slice

MOST_SAMPLES = 200_000  # of the constrained cells, to find a map's limits on the sky
TALL = 1.5  # a slice of the sky that is this much higher than wide is turned on its side
SKY_LABELS = ("RA [deg]", "Dec [deg]", "redshift")


@dataclass(frozen=True, eq=False)
class Cut(ABC):
    """The surface on which coordinate number `normal` has this `value`.

    `limits` holds each of the three coordinates' lowest and highest values in the grid.
    """

    normal: int
    value: float
    limits: FloatArray

    @abstractmethod
    def coordinates(self, position: FloatArray) -> FloatArray:
        """The three coordinates of positions in Mpc/h, along the last axis."""

    @abstractmethod
    def position(self, coordinates: FloatArray) -> FloatArray:
        """The inverse of `coordinates`."""

    @abstractmethod
    def label(self, axis: int) -> str:
        """A coordinate's name and unit."""

    @property
    @abstractmethod
    def shown(self) -> tuple[int, int]:
        """The coordinates that run across a panel, and up it."""

    def scales(self, coordinates: FloatArray) -> FloatArray:
        """The length in Mpc/h of one unit of each coordinate, at these places."""
        step = 1e-3
        here = self.position(coordinates)
        moved = [self.position(coordinates + step * unit) for unit in np.eye(3)]
        return np.stack([np.linalg.norm(there - here, axis=-1) for there in moved], axis=-1) / step

    @property
    def middle_scales(self) -> FloatArray:
        """The `scales` in the middle of the surface."""
        middle = self.limits.mean(axis=1)
        middle[self.normal] = self.value
        return np.maximum(self.scales(middle[None])[0], 1e-9)

    @property
    def lengths(self) -> FloatArray:
        """Each coordinate's range in Mpc/h, by those scales."""
        return np.ptp(self.limits, axis=1) * self.middle_scales


class BoxCut(Cut):
    """A plane of the box."""

    @classmethod
    def of(cls, plane: Slice) -> BoxCut:
        """The cut along a plane of cells."""
        return cls(plane.normal, plane.position, np.column_stack([np.zeros(3), plane.box.size]))

    def __str__(self) -> str:
        return f"{AXES[self.normal]} = {self.value:.3g} Mpc/h"

    def coordinates(self, position: FloatArray) -> FloatArray:
        return position

    def position(self, coordinates: FloatArray) -> FloatArray:
        return coordinates

    def label(self, axis: int) -> str:
        return f"{AXES[axis]} [Mpc/h]"

    @property
    def shown(self) -> tuple[int, int]:
        up, across = (axis for axis in range(3) if axis != self.normal)
        return across, up


@dataclass(frozen=True, eq=False)
class SkyCut(Cut):
    """A surface of one right ascension, declination or redshift.

    Right ascension runs for 180 degrees to each side of `middle_ra`, so that it has no jump.
    """

    frame: Frame
    middle_ra: float

    @classmethod
    def of(
        cls,
        grid: Grid,
        plane: Slice,
        position: float | None,
        at: float | None,
        redshift: tuple[float, float] | None,
    ) -> SkyCut:
        """The cut `at` a sky coordinate, or where the box's central line meets the `plane`.

        With neither `at` nor a `position`, it halves the constrained volume.
        """
        assert grid.frame
        samples = _outline(grid)
        ra, dec, _ = grid.frame.to_sky(samples)
        middle_ra = float(angles(directions(ra, dec).sum(axis=0))[0])
        places = cls(0, 0, np.zeros((3, 2)), grid.frame, middle_ra).coordinates
        sky = places(samples)
        limits = np.column_stack([sky.min(axis=0), sky.max(axis=0)])
        if redshift:
            limits[2] = _within(redshift, limits[2], grid.source)
        low, high = limits[plane.normal]
        if at is None and position is None:
            value = float(np.clip(np.median(sky[:, plane.normal]), low, high))
        elif at is None:
            point = np.divide(grid.box.size, 2)
            point[plane.normal] = position
            value = places(point[None])[0, plane.normal]
        else:
            value = float(_about(at, middle_ra)) if plane.normal == 0 else at
            if not low <= value <= high:
                raise InputError(
                    f"at is {at:g}, but {SKY_LABELS[plane.normal]} runs from {low:.6g} to "
                    f"{high:.6g} in {grid.source}.\nGive a value there, or another `axis`."
                )
        return cls(plane.normal, value, limits, grid.frame, middle_ra)

    def __str__(self) -> str:
        words = (
            f"RA = {self.value % 360:.3f}°",
            f"Dec = {self.value:.3f}°",
            f"z = {self.value:.3f}",
        )
        return words[self.normal]

    def coordinates(self, position: FloatArray) -> FloatArray:
        ra, dec, redshift = self.frame.to_sky(position)
        return np.stack([_about(ra, self.middle_ra), dec, redshift], axis=-1)

    def position(self, coordinates: FloatArray) -> FloatArray:
        return self.frame.to_box(*np.moveaxis(coordinates, -1, 0))

    def label(self, axis: int) -> str:
        return SKY_LABELS[axis]

    @property
    def shown(self) -> tuple[int, int]:
        across, up = (0, 1) if self.normal == 2 else (2, 1 - self.normal)
        return (up, across) if self.lengths[up] > TALL * self.lengths[across] else (across, up)


def _about(ra: FloatArray | float, middle: float) -> FloatArray:
    return np.asarray((ra - middle + 180) % 360 - 180 + middle)


def _outline(grid: Grid) -> FloatArray:
    """Positions in Mpc/h that fill the constrained volume, out to its cells' corners."""
    stride = max(1, math.ceil(math.cbrt(grid.box.cells / MOST_SAMPLES)))
    axes = [
        np.unique(np.append(np.arange(0, cells, stride), cells - 1)) for cells in grid.box.shape
    ]
    cells = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    if grid.known is not None:
        kept = grid.known[tuple(cells.T)]
        cells = cells[kept] if kept.any() else np.argwhere(grid.known)
    return np.concatenate([cells, cells + 1]) * grid.box.cell_size


def _within(redshift: tuple[float, float], limits: FloatArray, source: str) -> FloatArray:
    low, high = np.clip(redshift, *limits)
    if not low < high:
        raise InputError(
            f"redshift is {redshift[0]:g} to {redshift[1]:g}, but {source} runs from "
            f"{limits[0]:.3f} to {limits[1]:.3f}.\nGive a rising range that overlaps that."
        )
    return np.array([low, high])
