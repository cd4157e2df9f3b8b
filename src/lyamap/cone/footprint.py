"""The part of the sky that a light cone covers."""

import hashlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError, require_positive
from lyamap.core.sky import directions

Mask = NDArray[np.bool_]

WHOLE_SKY = 4 * math.pi * math.degrees(1) ** 2  # square degrees
PIXEL_REACH = (
    1.07  # a HEALPix pixel's corners lie within this many radians, over nside, of its centre
)


def require_nside(nside: int, most: int = 1024) -> None:
    """Refuse a HEALPix resolution that is not a power of 2."""
    if nside not in 2 ** np.arange(most.bit_length()):
        raise InputError(f"nside is {nside}. Give a power of 2, up to {most}.")


def pixel_of(ra: FloatArray, dec: FloatArray, nside: int) -> IntArray:
    """The nested HEALPix pixel at each place, given in degrees."""
    import astropy.units as u
    from astropy_healpix import lonlat_to_healpix

    return lonlat_to_healpix(ra * u.deg, dec * u.deg, nside, order="nested")


def pixel_centres(pixels: IntArray, nside: int) -> FloatArray:
    """The unit vector to the centre of each nested pixel."""
    from astropy_healpix import healpix_to_xyz

    return np.column_stack(healpix_to_xyz(pixels, nside, order="nested"))


def pixel_area(nside: int) -> float:
    """A pixel's area in square degrees."""
    return WHOLE_SKY / (12 * nside**2)


class Footprint(ABC):
    """A part of the sky."""

    @property
    @abstractmethod
    def area(self) -> float:
        """In square degrees."""

    @property
    @abstractmethod
    def name(self) -> str:
        """A short text that differs between footprints."""

    @abstractmethod
    def contains(self, ra: FloatArray, dec: FloatArray) -> Mask:
        """Whether each place, in degrees, lies inside."""

    @abstractmethod
    def _touches(self, pixels: IntArray, nside: int) -> Mask:
        """Whether each pixel may have a part inside."""

    def pixels(self, nside: int, within: IntArray | None = None, coarse: int = 1) -> IntArray:
        """The nested pixels that may have a part inside, perhaps `within` some `coarse` ones."""
        found = np.arange(12) if within is None else within
        found = found[self._touches(found, coarse)]
        while coarse < nside:
            found, coarse = (4 * found[:, None] + np.arange(4)).ravel(), 2 * coarse
            found = found[self._touches(found, coarse)]
        return found


@dataclass(frozen=True)
class Cap(Footprint):
    """The sky within `radius` of a centre, all in degrees."""

    ra: float
    dec: float
    radius: float

    def __post_init__(self) -> None:
        require_positive("radius", self.radius)
        if not (abs(self.ra) <= 360 and abs(self.dec) <= 90 and self.radius <= 180):
            raise InputError(
                f"The centre is {self.ra:g}, {self.dec:g} and the radius {self.radius:g}.\n"
                "Give a right ascension, a declination and a radius of at most 180, in degrees."
            )

    @property
    def area(self) -> float:
        return WHOLE_SKY * math.sin(math.radians(self.radius) / 2) ** 2

    @property
    def name(self) -> str:
        return f"{self.radius:.9g} degrees about {self.ra % 360:.9g}, {self.dec:z.9g}"

    def contains(self, ra: FloatArray, dec: FloatArray) -> Mask:
        return self._within(directions(ra, dec), 0)

    def _touches(self, pixels: IntArray, nside: int) -> Mask:
        return self._within(pixel_centres(pixels, nside), PIXEL_REACH / nside)

    def _within(self, vectors: FloatArray, slack: float) -> Mask:
        chord = np.linalg.norm(vectors - directions(self.ra, self.dec), axis=-1)
        return chord <= 2 * math.sin(min(math.radians(self.radius) + slack, math.pi) / 2)


@dataclass(frozen=True, eq=False)
class PixelSet(Footprint):
    """The sky in these nested HEALPix `members`, which are in order."""

    members: IntArray
    nside: int

    @property
    def area(self) -> float:
        return len(self.members) * pixel_area(self.nside)

    @property
    def name(self) -> str:
        digest = hashlib.blake2b(self.members.astype("<i8").tobytes(), digest_size=6).hexdigest()
        return f"{len(self.members)} pixels of nside {self.nside} ({digest})"

    def contains(self, ra: FloatArray, dec: FloatArray) -> Mask:
        return self._touches(pixel_of(ra, dec, self.nside), self.nside)

    def _touches(self, pixels: IntArray, nside: int) -> Mask:
        if nside > self.nside:
            pixels, nside = pixels // (nside // self.nside) ** 2, self.nside
        each = (self.nside // nside) ** 2
        first, last = (np.searchsorted(self.members, each * (pixels + end)) for end in (0, 1))
        return last > first
