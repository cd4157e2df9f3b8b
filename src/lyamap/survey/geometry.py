"""Place observed pixels in a box."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.forests import Forests
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import ComovingFrame, Frame, directions
from lyamap.forest.fits import observed_mean_flux

MARGIN = 1.0  # Mpc/h
ROUNDING = 1e-4  # Mpc/h; a coordinate that should be 0 must give one box whatever its last bits
UNKNOWN = {"id": -1, "name": b"", "source_redshift": np.nan, "continuum_sigma": 0.0}


def place(
    parts: Sequence[Forests],
    frame: Frame | None,
    cosmology: Cosmology,
    resolution_sigma: float,
    attributes: Mapping[str, Any],
) -> Sightlines:
    """The forests as sightlines in a box.

    With no fixed `frame`, they lie at their true positions in the smallest box about their centre.
    """
    names = dict.fromkeys(name for part in parts for name in part.columns)
    columns = {name: _column(parts, name) for name in names}
    columns["ra"] %= 360
    chosen = frame or ComovingFrame.about(
        directions(columns["ra"], columns["dec"]), cosmology.omega_m
    )

    ends = np.cumsum([0, *(len(part.line) for part in parts)])
    position = np.empty((ends[-1], 3))
    line = np.empty(ends[-1], np.int64)
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    count = 0
    for part, start, stop in zip(parts, ends, ends[1:], strict=False):
        placed = chosen.to_box(part.columns["ra"], part.columns["dec"], part.redshift, part.line)
        position[start:stop] = placed
        line[start:stop] = part.line + count
        count += part.count
        low = np.minimum(low, [axis.min() for axis in placed.T])
        high = np.maximum(high, [axis.max() for axis in placed.T])
    origin, size = (np.zeros(3), np.ceil(high + 1e-9)) if frame else box_about(low, high)
    position -= origin

    redshift = float(sum(part.redshift.sum() for part in parts) / ends[-1])
    return Sightlines(
        position,
        np.concatenate([part.delta for part in parts]),
        np.concatenate([part.sigma for part in parts]),
        line,
        tuple(size),
        redshift,
        observed_mean_flux(redshift),
        resolution_sigma,
        cosmology,
        columns,
        {**replace(chosen, origin=tuple(origin.tolist())).attributes(), **attributes},
    )


def box_about(low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The origin and the size, in whole Mpc/h, of a box with a margin about these corners."""
    origin = np.floor(low - MARGIN + ROUNDING)
    return origin, np.ceil(high - origin + MARGIN - ROUNDING)


def _column(parts: Sequence[Forests], name: str) -> NDArray[Any]:
    return np.concatenate(
        [part.columns.get(name, np.full(part.count, UNKNOWN.get(name))) for part in parts]
    )


def trace_sightlines(position: FloatArray) -> IntArray:
    """Number the sightlines of pixels that come without an index.

    Parallel ones share x and y. Oblique ones are taken to be listed in turn, and each ends where
    the direction from one pixel to the next changes.
    """
    places, line = np.unique(position[:, 0] + 1j * position[:, 1], return_inverse=True)
    if len(places) <= len(position) / 2 or len(position) < 3:
        return line
    steps = np.diff(position, axis=0)
    steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-12)
    straight = np.sum(steps[1:] * steps[:-1], axis=1) > 1 - 1e-4
    # A step that is in line with neither of its neighbours leads to another sightline.
    in_line = np.append(straight, False) | np.append(False, straight)
    return np.append(0, np.cumsum(~in_line))
