"""Samples of galaxies: their positions, errors and selection in a map, and their bias."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.cosmology import LIGHT_SPEED
from lyamap.core.errors import InputError, LyamapWarning, require_within
from lyamap.core.fields import FieldKind, checked
from lyamap.core.grid import Grid
from lyamap.forest.tracers import LARGEST_VELOCITY_ERROR
from lyamap.inference.inputs import SMOOTHING, Tracers, counted, number_density
from lyamap.inference.selection import selection
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.structure.objects import box_positions
from lyamap.tomography.ordered import Mask

if TYPE_CHECKING:
    from astropy.table import Table

VELOCITY_ERROR = 150.0  # km/s
HIGHEST_BIAS = 8.0
ERROR_COLUMNS = {
    "velocity_error": FieldKind(
        "km/s", 0, LARGEST_VELOCITY_ERROR, "Give each galaxy's error in km/s."
    ),
    "redshift_error": FieldKind("1", 0, 1, "Give each galaxy's error in redshift."),
}
MOST_UNCOVERED = 0.2  # the share of a sample that may lie outside its randoms' footprint
USUAL_BIAS, BIAS_SCATTER = 3.0, 1.5  # among samples at these redshifts, before any data
DETECTION = 3.0  # errors; a sample that follows the sightlines less surely than this is not used
LEAST_BIAS = 1.2  # likewise; their velocities alone make galaxies at random show about half this


@dataclass(frozen=True, eq=False)
class Galaxies:
    """A sample of galaxies with redshifts, and what is known of it.

    Parameters
    ----------
    catalogue
        A table with `x`, `y` and `z` in Mpc/h, in redshift space, or with `ra` and `dec` in degrees
        and `redshift`. A column `velocity_error` in km/s or `redshift_error` gives each galaxy its
        own error. Galaxies outside the sightlines' box are left out.
    bias
        The sample's linear bias. By default it is fitted against the sightlines.
    velocity_error
        The rms error of the redshifts in km/s, for a catalogue with no such column. By default 150.
    randoms
        A like table of unclustered points that follow the sample's footprint and selection. By
        default both are estimated from the galaxies themselves.
    name
        What messages call the sample, by default "The catalogue".

    Examples
    --------
    >>> import lyamap
    >>> from astropy.table import Table
    >>> table = Table({"x": [5.0, 9.0], "y": [5.0, 2.0], "z": [5.0, 20.0]})
    >>> lyamap.Galaxies(table, bias=2.5, velocity_error=300).bias
    2.5
    """

    catalogue: "Table"
    bias: float | None = None
    velocity_error: float = VELOCITY_ERROR
    randoms: "Table | None" = None
    name: str = "The catalogue"

    def __post_init__(self) -> None:
        require_within("velocity_error", self.velocity_error, 0, LARGEST_VELOCITY_ERROR, "km/s")
        if self.bias is not None and not 0 <= self.bias <= HIGHEST_BIAS:
            raise InputError(
                f"The bias of {self.name} is {self.bias:g}. "
                f"Give from 0 to {HIGHEST_BIAS:g}, or leave it out to have it fitted."
            )


@dataclass(frozen=True, eq=False)
class Placed:
    """A `sample`'s galaxies that lie in a box, with the errors of their depths in Mpc/h."""

    sample: Galaxies
    position: FloatArray
    error: FloatArray
    randoms: FloatArray | None

    @classmethod
    def of(cls, sample: Galaxies, grid: Grid) -> Placed:
        """The sample in a grid's box. Only the grid's size, frame and redshift matter."""
        try:
            position, inside = _in_box(sample.catalogue, grid)
            redshift = np.full(len(position), grid.redshift)
            if grid.frame:
                redshift = grid.frame.redshift(*position.T)
            velocity = _velocity_errors(sample, inside, redshift)
        except InputError as problem:
            raise InputError(f"{sample.name}: {problem}") from None
        randoms = _randoms(sample, grid, len(position))
        if repeats := len(position) - len(np.unique(position, axis=0)):
            message = f"{sample.name} has {repeats} repeated position(s). List each galaxy once."
            warnings.warn(message, LyamapWarning, stacklevel=2)
        error = velocity * grid.cosmology.length_per_velocity(redshift)
        return cls(sample, position, error, randoms)

    def tracers(self, grid: Grid, matter: FloatArray | None) -> tuple[Tracers, float]:
        """The sample on a grid's mesh, and the error of its bias.

        A bias that was not given is fitted against the `matter` that the sightlines alone show.
        """
        box = grid.box
        is_own = self.randoms is None
        points = self.position if self.randoms is None else self.randoms
        expected = selection(box, grid.frame, points, clustered=is_own)
        expected *= np.float32(len(self.position) / math.prod(box.cell_size))
        if not is_own:
            self._require_covered(box, expected)
        error = float(np.median(self.error))
        bias, bias_error = self.sample.bias, 0.0
        if bias is None:
            assert matter is not None
            bias, bias_error = _posterior(
                *_measured_bias(box, matter, self.position, expected, error)
            )
        counts = counted(box, self.position, self.error, grid.frame)
        return Tracers(counts, expected, error, bias), bias_error

    def _require_covered(self, box: Box, expected: FloatArray) -> None:
        cells = np.minimum(self.position // box.cell_size, np.subtract(box.shape, 1)).astype(int)
        outside = np.mean(expected[tuple(cells.T)] == 0)
        if outside > MOST_UNCOVERED:
            raise InputError(
                f"{outside:.0%} of the galaxies of {self.sample.name} lie where there are no "
                "`randoms`. Give randoms that cover the same volume."
            )


def _randoms(sample: Galaxies, grid: Grid, galaxies: int) -> FloatArray | None:
    """The positions of any randoms in the box, which has so many `galaxies`."""
    if sample.randoms is None:
        return None
    try:
        randoms = _in_box(sample.randoms, grid)[0]
    except InputError as problem:
        raise InputError(f"The `randoms` of {sample.name}: {problem}") from None
    if galaxies and len(randoms) <= galaxies:
        raise InputError(
            f"{sample.name} has {galaxies} galaxies in the box, but only {len(randoms)} "
            "`randoms`. Give many more randoms than galaxies, over the same volume."
        )
    return randoms


def _in_box(table: "Table", grid: Grid) -> tuple[FloatArray, Mask]:
    position = box_positions(table, grid)
    inside = np.all((position >= 0) & (position <= grid.box.size), axis=1)
    return position[inside], inside


def _velocity_errors(sample: Galaxies, inside: Mask, redshift: FloatArray) -> FloatArray:
    """Each galaxy's error in km/s. A blank entry takes the sample's."""
    errors = np.full(np.count_nonzero(inside), float(sample.velocity_error))
    columns = {name.lower(): column for name, column in sample.catalogue.columns.items()}
    for name, kind in ERROR_COLUMNS.items():
        if name in columns and inside.any():
            column = columns[name][inside]
            known = ~np.ma.getmaskarray(column)
            if known.any():
                errors[known] = checked(name, column[known], kind, np.float64)
            if name == "redshift_error":
                errors[known] *= LIGHT_SPEED / (1 + redshift[known])
            break
    return errors


def _measured_bias(
    box: Box, matter: FloatArray, position: FloatArray, expected: FloatArray, error: float
) -> tuple[float, float]:
    """The slope of the galaxies' contrast on a posterior mean of the matter, and its error."""
    volume = math.prod(box.cell_size)
    count = len(position)

    def mean(values: FloatArray) -> float:
        return float(np.sum(expected * values, dtype=float)) * volume / count

    blurred = gaussian_smoothing(box, (0, 0, error))(matter)
    smooth = gaussian_smoothing(box, SMOOTHING)
    template = smooth(blurred)
    template -= np.float32(mean(template))
    response = mean(template * blurred) / mean(blurred)
    if response < 1e-8:
        return 0.0, math.inf
    excess = number_density(box, position, np.ones(count)) - expected
    signal = float(np.sum(excess * template, dtype=float)) * volume / count
    # Galaxies that come in groups are fewer independent draws.
    scatter = float(np.sum(smooth(excess) ** 2, dtype=float)) * volume
    grouping = max(scatter * (2 * math.sqrt(math.pi) * SMOOTHING) ** 3 / count, 1)
    return signal / response, math.sqrt(grouping * mean(template**2) / count) / response


def _posterior(measured: float, error: float) -> tuple[float, float]:
    """The bias and its error, given a measurement. One that may be mere chance gives 0."""
    if measured < max(DETECTION * error, LEAST_BIAS):
        return 0.0, min(error, HIGHEST_BIAS)
    share = BIAS_SCATTER**2 / (BIAS_SCATTER**2 + error**2)
    bias = USUAL_BIAS + share * (measured - USUAL_BIAS)
    return min(bias, HIGHEST_BIAS), error * math.sqrt(share)
