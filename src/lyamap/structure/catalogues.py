"""Catalogues of voids and clusters."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError, require_positive
from lyamap.core.fields import DENSITY, FLUX
from lyamap.core.grid import Grid, main_field
from lyamap.core.version import __version__
from lyamap.numerics.threads import serial_blas
from lyamap.structure.edges import fitting_volume, touches_edge
from lyamap.structure.false_alarms import detection_heights, false_alarm, has_shuffles
from lyamap.structure.fields import smallest_scale
from lyamap.structure.search import FLUX_VOIDS, Search
from lyamap.structure.sensitivity import error_falloff, knows_survey
from lyamap.structure.spheres import Spheres, neighbourhood

if TYPE_CHECKING:
    from astropy.table import Table

PAPER_MEAN_FLUX = 0.8
DENSITY_VOIDS = (0.15, 0.3)  # the ORCA paper's thresholds in rho over its mean
FRACTIONS = {"voids": 0.2, "clusters": 0.027}  # what the paper's objects fill
# A sphere's mean in units of the expected rms, at which maps of the real forest give those shares.
# `benchmarks/fit_catalogues.py` finds these.
FOREST_LEVELS = {"voids": 1.12, "clusters": 2.29}
# The fields that catalogues use beside a map.
COMPANIONS = ("delta_flux_sigma", "delta_flux_smoothed_sigma", "sightline_weight")


@serial_blas()
def find_voids(
    grid: Grid,
    field: str | None = None,
    *,
    thresholds: tuple[float, float] | None = None,
    volume_fraction: float | None = None,
    smoothing_sigma: float = 0.0,
    min_radius: float | None = None,
    paper_edges: bool = False,
) -> "Table":
    """Find spherical voids that do not overlap, in a flux or a density.

    A sphere grows from each seed cell until its mean fails a threshold, and the largest spheres are
    kept. Holes, and the space beyond an open box, count as the field's mean.

    With neither `thresholds` nor `volume_fraction`, a simulation's flux or density gets the ORCA
    paper's thresholds, scaled to the mean flux. A map's thresholds follow its sightlines from place
    to place, such that voids would fill 20% if the survey saw the real forest. A map that does not
    describe its survey, such as one of the matter, is calibrated to fill 20%.

    Parameters
    ----------
    grid
        A map or a simulation.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    thresholds
        The threshold for a seed cell, and that for a sphere's mean. They are in delta for flux, and
        in rho over its mean for a density.
    volume_fraction
        In place of `thresholds`, the share of the constrained volume that voids should fill, up to
        0.4. The thresholds are then calibrated to give it.
    smoothing_sigma
        The sigma of a Gaussian that first smooths the field, in Mpc/h. By default it is 0.
    min_radius
        The smallest radius in Mpc/h. By default it is 2, or two cells if one is larger than that.
    paper_edges
        Whether a sphere's mean leaves out its part beyond an open box, as in the ORCA paper. That
        favours spheres on the faces, so it is False by default.

    Returns
    -------
    astropy.table.Table
        The voids, largest first: `x`, `y`, `z` and `radius` in Mpc/h, the field's `mean` in the
        sphere, and `at_edge`, which is 1 if it leaves the box or the constrained volume. Where the
        grid allows, there are also `ra`, `dec`, `redshift`, `fitting_volume`, `significance`,
        `false_alarm` and `blinding`. The table's `meta` holds the thresholds, the rule that set
        them, and the filled volume fraction.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> voids = lyamap.find_voids(grid, volume_fraction=0.2)
    >>> voids.colnames
    ['x', 'y', 'z', 'radius', 'mean', 'at_edge']
    """
    field = field or main_field(grid.fields)
    if thresholds is None and volume_fraction is None:
        if grid.kind(field) is FLUX:
            # Scaling every optical depth to another mean flux raises the flux to a power.
            power = math.log(grid.normalisation(field)) / math.log(PAPER_MEAN_FLUX)
            thresholds = (1 + FLUX_VOIDS[0]) ** power - 1, (1 + FLUX_VOIDS[1]) ** power - 1
        elif grid.kind(field) is DENSITY and not field.startswith("matter_density"):
            thresholds = DENSITY_VOIDS
    min_radius = smallest_scale(grid.box) if min_radius is None else min_radius
    search = Search.of(grid, field, "voids", smoothing_sigma, min_radius, paper_edges)
    return _catalogue(search, field, thresholds, volume_fraction)


@serial_blas()
def find_clusters(
    grid: Grid,
    field: str | None = None,
    *,
    thresholds: tuple[float, float] | None = None,
    volume_fraction: float | None = None,
    smoothing_sigma: float | None = None,
    min_radius: float | None = None,
    paper_edges: bool = False,
) -> "Table":
    """Find spherical clusters that do not overlap, in a flux or a density.

    This is `find_voids` with the sign turned, on a smoothed field. A map's clusters would fill 2.7%
    if the survey saw the real forest. `find_protoclusters` gives whole structures, with masses.

    Parameters
    ----------
    grid
        A map or a simulation.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    thresholds
        The threshold for a seed cell, and that for a sphere's mean. They are in delta for flux, and
        in rho over its mean for a density.
    volume_fraction
        In place of `thresholds`, the share of the constrained volume that clusters should fill. By
        default it is 0.027, for any grid but a map that describes its survey.
    smoothing_sigma
        The sigma of the Gaussian that first smooths the field, in Mpc/h. By default it is 2, or two
        cells if one is larger than that.
    min_radius
        The smallest radius in Mpc/h, by default half of the default smoothing.
    paper_edges
        Whether to treat an open box's faces as the ORCA paper does, by default False.

    Returns
    -------
    astropy.table.Table
        The clusters, largest first, with the same columns as `find_voids` gives.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> clusters = lyamap.find_clusters(grid)
    >>> print(clusters["mean"].min() > 1)
    True
    """
    field = field or main_field(grid.fields)
    smoothing_sigma = smallest_scale(grid.box) if smoothing_sigma is None else smoothing_sigma
    min_radius = smallest_scale(grid.box) / 2 if min_radius is None else min_radius
    search = Search.of(grid, field, "clusters", smoothing_sigma, min_radius, paper_edges)
    return _catalogue(search, field, thresholds, volume_fraction)


def provenance(grid: Grid) -> dict[str, Any]:
    """What every catalogue's header says of its grid."""
    sky = {name: np.asarray(value).tolist() for name, value in grid.sky_attributes().items()}
    return sky | {"lengths": "comoving Mpc/h", "lyamap_version": __version__}


