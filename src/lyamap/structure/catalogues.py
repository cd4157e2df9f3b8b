"""Catalogues of voids and clusters."""

import math
from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError, require_positive
from lyamap.core.fields import DENSITY, FLUX
from lyamap.core.grid import Grid, main_field
from lyamap.core.version import __version__
from lyamap.numerics.threads import serial_blas
from lyamap.structure.fields import filled_contrast, is_flux, smallest_scale, smoothed
from lyamap.structure.spheres import Spheres, covered, find_spheres, neighbourhood

if TYPE_CHECKING:
    from astropy.table import Table

FLUX_VOIDS = (0.192, 0.152)  # the ORCA paper's thresholds in delta, for a seed and for a mean
PAPER_MEAN_FLUX = 0.8
DENSITY_VOIDS = (0.15, 0.3)  # the same in rho over its mean
VOID_FRACTION = 0.2
CLUSTER_FRACTION = 0.027
LEVEL_RATIO = FLUX_VOIDS[1] / FLUX_VOIDS[0]
COMPANIONS = ("delta_flux_sigma", "delta_flux_smoothed_sigma")  # the fields used beside a map
CENTRES = 2**15  # sampled, to measure the volume in which a sphere fits
MOST_TRIES = 14
TOLERANCE = 0.03  # the relative error in the filled volume at which calibration stops


def find_voids(
    grid: Grid,
    field: str | None = None,
    *,
    thresholds: tuple[float, float] | None = None,
    volume_fraction: float | None = None,
    smoothing_sigma: float = 0.0,
    min_radius: float | None = None,
) -> "Table":
    """Find spherical voids that do not overlap, in a flux or a density.

    A sphere grows from each seed cell until its mean fails a threshold, and the largest spheres are
    kept. Unconstrained volume yields none.

    With neither `thresholds` nor `volume_fraction`, a simulation's flux or density gets the ORCA
    paper's thresholds, scaled to the mean flux. A map is instead calibrated so that voids fill 20%
    of it, as they do in true flux with those thresholds.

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

    Returns
    -------
    astropy.table.Table
        The voids, largest first: `x`, `y`, `z` and `radius` in Mpc/h, the field's `mean` in the
        sphere, and `at_edge`, which is 1 if it leaves the box or the constrained volume. Where the
        grid allows, there are also `ra`, `dec`, `redshift`, `fitting_volume`, `significance` and
        `blinding`. The table's `meta` holds the thresholds and the filled volume fraction.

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
        elif grid.kind(field) is DENSITY:
            thresholds = DENSITY_VOIDS
        else:
            volume_fraction = VOID_FRACTION
    min_radius = smallest_scale(grid.box) if min_radius is None else min_radius
    return _catalogue(
        grid, field, "voids", thresholds, volume_fraction, smoothing_sigma, min_radius
    )


def find_clusters(
    grid: Grid,
    field: str | None = None,
    *,
    thresholds: tuple[float, float] | None = None,
    volume_fraction: float | None = None,
    smoothing_sigma: float | None = None,
    min_radius: float | None = None,
) -> "Table":
    """Find spherical protoclusters that do not overlap, in a flux or a density.

    This is `find_voids` with the sign turned, on a smoothed field.

    Parameters
    ----------
    grid
        A map or a simulation.
    field
        The name of the field. By default it is the flux, or else the grid's main field.
    thresholds
        The threshold for a seed cell, and that for a sphere's mean. They are in delta for flux, and
        in rho over its mean for a density. By default they are calibrated by `volume_fraction`.
    volume_fraction
        In place of `thresholds`, the share of the constrained volume that protoclusters should
        fill. By default it is 0.027.
    smoothing_sigma
        The sigma of the Gaussian that first smooths the field, in Mpc/h. By default it is 2, or two
        cells if one is larger than that.
    min_radius
        The smallest radius in Mpc/h, by default half of the default smoothing.

    Returns
    -------
    astropy.table.Table
        The protoclusters, largest first, with the same columns as `find_voids` gives.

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
    if thresholds is None and volume_fraction is None:
        volume_fraction = CLUSTER_FRACTION
    return _catalogue(
        grid, field, "clusters", thresholds, volume_fraction, smoothing_sigma, min_radius
    )


def positions(catalogue: "Table") -> FloatArray:
    """A catalogue's centres as (objects, 3), in Mpc/h."""
    return np.column_stack([np.asarray(catalogue[axis], float) for axis in "xyz"])


