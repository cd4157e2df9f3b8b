"""Protoclusters as LATIS finds them: watershed regions of a smoothed map (Qezlou et al. 2022)."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.core.grid import Grid, recorded_rows
from lyamap.numerics.threads import serial_blas
from lyamap.stats.detection import SMOOTHING, smoothed_inside
from lyamap.structure import masses
from lyamap.structure.catalogues import as_table, place_columns
from lyamap.structure.edges import touches_edge
from lyamap.structure.false_alarms import detection_heights, false_alarm, has_shuffles
from lyamap.structure.fields import filled_contrast
from lyamap.structure.sensitivity import expected_rms, require_survey, smoothed_error
from lyamap.structure.watershed import watershed

if TYPE_CHECKING:
    from astropy.table import Table

PEAK, CONTOUR = 3.5, 3.0  # errors
# In a survey much denser than LATIS, so few errors would take in the whole cosmic web.
LEAST_UNIT = 0.5  # times the rms that the smoothed map would have in the real forest
PROMINENCE = 0.2  # errors, by which a peak must stand above the pass to a higher one


@dataclass(frozen=True, eq=False)
class Regions:
    """Each cell's `label`, the protoclusters' `peaks`, and the smoothed map and its error."""

    label: NDArray[np.int32]
    peaks: IntArray
    delta: FloatArray
    error: FloatArray

    @classmethod
    def of(cls, grid: Grid, peak: float, contour: float) -> Regions:
        """The watershed of a map over its error."""
        require_survey(grid, "protoclusters")
        if not 0 < contour <= peak < math.inf:
            raise InputError(
                f"peak is {peak:g} and contour is {contour:g}. Give a `contour` above 0, "
                f"and a `peak` at least as high, such as {CONTOUR:g} and {PEAK:g}."
            )
        contrast = filled_contrast(grid, "delta_flux")
        delta = smoothed_inside(contrast - contrast.mean(), grid.box, SMOOTHING)
        # Near a face, the smoothing takes in fewer cells. This leaves peaks no likelier there.
        delta /= np.sqrt(smoothed_inside(np.ones_like(delta), grid.box, SMOOTHING))
        error = smoothed_error(grid, SMOOTHING)
        depth = -delta / np.maximum(error, LEAST_UNIT * expected_rms(grid, SMOOTHING))
        if grid.known is not None:
            depth *= grid.known
        label, peaks = watershed(-delta / error, depth > contour, depth > peak, PROMINENCE)
        return cls(label, peaks, delta, error)

    def observables(self, grid: Grid) -> masses.Observables:
        """What the masses are estimated from."""
        position = (self.peaks + 0.5) * grid.box.cell_size
        redshift = grid.frame.redshift(*position.T) if grid.frame else grid.redshift
        return masses.Observables(
            volume=self.cells * math.prod(grid.box.cell_size),
            absorption=-self.mean(self.delta),
            error=self.mean(self.error),
            redshift=np.broadcast_to(redshift, len(position)),
        )

    def mean(self, values: FloatArray) -> FloatArray:
        """The mean of a field over each region."""
        inside = self.label > 0
        total = np.bincount(self.label[inside], values[inside], len(self.peaks) + 1)
        return total[1:] / self.cells

    @property
    def cells(self) -> IntArray:
        """The number of cells in each region."""
        return np.bincount(self.label[self.label > 0], minlength=len(self.peaks) + 1)[1:]


@serial_blas()
def find_protoclusters(grid: Grid, *, peak: float = PEAK, contour: float = CONTOUR) -> "Table":
    """Find protoclusters in a map, with their masses.

    The map is smoothed by 4 Mpc/h and divided by its error. The watershed then shares out the cells
    within a contour of absorption among the peaks of that ratio.

    Parameters
    ----------
    grid
        A map from `reconstruct`. Masses are calibrated for its default method.
    peak
        The absorption that a peak needs, by default 3.5. Its unit is the error, or half of the rms
        that the smoothed map would have there in the real forest if that is larger.
    contour
        The absorption at a protocluster's boundary in the same unit, by default 3.

    Returns
    -------
    astropy.table.Table
        The protoclusters, most significant first. Each has its `id`; its peak's `x`, `y`, `z` in
        Mpc/h, and `ra`, `dec` and `redshift` on the sky; its `volume` in (Mpc/h)^3, and the
        `radius` of a sphere as large; the smoothed `delta` at the peak, and its `significance`; the
        number of `sightlines` through it; `at_edge`; and `log_mass` with `log_mass_error`, for the
        matter in that volume in Msun/h. A map with errors also gives `false_alarm`.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box(40, (20, 20, 20))
    >>> flux = np.full(box.shape, 0.8)
    >>> flux[7:14, 7:14, 7:14] = 0.5
    >>> truth = lyamap.Grid(box, {"flux_redshift": flux}, 2.4, lyamap.Cosmology(0.3, 0.7))
    >>> flux_map = lyamap.reconstruct(lyamap.observe(truth, seed=1), cell=2, amplitude=1)
    >>> found = find_protoclusters(flux_map)
    >>> print(len(found), found["log_mass"][0] > 14)
    1 True
    """
    regions = Regions.of(grid, peak, contour)
    peaks = tuple(regions.peaks.T)
    position = (regions.peaks + 0.5) * grid.box.cell_size
    volume = regions.cells * math.prod(grid.box.cell_size)
    radius = np.cbrt(3 * volume / (4 * np.pi))
    reach = np.maximum(radius, SMOOTHING)
    columns = {"id": 1 + np.arange(len(radius)), **place_columns(grid, position, radius)}
    columns["volume"] = volume
    columns["delta"] = regions.delta[peaks].astype(float)
    columns["significance"] = -columns["delta"] / regions.error[peaks]
    if has_shuffles(grid, "delta_flux"):
        highest = np.full(len(radius) + 1, -np.inf)
        inside = regions.label > 0
        np.maximum.at(highest, regions.label[inside], -detection_heights(grid)[inside])
        columns["false_alarm"] = false_alarm(grid, -1, highest[1:])
    columns["sightlines"] = _sightlines_near(grid, position, reach)
    columns["at_edge"] = touches_edge(grid.box, grid.known, position, reach).astype(np.int16)
    if masses.is_calibrated(grid):
        density, scatter = masses.log_density(regions.observables(grid))
        columns["log_mass"] = density + masses.log_mean_mass(volume, grid.cosmology)
        columns["log_mass_error"] = scatter
    settings = {"kind": "protoclusters", "smoothing_sigma": SMOOTHING, "masses": "log10 Msun/h"}
    return as_table(grid, columns, settings | {"peak": peak, "contour": contour})


@serial_blas()
def protocluster_regions(grid: Grid, *, peak: float = PEAK, contour: float = CONTOUR) -> Grid:
    """The cells of each of a map's protoclusters, and the field in which they were found.

    Parameters
    ----------
    grid
        A map from `reconstruct`.
    peak
        As for `find_protoclusters`.
    contour
        As for `find_protoclusters`.

    Returns
    -------
    Grid
        The field `protocluster` holds each cell's `id` in the catalogue, or 0. `significance` is
        minus the map over its error, after smoothing by 4 Mpc/h.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box(40, (20, 20, 20))
    >>> flux = np.full(box.shape, 0.8)
    >>> flux[7:14, 7:14, 7:14] = 0.5
    >>> truth = lyamap.Grid(box, {"flux_redshift": flux}, 2.4, lyamap.Cosmology(0.3, 0.7))
    >>> flux_map = lyamap.reconstruct(lyamap.observe(truth, seed=1), cell=2, amplitude=1)
    >>> print(protocluster_regions(flux_map)["protocluster"][10, 10, [0, 10]])
    [0. 1.]
    """
    regions = Regions.of(grid, peak, contour)
    fields: dict[str, FloatArray] = {
        "protocluster": regions.label.astype(np.float32),
        "significance": -regions.delta / regions.error,
    }
    attributes = {"settings": {"peak": peak, "contour": contour, "smoothing_sigma": SMOOTHING}}
    kinds = dict.fromkeys(fields, "number")
    return Grid.made_from(grid, grid.box, fields, attributes, "The protoclusters", kinds)


def _sightlines_near(grid: Grid, position: FloatArray, reach: FloatArray) -> IntArray:
    """The number of sightlines that come within `reach` Mpc/h of each position."""
    ends = recorded_rows(grid, "sightline_ends", 2, 3)
    start, step = ends[:, 0], ends[:, 1] - ends[:, 0]
    length_squared = np.maximum(np.sum(step**2, axis=1), 1e-12)
    counts = np.empty(len(reach), np.int64)
    for row, (centre, size) in enumerate(zip(position, reach, strict=True)):
        offset = centre - start
        along = (np.einsum("la,la->l", offset, step) / length_squared).clip(0, 1)
        offset -= along[:, None] * step
        counts[row] = np.count_nonzero(np.einsum("la,la->l", offset, offset) <= size**2)
    return counts
