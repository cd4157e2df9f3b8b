"""Cut a wide field into patches of sky, each with its own line of sight.

Patches lie in rings of latitude about the survey's own axes. Their weights fall to 0 across each
border, and add up to 1 everywhere, so that maps which are blended with them have no seams.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.sky import ComovingFrame, angles, directions
from lyamap.tomography.ordered import Mask

FEWEST_RINGS = 9  # from the equator to a pole, which makes patches 10 degrees wide
LEAST_BLEND = 1e-9  # degrees


@dataclass(frozen=True)
class Patch:
    """The sky within half a `height` and half a `width` of a `latitude` and a `longitude`.

    These are degrees about the axes of the `survey`'s frame, with latitude along its y. A patch at
    a pole is a cap. The weight falls from 1 to 0 within `blend` degrees either side of a border.
    """

    survey: ComovingFrame
    latitude: float
    longitude: float
    height: float
    width: float
    blend: float

    @classmethod
    def all(cls, survey: ComovingFrame, rings: int, blend: float) -> Iterator[Patch]:
        """The patches that cover the whole sky, with so many `rings` from the equator to a pole."""
        height = 90 / rings
        for latitude in np.linspace(-90, 90, 2 * rings + 1).tolist():
            count = max(1, round(360 * math.cos(math.radians(latitude)) / height))
            for number in range(count):
                longitude = 360 * number / count
                yield cls(survey, latitude, longitude, height, 360 / count, min(blend, height / 4))

    @cached_property
    def centre(self) -> FloatArray:
        """The unit vector to the middle of the patch, along the survey's axes."""
        return _vectors(self.latitude, self.longitude)

    @cached_property
    def rotation(self) -> FloatArray:
        """The matrix that turns a row vector along the survey's axes into one along the patch's."""
        east = _vectors(0, self.longitude + 90)
        return np.column_stack([east, np.cross(self.centre, east), self.centre])

    def frame(self, origin: FloatArray) -> ComovingFrame:
        """A frame that gives the depth and redshift of positions along the patch's own axes.

        It points at the patch's centre, but its x axis follows the ring and need not point east.
        """
        ra, dec = angles(self.centre @ self.survey.axes)
        return ComovingFrame(float(ra), float(dec), self.survey.omega_m, tuple(origin.tolist()))

    def weight(self, vectors: FloatArray) -> FloatArray:
        """The patch's share of the map, towards vectors from the observer."""
        return self._share(vectors, self.blend)

    def owns(self, vectors: FloatArray) -> Mask:
        """Whether each vector from the observer points within the patch's borders."""
        # The nudge gives a point that lies on a border to one patch alone.
        return self._share(vectors, LEAST_BLEND, nudge=1e-7 * math.pi) > 0.5

    def _share(self, vectors: FloatArray, blend: float, nudge: float = 0.0) -> FloatArray:
        x, y, z = np.moveaxis(vectors, -1, 0)
        north = np.degrees(np.arctan2(y, np.hypot(x, z))) + nudge - self.latitude
        share = _ramp(self.height / 2 - abs(north), blend)
        if self.width < 360:
            east = (np.degrees(np.arctan2(x, z)) + nudge - self.longitude + 180) % 360 - 180
            share *= _ramp((self.width / 2 - abs(east)) * self._shrinking, blend)
        return share

    @property
    def _shrinking(self) -> float:
        """The degrees on the sky in one of longitude."""
        return max(math.cos(math.radians(self.latitude)), 1e-6)

    def reaches(self, vectors: FloatArray, halo: float) -> Mask:
        """Whether vectors point within a rectangle of sky, `halo` degrees beyond all its weight."""
        steps = np.linspace(-1, 1, 9)
        latitude = self.latitude + steps[:, None] * (self.height / 2 + self.blend)
        half_width = min(self.width / 2 + self.blend / self._shrinking, 180)
        latitude, longitude = np.broadcast_arrays(latitude, self.longitude + steps * half_width)
        border = _vectors(latitude.clip(-90, 90), longitude).reshape(-1, 3) @ self.rotation
        tilt = np.arctan2(border[:, :2], border[:, 2:])
        seen = vectors @ self.rotation
        towards = np.arctan2(seen[:, :2], seen[:, 2:])
        beyond = np.maximum(tilt.min(axis=0) - towards, towards - tilt.max(axis=0))
        return np.all(beyond <= math.radians(halo), axis=1)


def _vectors(latitude: FloatArray | float, longitude: FloatArray | float) -> FloatArray:
    return directions(longitude, latitude)[..., [1, 2, 0]]


def _ramp(inside: FloatArray, blend: float) -> FloatArray:
    """A smooth step from 0 to 1, as a point goes from `blend` outside a border to as far inside."""
    step = np.clip(inside / blend, -1, 1)
    return 0.5 + step * (0.75 - 0.25 * step**2)
