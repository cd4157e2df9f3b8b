"""Sky frames, which tie a box's positions to right ascension, declination and redshift."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, choose

FRAME_KEYS = ("frame", "frame_ra", "frame_dec", "frame_origin", "frame_omega_m")
WIDEST_TILT = 6.0  # degrees from the box's z axis, up to which one line of sight serves a field
CLAMATO_MIDDLE = 2.3  # the redshift at which angles become lengths
CLAMATO_NEAR = 2.05  # the redshift of the near face
CLAMATO_DEPTH = 871.6  # Mpc/h per unit of redshift


def directions(ra: FloatArray | float, dec: FloatArray | float) -> FloatArray:
    """Unit vectors, along a new last axis, for angles in degrees."""
    ra, dec = np.radians(ra, dtype=float), np.radians(dec, dtype=float)
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=-1)


def angles(vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The right ascension and declination of vectors, in degrees."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


@dataclass(frozen=True)
class Frame(ABC):
    """A frame about the direction `ra`, `dec` in degrees. The box starts at `origin` Mpc/h."""

    ra: float
    dec: float
    omega_m: float
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)

    NAME: ClassVar[str]

    @property
    def background(self) -> Cosmology:
        """The cosmology of the frame's distances, which in Mpc/h do not depend on h."""
        return Cosmology(self.omega_m, 1)

    @abstractmethod
    def to_box(
        self, ra: FloatArray, dec: FloatArray, redshift: FloatArray, line: Any = ...
    ) -> FloatArray:
        """Positions in Mpc/h, along a new last axis, for angles in degrees.

        If the angles are those of whole sightlines, `line` gives the sightline of each redshift.
        """

    @abstractmethod
    def to_sky(self, position: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Right ascension and declination in degrees, and redshift, of positions in Mpc/h."""

    @abstractmethod
    def redshift(self, x: FloatArray, y: FloatArray, z: FloatArray) -> FloatArray:
        """The redshift at coordinates in Mpc/h, which broadcast."""

    def depth(self, position: FloatArray) -> FloatArray:
        """How far along their lines of sight positions lie, in Mpc/h. It sets their redshift."""
        return position[..., 2]

    def redshift_at_depth(self, depth: FloatArray) -> FloatArray:
        """The redshift at each `depth`."""
        return self.redshift(0 * depth, 0 * depth, depth)

    def line_of_sight(self, position: FloatArray) -> FloatArray:
        """Unit vectors that point away from the observer, at positions in Mpc/h."""
        return np.broadcast_to([0.0, 0.0, 1.0], position.shape)

    def cell_redshifts(self, box: Box) -> FloatArray:
        """The redshift of each cell."""
        y, z = np.ix_(box.centres(1), box.centres(2))
        redshifts = np.empty(box.shape, np.float32)
        for plane, x in zip(redshifts, box.centres(0), strict=True):
            plane[:] = self.redshift(x, y, z)
        return redshifts

    def attributes(self) -> dict[str, Any]:
        """The frame as a file's attributes."""
        values = (self.NAME, self.ra, self.dec, self.origin, self.omega_m)
        return dict(zip(FRAME_KEYS, values, strict=True))


@dataclass(frozen=True)
class ComovingFrame(Frame):
    """True comoving positions, with the observer at minus `origin`.

    The z axis points at `ra`, `dec`. In that direction, x points east and y points north.
    """

    NAME = "comoving"

    @classmethod
    def about(cls, vectors: FloatArray, omega_m: float) -> ComovingFrame:
        """The frame that points at the mean of these directions."""
        ra, dec = angles(vectors.sum(axis=0))
        return cls(float(ra), float(dec), omega_m)

    @property
    def axes(self) -> FloatArray:
        """The box's axes, as rows of equatorial unit vectors."""
        east = directions(self.ra + 90, 0)
        north = directions(self.ra, self.dec + 90)
        return np.stack([east, north, directions(self.ra, self.dec)])

    def to_box(
        self, ra: FloatArray, dec: FloatArray, redshift: FloatArray, line: Any = ...
    ) -> FloatArray:
        distance = self.background.distance(redshift)
        return (directions(ra, dec) @ self.axes.T)[line] * distance[..., None] - self.origin

    def to_sky(self, position: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        ra, dec = angles((position + self.origin) @ self.axes)
        return ra, dec, self.redshift(*np.moveaxis(position, -1, 0))

    def redshift(self, x: FloatArray, y: FloatArray, z: FloatArray) -> FloatArray:
        x0, y0, z0 = self.origin
        distance = np.sqrt((x + x0) ** 2 + (y + y0) ** 2 + (z + z0) ** 2)
        return self.background.redshift_at(distance)

    def depth(self, position: FloatArray) -> FloatArray:
        seen = position + self.origin
        return np.sqrt(np.einsum("...a,...a", seen, seen))

    def line_of_sight(self, position: FloatArray) -> FloatArray:
        return (position + self.origin) / self.depth(position).clip(1e-30)[..., None]

    def redshift_at_depth(self, depth: FloatArray) -> FloatArray:
        return self.background.redshift_at(depth)

    def unrolled(self, position: FloatArray) -> FloatArray:
        """Positions as two equal-area angles from the centre (radians) and a distance (Mpc/h)."""
        seen = position + self.origin
        distance = np.linalg.norm(seen, axis=-1, keepdims=True)
        stretch = np.sqrt(2 / np.maximum(1 + seen[..., 2:] / distance, 1e-12)) / distance
        return np.concatenate([seen[..., :2] * stretch, distance], axis=-1)


@dataclass(frozen=True)
class ClamatoFrame(Frame):
    """CLAMATO's frame, in which sightlines are parallel and depth is linear in redshift.

    Angles are measured from the corner `ra`, `dec`, and become lengths at one fixed distance.
    """

    ra: float = 149.95
    dec: float = 2.15
    omega_m: float = 0.31

    NAME = "clamato"

    @property
    def _per_degree(self) -> float:
        return float(np.radians(self.background.distance(CLAMATO_MIDDLE)))

    def to_box(
        self, ra: FloatArray, dec: FloatArray, redshift: FloatArray, line: Any = ...
    ) -> FloatArray:
        x = ((ra - self.ra + 180) % 360 - 180) * self._per_degree
        y = (dec - self.dec) * self._per_degree
        z = (redshift - CLAMATO_NEAR) * CLAMATO_DEPTH
        return np.stack(np.broadcast_arrays(x[line], y[line], z), axis=-1) - self.origin

    def to_sky(self, position: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        x, y, _ = np.moveaxis(position + self.origin, -1, 0) / self._per_degree
        return (self.ra + x) % 360, self.dec + y, self.redshift(*np.moveaxis(position, -1, 0))

    def redshift(self, x: FloatArray, y: FloatArray, z: FloatArray) -> FloatArray:
        return CLAMATO_NEAR + (z + self.origin[2]) / CLAMATO_DEPTH + 0 * (x + y)


FRAMES: dict[str, Callable[..., Frame]] = {"comoving": ComovingFrame, "clamato": ClamatoFrame}


def is_wide(frame: Frame | None, box_size: tuple[float, ...]) -> bool:
    """Whether a survey's box is too wide for one line of sight."""
    if not isinstance(frame, ComovingFrame):
        return False
    far_corner = np.add(frame.origin, box_size)
    across = np.abs(np.append(frame.origin[:2], far_corner[:2])).max()
    return math.degrees(math.atan2(across, far_corner[2])) > WIDEST_TILT


def frame_of(attributes: Mapping[str, Any]) -> Frame | None:
    """The sky frame that a file's attributes describe, if any."""
    if "frame" not in attributes:
        return None
    kind = FRAMES[choose("sky frame", str(attributes["frame"]), FRAMES)]
    try:
        values = np.hstack([attributes[name] for name in FRAME_KEYS[1:]]).astype(float)
        ra, dec, x, y, z, omega_m = values
    except KeyError, TypeError, ValueError:
        values = np.array(np.nan)
    if not (np.all(np.isfinite(values)) and 0 < omega_m <= 1):
        raise InputError(
            f"The sky frame is damaged. Give valid {', '.join(FRAME_KEYS[1:])}, or ingest again."
        )
    return kind(ra, dec, omega_m, (x, y, z))


def blinding_of(attributes: Mapping[str, Any]) -> str | None:
    """The blinding scheme that a file's attributes name, if its data are blinded."""
    name = str(attributes.get("blinding", "none"))
    return None if name == "none" else name


@dataclass(frozen=True, eq=False, kw_only=True)
class Observed:
    """What grids and sightlines have in common, and hand on to everything that is made from them.

    `frame` ties their box to the sky. `blinding` names the scheme with which their data were
    blinded. Either may also be given among the `attributes`, as a file holds it.
    """

    frame: Frame | None = None
    blinding: str | None = None

    def __post_init__(self) -> None:
        stored: Mapping[str, Any] = vars(self)["attributes"]
        others = {name: stored[name] for name in stored if name not in (*FRAME_KEYS, "blinding")}
        object.__setattr__(self, "frame", frame_of(stored) or self.frame)
        object.__setattr__(self, "blinding", blinding_of(stored) or self.blinding)
        object.__setattr__(self, "attributes", others)

    def sky_attributes(self) -> dict[str, Any]:
        """The frame and the blinding, as a file holds them."""
        frame = self.frame.attributes() if self.frame else {}
        return frame | {"blinding": self.blinding or "none"}