def fitting_volume(box: Box, known: NDArray[np.bool_] | None, radius: FloatArray) -> FloatArray:
    """The volume in (Mpc/h)^3 of the centres about which each sphere would meet no face or hole."""
    if known is None:
        margin = np.zeros_like(radius) if box.periodic else 2 * radius
        # A sphere that just fits still has one plane of cells to sit on.
        return np.prod(np.maximum(box.size - margin[:, None], box.cell_size), axis=1)
    from scipy.spatial import KDTree

    # A sphere fits if it reaches none of the unconstrained cells that border the constrained ones.
    beside_known = np.zeros_like(known)
    for axis, step in product(range(3), (-1, 1)):
        beside_known |= np.roll(known, step, axis)
    rim = (np.argwhere(beside_known & ~known) + 0.5) * box.cell_size
    cells = np.flatnonzero(known)
    cells_per_centre = max(1.0, len(cells) / CENTRES)
    if cells_per_centre > 1:
        cells = cells[np.random.default_rng(0).integers(len(cells), size=CENTRES)]
    centres = (np.column_stack(np.unravel_index(cells, box.shape)) + 0.5) * box.cell_size
    tree = KDTree(rim, boxsize=box.size if box.periodic else None)
    room = tree.query(centres, distance_upper_bound=radius.max(initial=0) + 1)[0] - 2e-6
    if not box.periodic:
        room = np.minimum(room, np.minimum(centres, box.size - centres).min(axis=1))
    fitting = len(room) - np.searchsorted(np.sort(room), radius)
    return np.maximum(fitting, 1) * cells_per_centre * math.prod(box.cell_size)


def touches_edge(
    box: Box, known: NDArray[np.bool_] | None, position: FloatArray, radius: FloatArray
) -> NDArray[np.bool_]:
    """Whether each sphere reaches out of an open box, or into an unconstrained cell."""
    touches = np.zeros(len(radius), bool)
    if not box.periodic:
        touches |= np.minimum(position, box.size - position).min(axis=1) < radius
    if known is not None:
        for row, (centre, reach) in enumerate(zip(position, radius, strict=True)):
            touches[row] |= not neighbourhood(known, box, centre, reach)[1].all()
    return touches


@serial_blas()
def _catalogue(
    grid: Grid,
    field: str,
    kind: str,
    thresholds: tuple[float, float] | None,
    fraction: float | None,
    sigma: float,
    min_radius: float,
) -> "Table":
    """The catalogue of one `kind`, "voids" or "clusters", after smoothing by `sigma` Mpc/h."""
    from astropy.table import Table

    require_positive("min_radius", min_radius, or_zero=True)
    box = grid.box
    # The search is for peaks in `height`, so the contrast changes sign where the objects are dips.
    sign = 1 if is_flux(grid, field) == (kind == "voids") else -1
    # A density's thresholds and means are in rho over its mean, which is 1 + the contrast.
    zero = 1 if grid.kind(field) is DENSITY else 0
    height = sign * smoothed(filled_contrast(grid, field), box, sigma)
    known = grid.known
    usable = height if known is None else height[known]
    base = float(usable.mean(dtype=float))
    height = height if known is None else np.where(known, height, np.float32(base))

    def find(seed_level: float, mean_level: float) -> tuple[Spheres, float]:
        """The spheres, and the share of the usable volume that they fill."""
        spheres = find_spheres(height, box, max(seed_level, base), mean_level, min_radius)
        inside = covered(box, (spheres.cells + 0.5) * box.cell_size, spheres.radius)
        return spheres, np.count_nonzero(inside if known is None else inside & known) / usable.size

    if thresholds is None:
        assert fraction is not None
        levels, spheres, filled = _calibrate(usable, base, fraction, find)
    else:
        levels = (sign * (thresholds[0] - zero), sign * (thresholds[1] - zero))
        if fraction is not None:
            raise InputError(
                "Both thresholds and a volume fraction are given. Give one or the other."
            )
        if not (math.isfinite(levels[0]) and base < levels[1] < math.inf):
            raise InputError(
                f"The thresholds are {thresholds[0]:g} and {thresholds[1]:g}, "
                f"so {kind} in {grid.source} would grow without end.\n"
                f"Give values {'above' if sign > 0 else 'below'} the mean, "
                f"{zero + sign * base:.3g}."
            )
        spheres, filled = find(*levels)

    columns = _columns(grid, field, height, spheres, sigma)
    columns["mean"] = zero + sign * columns["mean"]
    meta = {
        "kind": kind,
        "field": field,
        "volume_fraction": filled,
        "smoothing_sigma": sigma,
        "min_radius": min_radius,
        "seed_threshold": zero + sign * levels[0],
        "mean_threshold": zero + sign * levels[1],
        **{name: np.asarray(value).tolist() for name, value in grid.sky_attributes().items()},
        "lengths": "comoving Mpc/h",
        "lyamap_version": __version__,
    }
    return Table(columns, meta=meta)


