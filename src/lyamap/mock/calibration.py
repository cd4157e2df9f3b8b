"""A last step that bends a simulation's flux to a target forest, and keeps its structure.

It stretches the optical depth, filters the flux, adds a little of the large-scale density and
velocity gradient, and maps the result back to the stretched distribution.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.mock.canvas import DM, VELOCITY, Canvas
from lyamap.mock.dark_matter import DarkMatterCheck
from lyamap.mock.recipes import FLUX_FIELDS
from lyamap.mock.transfer import TABLE_SIZE, MonotoneMap
from lyamap.numerics import fourier
from lyamap.numerics.filters import CompactFilter
from lyamap.numerics.threads import by_planes
from lyamap.stats.response import KNOTS, ORDERS, Response

FLUX = FLUX_FIELDS["redshift"]
RESPONSE_KNOTS = 3  # the response to the matter falls to 0 at the next
DEPTH_POWERS = (0.4, 8.0)
STRETCH_ROUNDS = 75
RESPONSE_REACH = KNOTS[RESPONSE_KNOTS + 1]  # radians per cell
ERRORS = ("mean flux", "bias", "beta", "worst wedge")


@dataclass(frozen=True, eq=False)
class Calibration:
    """The step at one `redshift`, for cells whose longest side is `cell` Mpc/h.

    The optical depth tau becomes exp(`log_depth`) tau^`depth_power`. `transfer` holds the
    coefficients of the flux's `Response`. The rows of `response` are the gains on the density and
    on the velocity gradient, at the lowest knots. The sum's quantiles `mixed` are then mapped to
    `final`. `errors` holds the fractional `ERRORS` that remained on this kind of `dark_matter`.
    """

    redshift: float
    cell: float
    log_depth: float
    depth_power: float
    transfer: FloatArray
    response: FloatArray
    mixed: FloatArray
    final: FloatArray
    errors: FloatArray
    dark_matter: DarkMatterCheck | None = None

    def __post_init__(self) -> None:
        shapes = [one.shape for one in (self.transfer, self.response, self.mixed, self.errors)]
        wanted = [(len(KNOTS) * ORDERS,), (2, RESPONSE_KNOTS), (self.final.size,), (len(ERRORS),)]
        if shapes != wanted or self.final.ndim != 1 or not self.final.size:
            raise InputError("A calibration's arrays do not fit together. Calibrate it again.")

    def paint(self, canvas: Canvas) -> FloatArray:
        """The calibrated flux. The canvas's own is overwritten."""
        flux = self.stretched(canvas.fields.pop(FLUX))
        terms = Response(self.transfer).filter().in_planes(flux, flux)
        # The response to the matter is nil for short waves, so those are not transformed.
        nx, ny, nz = canvas.shape
        longest = min(2 * int(RESPONSE_REACH * nz / (2 * np.pi)) + 1, nz)
        part, kept = np.empty((nx, ny, longest), np.float32), terms[..., :longest]
        for field, row in zip(matter_fields(canvas), self.response, strict=True):
            by_planes(np.add, kept, response_filter(row).in_planes(field, part), out=kept)
        return self.mapped(fourier.inverse_planes(terms))

    def stretched(self, flux: FloatArray) -> FloatArray:
        """Stretch the optical depth of a flux, in place."""
        table = stretch(np.linspace(0, 1, TABLE_SIZE), self.log_depth, self.depth_power)
        return MonotoneMap(0.0, 1.0, table.astype(np.float32))(flux)

    def gains(self, shape: tuple[int, ...]) -> Iterator[FloatArray]:
        """The gains at a mesh's modes on the flux, the density and the velocity gradient."""
        yield Response(self.transfer).filter().on_octant(shape)
        for row in self.response:
            yield response_filter(row).on_octant(shape)

    def mapped(self, mixed: FloatArray) -> FloatArray:
        """Map the filtered sum to the final flux, in place."""
        return MonotoneMap.between(self.mixed, self.final)(mixed)


def stretch(flux: FloatArray, log_depth: float, power: float) -> FloatArray:
    """The flux whose optical depth is exp(`log_depth`) times this one's to the `power`."""
    return np.exp(-np.exp(log_depth) * (-np.log(flux.clip(1e-10, 1))) ** power)


def stretch_for(
    flux: FloatArray, weights: FloatArray, mean: float, variance: float
) -> tuple[float, float]:
    """The `stretch` that gives weighted values of flux this mean, and comes near this variance."""
    log_depth, power = 0.0, 1.0
    for round_ in range(STRETCH_ROUNDS):
        stretched = stretch(flux, log_depth, power)
        found = np.average(stretched, weights=weights).clip(1e-12, 1 - 1e-12)
        spread = max(np.average((stretched - found) ** 2, weights=weights), 1e-12)
        log_depth += float(np.log(np.log(mean) / np.log(found)))
        if round_ % 3 == 2 and round_ < STRETCH_ROUNDS - 15:  # the mean settles in between
            power = float(np.clip(power * np.sqrt(variance / spread), *DEPTH_POWERS))
    return log_depth, power


def response_filter(gains: FloatArray) -> CompactFilter:
    """The isotropic filter with these gains at the lowest knots."""
    return CompactFilter.of(lambda k, mu: np.interp(k, KNOTS[: len(gains) + 1], [*gains, 0]))


def matter_fields(canvas: Canvas) -> tuple[FloatArray, FloatArray]:
    """The density, and minus the line-of-sight velocity gradient over aH.

    In linear theory the second is f mu^2 times the first, which no compact filter could supply.
    """

    def convergence(velocity: FloatArray) -> FloatArray:
        difference = np.roll(velocity, 1, axis=2) - np.roll(velocity, -1, axis=2)
        return np.float32(canvas.cells_per_velocity / 2) * difference

    return canvas.fields[DM], by_planes(convergence, canvas.fields[VELOCITY])
