"""Place observed pixels in a box."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.absorption import observed_mean_flux
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.forests import Forests
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import ComovingFrame, Frame, directions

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
    """The forests in a fixed frame, or with none at their true positions in the smallest box about their centre."""
    columns = {
        name: _column(parts, name)
        for name in dict.fromkeys(name for part in parts for name in part.columns)
    }
    columns["ra"] %= 360
    chosen = frame or ComovingFrame.about(
        directions(columns["ra"], columns["dec"]), cosmology.omega_m
    )

    ends = np.cumsum([0, *(len(part.line) for part in parts)])
    position, line, count = np.empty((ends[-1], 3)), np.empty(ends[-1], np.int64), 0
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for part, start, stop in zip(parts, ends, ends[1:], strict=False):
        position[start:stop] = own = chosen.to_box(
            part.columns["ra"], part.columns["dec"], part.redshift, part.line
        )
        line[start:stop], count = part.line + count, count + part.count
        low, high = (
            np.minimum(low, [axis.min() for axis in own.T]),
            np.maximum(high, [axis.max() for axis in own.T]),
        )
    origin = np.zeros(3) if frame else np.floor(low - MARGIN + ROUNDING)
    position -= origin

    redshift = float(sum(part.redshift.sum() for part in parts) / ends[-1])
    return Sightlines(
        position,
        np.concatenate([part.delta for part in parts]),
        np.concatenate([part.sigma for part in parts]),
        line,
        tuple(np.ceil(high - origin + (1e-9 if frame else MARGIN - ROUNDING))),
        redshift,
        observed_mean_flux(redshift),
        resolution_sigma,
        cosmology,
        columns,
        {**replace(chosen, origin=tuple(origin.tolist())).attributes(), **attributes},
    )


def _column(parts: Sequence[Forests], name: str) -> NDArray[Any]:
    return np.concatenate(
        [part.columns.get(name, np.full(part.count, UNKNOWN.get(name))) for part in parts]
    )


def trace_sightlines(position: FloatArray) -> IntArray:
    """Number the sightlines of pixels that come without an index.

    Parallel ones share x and y. Oblique ones are taken to be listed in turn, and end where the direction changes.
    """
    places, line = np.unique(position[:, 0] + 1j * position[:, 1], return_inverse=True)
    if len(places) <= len(position) / 2 or len(position) < 3:
        return line
    steps = np.diff(position, axis=0)
    steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-12)
    straight = np.sum(steps[1:] * steps[:-1], axis=1) > 1 - 1e-4
    return np.append(0, np.cumsum(~(np.append(straight, False) | np.append(False, straight))))
