"""Sky frames, which tie a box's positions to right ascension, declination and redshift."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, choose

HIGHEST_REDSHIFT = 10.0
INHERITED = ("frame", "frame_ra", "frame_dec", "frame_origin", "frame_omega_m", "blinding")
CLAMATO_MIDDLE, CLAMATO_NEAR, CLAMATO_DEPTH = 2.3, 2.05, 871.6  # two redshifts, and Mpc/h per unit of redshift

Curve = Callable[[FloatArray | float], FloatArray]


@functools.cache
def distance_curves(omega_m: float) -> tuple[Curve, Curve]:
    """Comoving distance in Mpc/h against redshift, and its inverse."""
    from astropy.cosmology import FlatLambdaCDM
    from scipy.interpolate import CubicSpline

    redshift = np.linspace(0, HIGHEST_REDSHIFT, 2001)
    distance = FlatLambdaCDM(H0=100, Om0=omega_m).comoving_distance(redshift).value
    return CubicSpline(redshift, distance), CubicSpline(distance, redshift)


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
    """A frame about the direction `ra`, `dec` in degrees, in which the box starts at `origin` Mpc/h."""

    ra: float
    dec: float
    omega_m: float
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)

    NAME: ClassVar[str]

    @abstractmethod
    def to_box(self, ra: FloatArray, dec: FloatArray, redshift: FloatArray, line: Any = ...) -> FloatArray:
        """Positions in Mpc/h, along a new last axis. `line` picks each redshift's angles, which are in degrees."""

    @abstractmethod
    def to_sky(self, position: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Right ascension and declination in degrees, and redshift, of positions in Mpc/h."""

    @abstractmethod
    def redshift(self, x: FloatArray, y: FloatArray, z: FloatArray) -> FloatArray:
        """The redshift at coordinates in Mpc/h, which broadcast."""

    def cell_redshifts(self, box: Box) -> FloatArray:
        """The redshift of each cell."""
        y, z = np.ix_(box.centres(1), box.centres(2))
        redshifts = np.empty(box.shape, np.float32)
        for plane, x in zip(redshifts, box.centres(0), strict=True):
            plane[:] = self.redshift(x, y, z)
        return redshifts

    def attributes(self) -> dict[str, Any]:
        """The frame as a file's attributes."""
        return dict(zip(INHERITED, (self.NAME, self.ra, self.dec, self.origin, self.omega_m), strict=False))


@dataclass(frozen=True)
class ComovingFrame(Frame):
    """True positions, with the observer at minus `origin`. z points at `ra`, `dec`, where x is east and y north."""

    NAME = "comoving"

    @classmethod
    def about(cls, vectors: FloatArray, omega_m: float) -> "ComovingFrame":
        """The frame that points at the mean of these directions."""
        ra, dec = angles(vectors.sum(axis=0))
        return cls(float(ra), float(dec), omega_m)

    @property
    def axes(self) -> FloatArray:
        """The box's axes, as rows of equatorial unit vectors."""
        return np.stack(
            [directions(self.ra + 90, 0), directions(self.ra, self.dec + 90), directions(self.ra, self.dec)]
        )

    def to_box(self, ra: FloatArray, dec: FloatArray, redshift: FloatArray, line: Any = ...) -> FloatArray:
        distance = distance_curves(self.omega_m)[0](redshift)
        return (directions(ra, dec) @ self.axes.T)[line] * distance[..., None] - self.origin

    def to_sky(self, position: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        return *angles((position + self.origin) @ self.axes), self.redshift(*np.moveaxis(position, -1, 0))

    def redshift(self, x: FloatArray, y: FloatArray, z: FloatArray) -> FloatArray:
        distance = np.sqrt((x + self.origin[0]) ** 2 + (y + self.origin[1]) ** 2 + (z + self.origin[2]) ** 2)
        return distance_curves(self.omega_m)[1](distance).clip(0, HIGHEST_REDSHIFT)

    def unrolled(self, position: FloatArray) -> FloatArray:
        """Positions as two equal-area angles from the centre, in radians, and a distance in Mpc/h."""
        seen = position + self.origin
        distance = np.linalg.norm(seen, axis=-1, keepdims=True)
        stretch = np.sqrt(2 / np.maximum(1 + seen[..., 2:] / distance, 1e-12)) / distance
        return np.concatenate([seen[..., :2] * stretch, distance], axis=-1)


@dataclass(frozen=True)
class ClamatoFrame(Frame):
    """CLAMATO's frame: parallel sightlines at one distance, from a corner, with depth linear in redshift."""

    ra: float = 149.95
    dec: float = 2.15
    omega_m: float = 0.31

    NAME = "clamato"

    @property
    def _per_degree(self) -> float:
        return float(np.radians(distance_curves(self.omega_m)[0](CLAMATO_MIDDLE)))

    def to_box(self, ra: FloatArray, dec: FloatArray, redshift: FloatArray, line: Any = ...) -> FloatArray:
        x, y = ((ra - self.ra + 180) % 360 - 180) * self._per_degree, (dec - self.dec) * self._per_degree
        coordinates = np.broadcast_arrays(x[line], y[line], (redshift - CLAMATO_NEAR) * CLAMATO_DEPTH)
        return np.stack(coordinates, axis=-1) - self.origin

    def to_sky(self, position: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        x, y, _ = np.moveaxis(position + self.origin, -1, 0) / self._per_degree
        return (self.ra + x) % 360, self.dec + y, self.redshift(*np.moveaxis(position, -1, 0))

    def redshift(self, x: FloatArray, y: FloatArray, z: FloatArray) -> FloatArray:
        return CLAMATO_NEAR + (z + self.origin[2]) / CLAMATO_DEPTH + 0 * (x + y)


FRAMES: dict[str, Callable[..., Frame]] = {"comoving": ComovingFrame, "clamato": ClamatoFrame}


def frame_of(attributes: Mapping[str, Any]) -> Frame | None:
    """The sky frame that a grid's or a survey's attributes describe, if any."""
    if "frame" not in attributes:
        return None
    kind = FRAMES[choose("sky frame", str(attributes["frame"]), FRAMES)]
    try:
        ra, dec, x, y, z, omega_m = values = np.hstack([attributes[name] for name in INHERITED[1:5]]).astype(float)
    except (KeyError, TypeError, ValueError):
        values = np.array(np.nan)
    if not (np.all(np.isfinite(values)) and 0 < omega_m <= 1):
        raise InputError(f"The sky frame is damaged. Give valid {', '.join(INHERITED[1:5])}, or ingest again.")
    return kind(ra, dec, omega_m, (x, y, z))


def inherited(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that pass from a survey to everything made from it: its frame and its blinding."""
    return {name: attributes[name] for name in INHERITED if name in attributes}


def blinding_of(attributes: Mapping[str, Any]) -> str | None:
    """The name of the blinding scheme, if the data are blinded."""
    return None if (name := str(attributes.get("blinding", "none"))) == "none" else name
