"""The pixels of a survey."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import by, side_lengths
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, require_positive
from lyamap.core.fields import CONTRAST, Quantity, checked

PIXEL_ARRAYS = ("position", "delta", "sigma", "sightline")
SIGMA = Quantity("1", 1e-12, remedy="Every pixel needs a sigma above 0; drop those that carry no data.")
INDEX = Quantity("1", 0, remedy="Number the sightlines from 0.")


@dataclass(frozen=True, eq=False)
class Sightlines:
    """Noisy samples of the flux contrast along sightlines, which may be oblique, gapped and unevenly sampled.

    `position` is (pixels, 3) in Mpc/h within `[0, box_size]`. `delta` is F / `mean_flux` - 1, `sigma` its pixel
    noise and `sightline` the index of each pixel's sightline. `resolution_sigma` is in Mpc/h. `columns` holds
    arrays with one row for each sightline, such as `continuum_sigma`, `id`, `ra` and `dec`.
    """

    position: FloatArray = field(repr=False)
    delta: FloatArray = field(repr=False)
    sigma: FloatArray = field(repr=False)
    sightline: IntArray = field(repr=False)
    box_size: tuple[float, ...]
    redshift: float
    mean_flux: float
    resolution_sigma: float
    cosmology: Cosmology
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    source: str = "The survey"

    def __post_init__(self) -> None:
        require_positive("redshift", self.redshift, or_zero=True)
        require_positive("resolution_sigma", self.resolution_sigma, or_zero=True)
        if not 0 < self.mean_flux <= 1:
            raise InputError(f"mean_flux is {self.mean_flux:g}. Give a value above 0 and at most 1.")
        index = checked("sightline", self.sightline, INDEX, np.float64)
        if np.any(index != np.floor(index)):
            raise InputError("sightline holds fractions. Give each pixel the whole-number index of its sightline.")
        for name, value in {
            "box_size": side_lengths(self.box_size),
            "position": checked("position", self.position, CONTRAST, np.float64),
            "delta": checked("delta", self.delta, CONTRAST),
            "sigma": checked("sigma", self.sigma, SIGMA),
            "sightline": np.asarray(self.sightline, np.int64),
        }.items():
            object.__setattr__(self, name, value)
        self._check_shapes()
        self._check_positions()

    def _check_shapes(self) -> None:
        pixels = len(self.delta)
        for name, shape in {"delta": (), "sigma": (), "sightline": (), "position": (3,)}.items():
            if (found := getattr(self, name).shape) != (pixels, *shape):
                raise InputError(f"{name} has the shape {found}. Give it one row per pixel: {(pixels, *shape)}.")
        last = int(self.sightline.max())
        for name, column in self.columns.items():
            if np.ndim(column) == 0 or len(column) <= last:
                raise InputError(f"{name} has no row for sightline {last}. Give it one row per sightline.")
        if "continuum_sigma" in self.columns:
            checked("continuum_sigma", self.columns["continuum_sigma"], Quantity("1", 0, remedy="Give 0 or more."))

    def _check_positions(self) -> None:
        for axis, values, side in zip("xyz", self.position.T, self.box_size, strict=True):
            for value in (values.min(), values.max()):
                if not -1e-6 <= value / side <= 1 + 1e-6:
                    raise InputError(
                        f"position has {axis} = {value:.6g}, outside the box of {by(self.box_size)} Mpc/h.\n"
                        "Shift the positions to start at 0, or enlarge box_size."
                    )

    @cached_property
    def count(self) -> int:
        """The number of sightlines that have pixels."""
        starts = np.flatnonzero(np.diff(self.sightline, prepend=-1))
        return len(np.unique(self.sightline[starts]))

    @cached_property
    def spacing(self) -> float:
        """The mean transverse distance between sightlines, in Mpc/h.

        It is the root of the area per sightline, in the layers of the box where a typical pixel lies, so forests
        that span part of the depth count only where they have pixels.
        """
        order = self._order
        depth, line = self.position[order, 2], self.sightline[order]
        first = np.flatnonzero(np.diff(line, prepend=-1))
        near, far = np.sort(depth[first]), np.sort(depth[np.append(first[1:], len(line)) - 1])
        sample = depth[:: max(1, len(depth) // 10_007)]
        crossing = np.searchsorted(near, sample, "right") - np.searchsorted(far, sample, "left")
        return math.sqrt(self._covered_area(self.position[order[first], :2]) / float(np.median(crossing)))

    @cached_property
    def pixel_length(self) -> float:
        """The median distance between neighbouring pixels of a sightline, in Mpc/h; the spacing if there are none."""
        steps = np.linalg.norm(np.diff(self.position[self._order], axis=0), axis=1)
        steps = steps[(np.diff(self.sightline[self._order]) == 0) & (steps > 0)]
        return float(np.median(steps)) if len(steps) else self.spacing

    def select(self, pixels: NDArray[Any]) -> "Sightlines":
        """The survey with only the pixels that this mask or index picks."""
        return replace(self, **{name: getattr(self, name)[pixels] for name in PIXEL_ARRAYS})

    @cached_property
    def _order(self) -> IntArray:
        return np.lexsort((self.position[:, 2], self.sightline))

    def _covered_area(self, points: FloatArray) -> float:
        """The part of the box's face that the sightlines' footprint fills, in (Mpc/h)^2.

        The footprint is traced in patches that hold about 16 sightlines each, so chance leaves none of them empty.
        """
        face = np.array(self.box_size[:2])
        area = float(face.prod())
        for _ in range(8):
            patches = np.clip(np.floor(face / math.sqrt(16 * area / len(points))), 1, 1e6)
            index = np.clip(np.floor(points / face * patches), 0, patches - 1)
            filled = len(np.unique(index[:, 0] * patches[1] + index[:, 1]))
            covered = float(face.prod() * filled / patches.prod())
            if covered > 0.95 * area:
                break
            area = covered
        return area