def _columns(
    grid: Grid, field: str, height: FloatArray, spheres: Spheres, sigma: float
) -> dict[str, Any]:
    """A catalogue's columns, in which `mean` is still that of the `height`."""
    position = (spheres.cells + 0.5) * grid.box.cell_size
    radius = spheres.radius
    columns: dict[str, Any] = dict(zip("xyz", position.T, strict=True))
    columns["radius"] = radius
    if grid.frame:
        columns["ra"], columns["dec"], columns["redshift"] = grid.frame.to_sky(position)
    columns["mean"] = np.empty(len(radius))
    for row, (centre, reach) in enumerate(zip(position, radius, strict=True)):
        _, values = neighbourhood(height, grid.box, centre, reach, grid.known)
        columns["mean"][row] = values.mean(dtype=float)
    columns["at_edge"] = touches_edge(grid.box, grid.known, position, radius).astype(np.int16)
    if grid.known is not None:
        columns["fitting_volume"] = fitting_volume(grid.box, grid.known, radius)
    if field == "delta_flux" and "delta_flux_sigma" in grid:
        columns["significance"] = columns["mean"] / _error_of_mean(grid, spheres, sigma)
    if grid.blinding:
        columns["blinding"] = np.full(len(radius), grid.blinding)  # CSV has no other place for it
    return columns


def _calibrate(
    height: FloatArray,
    base: float,
    fraction: float,
    find: Callable[[float, float], tuple[Spheres, float]],
) -> tuple[tuple[float, float], Spheres, float]:
    """The levels, in the paper's ratio, whose spheres come nearest to filling `fraction`.

    The unknown is the `share` of cells above the level for a sphere's mean, to which the filled
    volume is nearly proportional. A step that would leave the bracket bisects it instead.
    """
    if not 0 < fraction <= 0.4:
        raise InputError(
            f"volume_fraction is {fraction:g}. Spheres that do not overlap can fill 0 to about 0.4."
        )
    sample = np.sort(height.ravel()[:: height.size // 500_000 | 1])
    low, high = 0.0, float(np.mean(sample > base))
    share = fraction / 1.5
    errors, tries = [], []
    for _ in range(MOST_TRIES):
        if not low < share < high:
            share = (low + high) / 2
        rank = min(int((1 - share) * len(sample)), len(sample) - 1)
        mean_level = float(sample[rank])
        # A skewed field may have no cell at the seed's level, which is then halfway to the top.
        halfway = (mean_level + float(sample[-1])) / 2
        seed_level = min(base + (mean_level - base) / LEVEL_RATIO, halfway)
        spheres, filled = find(seed_level, mean_level)
        tries.append(((seed_level, mean_level), spheres, filled))
        errors.append(abs(filled / fraction - 1))
        if filled < fraction:
            low = share
        else:
            high = share
        if errors[-1] <= TOLERANCE or high - low < 1e-3 * high:
            break
        share *= min(fraction / max(filled, 1e-9), 2)
    return tries[errors.index(min(errors))]


def _error_of_mean(grid: Grid, spheres: Spheres, sigma: float) -> FloatArray:
    """The standard deviation of each sphere's mean in a map, after smoothing by `sigma` Mpc/h.

    A sphere averages like a Gaussian of width radius / sqrt(5). A map that does not record how its
    errors fall with smoothing gets those of single cells, which is the cautious choice.
    """
    centres = tuple(spheres.cells.T)
    falloff = grid.attributes.get("error_falloff", ())
    if "delta_flux_smoothed_sigma" not in grid or np.shape(falloff)[1:] != (2,):
        return np.maximum(grid["delta_flux_sigma"][centres], 1e-12)
    widths, ratios = np.asarray(falloff).T
    width = np.sqrt(spheres.radius**2 / 5 + sigma**2)
    ratio = np.exp(np.interp(width, widths, np.log(ratios)))
    return grid["delta_flux_smoothed_sigma"][centres] * ratio
