"""The pixels of a survey."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import dimensions, side_lengths
from lyamap.core.cosmology import HIGHEST_REDSHIFT, Cosmology
from lyamap.core.errors import InputError, require_positive
from lyamap.core.fields import LENGTH, FieldKind, checked, plain
from lyamap.core.sky import ComovingFrame, Observed

PIXEL_ARRAYS = ("position", "delta", "sigma", "sightline")
DELTA = FieldKind("1", -1e12, 1e12, "Store F / mean F - 1.")
SIGMA = FieldKind(
    "1", 1e-12, 1e15, "Every pixel needs a sigma from 1e-12 to 1e15; drop those that carry no data."
)
COLUMN_UNITS = {"ra": "deg", "dec": "deg", "continuum_sigma": "1"}
INDEX = FieldKind("1", 0, remedy="Number the sightlines from 0.")


@dataclass(frozen=True, eq=False, repr=False)
class Sightlines(Observed):
    """Noisy samples of the flux contrast along sightlines, which may be oblique, gapped and unevenly sampled.

    `position` is (pixels, 3) in Mpc/h within `[0, box_size]`. `delta` is F / `mean_flux` - 1, `sigma` its pixel
    noise and `sightline` the index of each pixel's sightline. `resolution_sigma` is in Mpc/h. `columns` holds
    arrays with one row for each sightline, such as `continuum_sigma`, `id`, `ra` and `dec`. A tile of a survey keeps
    the whole one's `spacing` and `pixel_length` as its `scales`.
    """

    position: FloatArray
    delta: FloatArray
    sigma: FloatArray
    sightline: IntArray
    box_size: tuple[float, ...]
    redshift: float
    mean_flux: float
    resolution_sigma: float
    cosmology: Cosmology
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    source: str = "The survey"
    scales: tuple[float, float] | None = None
    continuum_modes: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        require_positive("redshift", self.redshift, or_zero=True)
        require_positive("resolution_sigma", self.resolution_sigma, or_zero=True)
        if self.redshift > HIGHEST_REDSHIFT:
            raise InputError(
                f"redshift is {self.redshift:g}. Give the forest's, up to {HIGHEST_REDSHIFT:g}."
            )
        if not 0 < self.mean_flux < 1:
            raise InputError(
                f"mean_flux is {self.mean_flux:g}. Give the mean transmission, such as 0.8 at z = 2.5."
            )
        index = checked("sightline", self.sightline, INDEX, np.float64)
        if np.any(index != np.floor(index)):
            raise InputError(
                "sightline holds fractions. Give each pixel the whole-number index of its sightline."
            )
        for name, value in {
            "box_size": side_lengths(self.box_size),
            "position": checked("position", self.position, LENGTH, np.float64),
            "delta": checked("delta", self.delta, DELTA),
            "sigma": checked("sigma", self.sigma, SIGMA),
            "sightline": np.asarray(self.sightline, np.int64),
        }.items():
            object.__setattr__(self, name, value)
        columns = {
            name: plain(name, values, COLUMN_UNITS.get(name, "unknown"))
            for name, values in self.columns.items()
        }
        object.__setattr__(self, "columns", columns)
        self._check_shapes()
        self._check_positions()
        super().__post_init__()
        attributes = dict(self.attributes)
        modes = attributes.pop("continuum_modes", self.continuum_modes)
        if np.ndim(modes) or modes not in (0, 1, 2):
            raise InputError(
                f"continuum_modes is {modes}. Give 0, 1 for each forest's mean, or 2 for mean and slope."
            )
        object.__setattr__(self, "continuum_modes", int(modes))
        object.__setattr__(self, "attributes", attributes)

    def __repr__(self) -> str:
        return (
            f"<Sightlines: {self.count} with {len(self.delta)} pixels in "
            f"{dimensions(self.box_size)} Mpc/h at z = {self.redshift:.4g}>"
        )

    def sky_attributes(self) -> dict[str, Any]:
        """The frame, the blinding and the continuum modes, as a file holds them."""
        return super().sky_attributes() | {"continuum_modes": self.continuum_modes}

    def _check_shapes(self) -> None:
        pixels = len(self.delta)
        for name, shape in {"delta": (), "sigma": (), "sightline": (), "position": (3,)}.items():
            if (found := getattr(self, name).shape) != (pixels, *shape):
                raise InputError(
                    f"{name} has the shape {found}. Give it one row per pixel: {(pixels, *shape)}."
                )
        last = int(self.sightline.max())
        for name, column in self.columns.items():
            if (
                np.ndim(column) == 0
                or len(column) <= last
                or (name == "continuum_sigma" and np.size(column) > len(column))
            ):
                raise InputError(
                    f"{name} has no row for sightline {last}. Give it one row per sightline."
                )
        if "continuum_sigma" in self.columns:
            checked(
                "continuum_sigma",
                self.columns["continuum_sigma"],
                FieldKind("1", 0, remedy="Give 0 or more."),
            )

    def _check_positions(self) -> None:
        for axis, values, side in zip("xyz", self.position.T, self.box_size, strict=True):
            for value in (values.min(), values.max()):
                if not -1e-6 <= value / side <= 1 + 1e-6:
                    raise InputError(
                        f"position has {axis} = {value:.6g}, outside the box of {dimensions(self.box_size)} Mpc/h.\n"
                        "Shift the positions to start at 0, or enlarge box_size."
                    )

    @cached_property
    def line(self) -> IntArray:
        """Each pixel's sightline, numbered from 0 without gaps."""
        starts = self._starts(self.sightline)
        return np.unique(self.sightline[starts], return_inverse=True)[1].repeat(
            np.diff(starts, append=len(self.delta))
        )

    @cached_property
    def ends(self) -> FloatArray:
        """Where each sightline starts and ends, as (sightlines, 2, 3) in Mpc/h."""
        first = self._starts(self.sightline[self._order])
        return self.position[
            self._order[np.column_stack([first, np.append(first[1:], len(self.delta)) - 1])]
        ]

    @cached_property
    def count(self) -> int:
        """The number of sightlines that have pixels."""
        return len(np.unique(self.sightline[self._starts(self.sightline)]))

    @cached_property
    def spacing(self) -> float:
        """The mean transverse distance between sightlines, in Mpc/h.

        It is the root of the area per sightline, in the layers of the box where a typical pixel lies, so forests
        that span part of the depth count only where they have pixels.
        """
        if self.scales:
            return self.scales[0]
        ends, sample, face = (
            self.ends,
            self.position[:: max(1, len(self.delta) // 10_007)],
            self.box_size[:2],
        )
        if isinstance(frame := self.frame, ComovingFrame):
            ends, sample = frame.unrolled(ends), frame.unrolled(sample)
            ends[..., :2] = (ends[..., :2] - ends[..., :2].min(axis=(0, 1))) * np.median(
                sample[:, 2]
            )
            face = tuple(ends[..., :2].max(axis=(0, 1)).clip(2.0) * (1 + 2 / len(ends)))
        near, far = np.sort(ends[..., 2].min(axis=1)), np.sort(ends[..., 2].max(axis=1))
        crossing = np.searchsorted(near, sample[:, 2], "right") - np.searchsorted(
            far, sample[:, 2], "left"
        )
        return math.sqrt(
            _covered_area(ends[:, 0, :2], np.array(face)) / max(float(np.median(crossing)), 1)
        )

    @cached_property
    def pixel_length(self) -> float:
        """The median distance between neighbouring pixels of a sightline, in Mpc/h; the spacing if there are none."""
        if self.scales:
            return self.scales[1]
        rank = np.arange(0, len(self.delta) - 1, len(self.delta) // 500_000 | 1)
        before, after = self._order[rank], self._order[rank + 1]
        steps = np.linalg.norm(self.position[after] - self.position[before], axis=1)
        steps = steps[(self.sightline[after] == self.sightline[before]) & (steps > 0)]
        return float(np.median(steps)) if len(steps) else self.spacing

    def continuum_basis(self, sigma: FloatArray) -> list[FloatArray]:
        """The modes that continuum fitting removed, orthonormal within each sightline.

        They act on pixels that are divided by `sigma`. A sightline with no length has no slope.
        """

        def totals(values: FloatArray) -> NDArray[Any]:
            return np.bincount(self.line, values)[self.line]

        weight = 1 / sigma.astype(float)
        mean = weight / np.sqrt(totals(weight**2))
        if self.continuum_modes < 2:
            return [mean][: self.continuum_modes]
        ramp = weight * np.linalg.norm(self.position - self.ends[self.line, 0], axis=1)
        slope = ramp - mean * totals(mean * ramp)
        size = totals(slope**2)
        has_length = size > 1e-20 * totals(ramp**2)
        return [mean, np.divide(slope, np.sqrt(size), out=np.zeros(len(size)), where=has_length)]

    def select(self, pixels: NDArray[Any]) -> "Sightlines":
        """The survey with only the pixels that this mask or index picks."""
        return replace(self, **{name: getattr(self, name)[pixels] for name in PIXEL_ARRAYS})

    def distinct(self) -> "Sightlines":
        """The survey without any pixel that exactly repeats another's position and delta, and so is not new data."""
        key = np.sort(self.position @ np.array([1, np.e, np.pi]) + self.delta)
        if np.all(key[1:] > key[:-1]):
            return self
        rows = np.column_stack([self.position, self.delta]).view("V32").ravel()
        return self.select(np.sort(np.unique(rows, return_index=True)[1]))

    @cached_property
    def _order(self) -> IntArray:
        """The pixels by sightline and then by depth, which is how most files already have them."""
        step, depth = np.diff(self.sightline), self.position[:, 2]
        ordered = np.all((step > 0) | ((step == 0) & (depth[1:] >= depth[:-1])))
        return np.arange(len(depth)) if ordered else np.lexsort((depth, self.sightline))

    @staticmethod
    def _starts(index: IntArray) -> IntArray:
        return np.flatnonzero(np.diff(index, prepend=-1))


def _covered_area(points: FloatArray, face: FloatArray) -> float:
    """The part of a face that the sightlines' footprint fills, in (Mpc/h)^2.

    The footprint is traced in patches that hold about 16 sightlines each, so chance leaves none of them empty.
    """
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
