"""The pixels of a survey."""

import math
from collections.abc import Mapping
from copy import copy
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
SPACING_SAMPLE = 10_007  # pixels
INDEX = FieldKind("1", 0, remedy="Number the sightlines from 0.")
CONTINUUM_SIGMA = FieldKind("1", 0, remedy="Give 0 or more.")


@dataclass(frozen=True, eq=False, repr=False)
class Sightlines(Observed):
    """Noisy samples of the flux contrast along sightlines.

    The sightlines may be oblique, may have gaps, and need not be evenly sampled.

    Parameters
    ----------
    position
        The pixels' positions as (pixels, 3), in Mpc/h from 0 to `box_size`.
    delta
        Each pixel's flux contrast, F / `mean_flux` - 1.
    sigma
        The standard deviation of each pixel's noise in delta.
    sightline
        The index of each pixel's sightline, counted from 0.
    box_size
        The three sides of the surveyed box, or the one side of a cube, in Mpc/h.
    redshift
        The redshift of the forest.
    mean_flux
        The mean transmitted flux, between 0 and 1.
    resolution_sigma
        The Gaussian sigma of the resolution along the line of sight, in Mpc/h.
    cosmology
        The background cosmology.
    columns
        Arrays with one row for each sightline, by name, such as `continuum_sigma`, `id`, and `ra`
        and `dec` in degrees. By default there are none.
    attributes
        The settings and the seed that made the survey. By default there are none.
    source
        What error messages call the survey, by default "The survey".
    scales
        The `spacing` and the `pixel_length` in Mpc/h, which by default are measured from the
        pixels. A tile of a survey keeps those of the whole one here.
    continuum_modes
        What continuum fitting took from each forest: 0 for nothing (the default), 1 for its mean,
        or 2 for its mean and its slope.
    frame
        The sky frame that ties the box to right ascension, declination and redshift, if any.
    blinding
        The name of the scheme with which the data were blinded, if they were.

    Examples
    --------
    >>> import lyamap
    >>> sightlines = lyamap.Sightlines(
    ...     position=[[2, 2, 1], [2, 2, 3], [7, 6, 1], [7, 6, 3]],
    ...     delta=[0.1, -0.3, 0.2, 0.0],
    ...     sigma=[0.2, 0.2, 0.5, 0.5],
    ...     sightline=[0, 0, 1, 1],
    ...     box_size=(10, 10, 4),
    ...     redshift=2.3,
    ...     mean_flux=0.8,
    ...     resolution_sigma=1.0,
    ...     cosmology=lyamap.Cosmology(omega_m=0.3, hubble=0.685),
    ... )
    >>> sightlines
    <Sightlines: 2 with 4 pixels in 10 x 10 x 4 Mpc/h at z = 2.3>
    >>> sightlines.pixel_length
    2.0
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
                f"mean_flux is {self.mean_flux:g}. "
                "Give the mean transmission, such as 0.8 at z = 2.5."
            )
        index = checked("sightline", self.sightline, INDEX, np.float64)
        if np.any(index != np.floor(index)):
            raise InputError(
                "sightline holds fractions. "
                "Give each pixel the whole-number index of its sightline."
            )
        members = {
            "box_size": side_lengths(self.box_size),
            "position": checked("position", self.position, LENGTH, np.float64),
            "delta": checked("delta", self.delta, DELTA),
            "sigma": checked("sigma", self.sigma, SIGMA),
            "sightline": np.asarray(self.sightline, np.int64),
            "columns": {
                name: plain(name, values, COLUMN_UNITS.get(name, "unknown"))
                for name, values in self.columns.items()
            },
        }
        for name, value in members.items():
            object.__setattr__(self, name, value)
        self._check_shapes()
        self._check_positions()
        super().__post_init__()
        attributes = dict(self.attributes)
        modes = attributes.pop("continuum_modes", self.continuum_modes)
        if np.ndim(modes) or modes not in (0, 1, 2):
            raise InputError(
                f"continuum_modes is {modes}. "
                "Give 0, 1 for each forest's mean, or 2 for mean and slope."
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
        for name in ("delta", "sigma", "sightline", "position"):
            shape = getattr(self, name).shape
            wanted = (pixels, 3) if name == "position" else (pixels,)
            if shape != wanted:
                raise InputError(
                    f"{name} has the shape {shape}. Give it one row per pixel: {wanted}."
                )
        last = int(self.sightline.max())
        for name, column in self.columns.items():
            too_short = np.ndim(column) == 0 or len(column) <= last
            if too_short or (name == "continuum_sigma" and np.size(column) > len(column)):
                raise InputError(
                    f"{name} has no row for sightline {last}. Give it one row per sightline."
                )
        if "continuum_sigma" in self.columns:
            checked("continuum_sigma", self.columns["continuum_sigma"], CONTINUUM_SIGMA)

    def _check_positions(self) -> None:
        for axis, values, side in zip("xyz", self.position.T, self.box_size, strict=True):
            for value in (values.min(), values.max()):
                if not -1e-6 <= value / side <= 1 + 1e-6:
                    raise InputError(
                        f"position has {axis} = {value:.6g}, "
                        f"outside the box of {dimensions(self.box_size)} Mpc/h.\n"
                        "Shift the positions to start at 0, or enlarge box_size."
                    )

    @cached_property
    def line(self) -> IntArray:
        """Each pixel's sightline, numbered from 0 without gaps."""
        starts = _run_starts(self.sightline)
        _, numbers = np.unique(self.sightline[starts], return_inverse=True)
        return numbers.repeat(np.diff(starts, append=len(self.delta)))

    @cached_property
    def ends(self) -> FloatArray:
        """Where each sightline starts and ends, as (sightlines, 2, 3) in Mpc/h."""
        first = _run_starts(self.sightline[self.order])
        last = np.append(first[1:], len(self.delta)) - 1
        return self.position[self.order[np.column_stack([first, last])]]

    @cached_property
    def indices(self) -> IntArray:
        """The index of each sightline that has pixels, which is its row in the `columns`."""
        return np.unique(self.sightline[_run_starts(self.sightline)])

    @cached_property
    def count(self) -> int:
        """The number of sightlines that have pixels."""
        return len(self.indices)

    @cached_property
    def spacing(self) -> float:
        """The mean transverse distance between sightlines, in Mpc/h.

        It is the square root of the area per sightline, in the layers of the box where a typical
        pixel lies. Forests that span part of the depth therefore count only where they have pixels.
        """
        if self.scales:
            return self.scales[0]
        return self.spacing_among(self.position[:: max(1, len(self.delta) // SPACING_SAMPLE)])

    def spacing_among(self, sample: FloatArray) -> float:
        """The `spacing` in the layers where a `sample` of pixels lies, given as positions."""
        ends = self.ends
        face = self.box_size[:2]
        if isinstance(self.frame, ComovingFrame):
            # Sightlines fan out from the observer, so take their angles at the median distance.
            ends = self.frame.unrolled(ends)
            sample = self.frame.unrolled(sample)
            ends[..., :2] -= ends[..., :2].min(axis=(0, 1))
            ends[..., :2] *= np.median(sample[:, 2])
            face = tuple(ends[..., :2].max(axis=(0, 1)).clip(2.0) * (1 + 2 / len(ends)))
        near = np.sort(ends[..., 2].min(axis=1))
        far = np.sort(ends[..., 2].max(axis=1))
        depth = sample[:, 2]
        crossing = np.searchsorted(near, depth, "right") - np.searchsorted(far, depth, "left")
        area = _covered_area(ends[:, 0, :2], np.array(face))
        return math.sqrt(area / max(float(np.median(crossing)), 1))

    @cached_property
    def pixel_length(self) -> float:
        """The median distance between neighbouring pixels of a sightline, in Mpc/h.

        If no pixel has a neighbour, it is the `spacing`.
        """
        if self.scales:
            return self.scales[1]
        rank = np.arange(0, len(self.delta) - 1, len(self.delta) // 500_000 | 1)
        before, after = self.order[rank], self.order[rank + 1]
        steps = np.linalg.norm(self.position[after] - self.position[before], axis=1)
        steps = steps[(self.sightline[after] == self.sightline[before]) & (steps > 0)]
        return float(np.median(steps)) if len(steps) else self.spacing

    def with_scales(self) -> Sightlines:
        """This survey with its `scales` fixed, so that any selection of its pixels keeps them."""
        if self.scales:
            return self
        fixed = copy(self)
        object.__setattr__(fixed, "scales", (self.spacing, self.pixel_length))
        return fixed

    def depth(self) -> FloatArray:
        """How far along its line of sight each pixel lies, in Mpc/h."""
        return self.frame.depth(self.position) if self.frame else self.position[:, 2]

    @cached_property
    def transverse(self) -> FloatArray:
        """A point for each sightline, such that their distances are those between sightlines."""
        middle = self.ends.mean(axis=1)
        if not isinstance(self.frame, ComovingFrame):
            return middle * (1, 1, 0)
        distance = self.frame.depth(middle)
        return (middle + self.frame.origin) * (np.median(distance) / distance)[:, None]

    def continuum_basis(self, sigma: FloatArray) -> list[FloatArray]:
        """The modes that continuum fitting removed, orthonormal within each sightline.

        They act on pixels that are divided by `sigma`.
        """
        along = np.linalg.norm(self.position - self.ends[self.line, 0], axis=1)
        return continuum_basis(self.line, along, sigma, self.continuum_modes)

    def select(self, pixels: NDArray[Any]) -> Sightlines:
        """Keep some of the pixels.

        Parameters
        ----------
        pixels
            A boolean mask with one entry for each pixel, or the indices of those to keep.

        Returns
        -------
        Sightlines
            The survey with only those pixels, in the same box.

        Examples
        --------
        >>> import lyamap
        >>> import numpy as np
        >>> box = lyamap.Box(16, (16, 16, 16))
        >>> fields = {"flux_redshift": np.full(box.shape, 0.8)}
        >>> grid = lyamap.Grid(box, fields, 2.3, lyamap.Cosmology(0.3, 0.685))
        >>> sightlines = lyamap.observe(grid, seed=1)
        >>> near = sightlines.select(sightlines.position[:, 2] < 8)
        >>> len(near.delta) / len(sightlines.delta)
        0.5
        """
        return replace(self, **{name: getattr(self, name)[pixels] for name in PIXEL_ARRAYS})

    def distinct(self) -> Sightlines:
        """The survey without the pixels that exactly repeat another's position and delta."""
        # Such pixels are not new data. They share this key, which is quicker to sort than rows are.
        key = np.sort(self.position @ np.array([1, np.e, np.pi]) + self.delta)
        if np.all(key[1:] > key[:-1]):
            return self
        rows = np.column_stack([self.position, self.delta]).view("V32").ravel()
        return self.select(np.sort(np.unique(rows, return_index=True)[1]))

    @cached_property
    def order(self) -> IntArray:
        """The pixels by sightline and then by depth, which is how most files already have them."""
        step = np.diff(self.sightline)
        depth = self.depth()
        ordered = np.all((step > 0) | ((step == 0) & (depth[1:] >= depth[:-1])))
        return np.arange(len(depth)) if ordered else np.lexsort((depth, self.sightline))


def continuum_basis(
    line: IntArray, along: FloatArray, sigma: FloatArray, modes: int
) -> list[FloatArray]:
    """The first `modes` of a mean and a slope, for pixels at these distances `along` each line.

    A sightline with no length has no slope.
    """

    def totals(values: FloatArray) -> NDArray[Any]:
        return np.bincount(line, values)[line]

    weight = 1 / sigma.astype(float)
    mean = weight / np.sqrt(totals(weight**2))
    if modes < 2:
        return [mean] if modes else []
    ramp = weight * along
    slope = ramp - mean * totals(mean * ramp)
    size = totals(slope**2)
    has_length = size > 1e-20 * totals(ramp**2)
    return [mean, np.divide(slope, np.sqrt(size), out=np.zeros(len(size)), where=has_length)]


def _run_starts(index: IntArray) -> IntArray:
    """Where each run of equal sightline indices begins."""
    return np.flatnonzero(np.diff(index, prepend=-1))


def _covered_area(points: FloatArray, face: FloatArray) -> float:
    """The part of a face that the sightlines' footprint fills, in (Mpc/h)^2.

    The footprint is traced in patches that hold about 16 sightlines each, so that chance leaves
    none of them empty.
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