def place_columns(grid: Grid, position: FloatArray, radius: FloatArray) -> dict[str, Any]:
    """A catalogue's first columns: where its objects are in the box and on the sky."""
    columns: dict[str, Any] = dict(zip("xyz", position.T, strict=True))
    columns["radius"] = radius
    if grid.frame:
        columns["ra"], columns["dec"], columns["redshift"] = grid.frame.to_sky(position)
    return columns


def as_table(grid: Grid, columns: dict[str, Any], settings: dict[str, Any]) -> "Table":
    """A catalogue with its settings, its grid's frame, and any blinding."""
    from astropy.table import Table

    table = Table(columns, meta=settings | provenance(grid))
    if grid.blinding:
        table["blinding"] = np.full(len(table), grid.blinding)  # CSV has no other place for it
    return table


def _catalogue(
    search: Search, field: str, thresholds: tuple[float, float] | None, fraction: float | None
) -> "Table":
    require_positive("min_radius", search.min_radius, or_zero=True)
    if thresholds is not None and fraction is not None:
        raise InputError("Both thresholds and a volume fraction are given. Give one or the other.")
    if thresholds is not None:
        rule, found = "fixed", search.with_thresholds(thresholds)
    elif fraction is None and knows_survey(search.grid, field):
        rule, found = "real forest", search.against_forest(FOREST_LEVELS[search.kind])
    else:
        fraction = FRACTIONS[search.kind] if fraction is None else fraction
        rule, found = "volume fraction", search.filling(fraction)
    settings = {
        "kind": search.kind,
        "field": field,
        "volume_fraction": found.filled,
        "smoothing_sigma": search.sigma,
        "min_radius": search.min_radius,
        "paper_edges": search.paper_edges,
        "threshold_rule": rule,
        "seed_threshold": float(search.in_field(found.levels[0])),
        "mean_threshold": float(search.in_field(found.levels[1])),
    }
    return as_table(search.grid, _columns(search, field, found.spheres), settings)


def _columns(search: Search, field: str, spheres: Spheres) -> dict[str, Any]:
    grid = search.grid
    position = (spheres.cells + 0.5) * grid.box.cell_size
    radius = spheres.radius

    def in_spheres(values: FloatArray, reduce: Any) -> FloatArray:
        """One number from each sphere's constrained cells."""
        cells = (
            neighbourhood(values, grid.box, centre, reach, grid.known)[1].astype(float)
            for centre, reach in zip(position, radius, strict=True)
        )
        return np.array([reduce(inside) for inside in cells], float)

    height = in_spheres(search.height, np.mean)
    columns = place_columns(grid, position, radius)
    columns["mean"] = search.in_field(height)
    columns["at_edge"] = touches_edge(grid.box, grid.known, position, radius).astype(np.int16)
    if grid.known is not None:
        columns["fitting_volume"] = fitting_volume(grid.box, grid.known, radius)
    if field == "delta_flux" and "delta_flux_sigma" in grid:
        # A sphere of this volume averages like a Gaussian of width radius / sqrt(5).
        volume = in_spheres(search.height, len) * math.prod(grid.box.cell_size)
        width = np.sqrt(np.cbrt(3 * volume / (4 * np.pi)) ** 2 / 5 + search.sigma**2)
        name, ratio = error_falloff(grid, width)
        error = np.maximum(in_spheres(grid[name], np.mean) * ratio, 1e-12)
        columns["significance"] = height / error
    if has_shuffles(grid, field):
        peak = in_spheres(search.sign * detection_heights(grid), np.max)
        columns["false_alarm"] = false_alarm(grid, search.sign, peak)
    return columns
