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

FLUX_VOIDS, PAPER_MEAN_FLUX = (0.192, 0.152), 0.8
DENSITY_VOIDS = (0.15, 0.3)
VOID_FRACTION, CLUSTER_FRACTION = 0.2, 0.027
LEVEL_RATIO = FLUX_VOIDS[1] / FLUX_VOIDS[0]
COMPANIONS = ("delta_flux_sigma", "delta_flux_smoothed_sigma")  # the fields used beside a map
CENTRES = 2**15  # sampled, to measure the volume in which a sphere fits
MOST_TRIES, TOLERANCE = 14, 0.03


def find_voids(
    grid: Grid,
    field: str | None = None,
    *,
    thresholds: tuple[float, float] | None = None,
    volume_fraction: float | None = None,
    smoothing_sigma: float = 0.0,
    min_radius: float | None = None,
) -> "Table":
    """Spherical voids of at least `min_radius` Mpc/h in a flux or a density, largest first.

    `min_radius` is by default 2, or two cells if one is larger. Unconstrained volume yields none.
    `thresholds` are those of a seed cell and of a sphere's mean: delta for flux, and rho over its mean for a density.
    Or they are calibrated so that voids fill `volume_fraction`. With neither, a simulation's flux or density gets the
    ORCA paper's thresholds, scaled to the mean flux, and a map is calibrated to 20%, as those give in true flux.
    """
    field = field or main_field(grid.fields)
    if thresholds is None and volume_fraction is None:
        if grid.kind(field) is FLUX:
            # The same optical depths relative to the mean, which for another mean flux is a power of the flux.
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
    """Protoclusters: `find_voids` with the sign turned, after smoothing by `smoothing_sigma` Mpc/h.

    By default they are calibrated to fill 2.7% of the volume, the smoothing is 2 Mpc/h, or two cells if one is
    larger, and `min_radius`, in Mpc/h, is half of that.
    """
    smoothing_sigma = smallest_scale(grid.box) if smoothing_sigma is None else smoothing_sigma
    min_radius = smallest_scale(grid.box) / 2 if min_radius is None else min_radius
    fraction = (
        CLUSTER_FRACTION if thresholds is None and volume_fraction is None else volume_fraction
    )
    return _catalogue(
        grid,
        field or main_field(grid.fields),
        "clusters",
        thresholds,
        fraction,
        smoothing_sigma,
        min_radius,
    )


def positions(catalogue: "Table") -> FloatArray:
    """A catalogue's centres as (objects, 3), in Mpc/h."""
    return np.column_stack([np.asarray(catalogue[axis], float) for axis in "xyz"])


def fitting_volume(box: Box, known: NDArray[np.bool_] | None, radius: FloatArray) -> FloatArray:
    """The volume in (Mpc/h)^3 of the centres about which each sphere would meet no face or hole."""
    if known is None:
        # A sphere that just fits still has one plane of cells to sit on.
        sides = box.size - 2 * radius[:, None] * (not box.periodic)
        return np.prod(np.maximum(sides, box.cell_size), axis=1)
    from scipy.spatial import KDTree

    beside_known = np.zeros_like(known)
    for axis, step in product(range(3), (-1, 1)):
        beside_known |= np.roll(known, step, axis)
    rim = (np.argwhere(beside_known & ~known) + 0.5) * box.cell_size
    cells = np.flatnonzero(known)
    stands_for = max(1.0, len(cells) / CENTRES)
    if stands_for > 1:
        cells = cells[np.random.default_rng(0).integers(len(cells), size=CENTRES)]
    centres = (np.column_stack(np.unravel_index(cells, box.shape)) + 0.5) * box.cell_size
    tree = KDTree(rim, boxsize=box.size if box.periodic else None)
    room = tree.query(centres, distance_upper_bound=radius.max(initial=0) + 1)[0] - 2e-6
    if not box.periodic:
        room = np.minimum(room, np.minimum(centres, box.size - centres).min(axis=1))
    fitting = len(room) - np.searchsorted(np.sort(room), radius)
    return np.maximum(fitting, 1) * stands_for * math.prod(box.cell_size)


def touches_edge(
    box: Box, known: NDArray[np.bool_] | None, position: FloatArray, radius: FloatArray
) -> NDArray[np.bool_]:
    """Whether each sphere reaches out of an open box, or into an unconstrained cell."""
    outside = (np.minimum(position, box.size - position).min(axis=1) < radius) & (not box.periodic)
    if known is None:
        return outside
    spheres = zip(position, radius, strict=True)
    return outside | np.array(
        [not neighbourhood(known, box, *one)[1].all() for one in spheres], bool
    )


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
    from astropy.table import Table

    require_positive("min_radius", min_radius, or_zero=True)
    box, sign = grid.box, 1 if is_flux(grid, field) == (kind == "voids") else -1
    zero = (
        1 if grid.kind(field) is DENSITY else 0
    )  # thresholds and means of a density are not contrasts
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
                f"The thresholds are {thresholds[0]:g} and {thresholds[1]:g}, so {kind} in {grid.source} would grow "
                f"without end.\nGive values {'above' if sign > 0 else 'below'} the mean, {zero + sign * base:.3g}."
            )
        spheres, filled = find(*levels)

    columns = _measured(grid, field, height, spheres, sigma)
    columns["mean"] = zero + sign * columns["mean"]
    meta = {
        "kind": kind,
        "field": field,
        "volume_fraction": filled,
        "smoothing_sigma": sigma,
        "min_radius": min_radius,
    }
    meta |= {"seed_threshold": zero + sign * levels[0], "mean_threshold": zero + sign * levels[1]}
    meta |= {name: np.asarray(value).tolist() for name, value in grid.sky_attributes().items()}
    return Table(columns, meta=meta | {"lengths": "comoving Mpc/h", "lyamap_version": __version__})


def _measured(
    grid: Grid, field: str, height: FloatArray, spheres: Spheres, sigma: float
) -> dict[str, Any]:
    """A catalogue's columns."""
    position, radius = (spheres.cells + 0.5) * grid.box.cell_size, spheres.radius

    def mean_of(values: FloatArray) -> FloatArray:
        spheres = zip(position, radius, strict=True)
        cells = (neighbourhood(values, grid.box, *one, grid.known)[1] for one in spheres)
        return np.array([one.mean(dtype=float) for one in cells])

    columns: dict[str, Any] = {**dict(zip("xyz", position.T, strict=True)), "radius": radius}
    if frame := grid.frame:
        columns |= dict(zip(("ra", "dec", "redshift"), frame.to_sky(position), strict=True))
    columns["mean"] = mean_of(height)
    columns["at_edge"] = touches_edge(grid.box, grid.known, position, radius).astype(np.int16)
    if grid.known is not None:
        columns["fitting_volume"] = fitting_volume(grid.box, grid.known, radius)
    if field == "delta_flux" and "delta_flux_sigma" in grid:
        columns["significance"] = columns["mean"] / _error_of_mean(grid, spheres, sigma)
    if blinding := grid.blinding:
        columns["blinding"] = np.full(len(radius), blinding)  # CSV has no other place for it
    return columns


def _calibrate(
    height: FloatArray,
    base: float,
    fraction: float,
    find: Callable[[float, float], tuple[Spheres, float]],
) -> tuple[tuple[float, float], Spheres, float]:
    """The levels, in the paper's ratio, for which the spheres come nearest to filling `fraction` of the box.

    The unknown is the share of cells above the mean's level, to which the filled volume is nearly proportional.
    """
    if not 0 < fraction <= 0.4:
        raise InputError(
            f"volume_fraction is {fraction:g}. Spheres that do not overlap can fill 0 to about 0.4."
        )
    sample = np.sort(height.ravel()[:: height.size // 500_000 | 1])
    low, high, share, tries = 0.0, float(np.mean(sample > base)), fraction / 1.5, []
    for _ in range(MOST_TRIES):
        share = share if low < share < high else (low + high) / 2
        level = float(sample[min(int((1 - share) * len(sample)), len(sample) - 1)])
        # A skewed field may have no cell at the seed's level, which is then halfway to the top.
        levels = (min(base + (level - base) / LEVEL_RATIO, (level + float(sample[-1])) / 2), level)
        spheres, filled = find(*levels)
        tries.append((abs(filled / fraction - 1), levels, spheres, filled))
        low, high = (share, high) if filled < fraction else (low, share)
        if tries[-1][0] <= TOLERANCE or high - low < 1e-3 * high:
            break
        share *= min(fraction / max(filled, 1e-9), 2)
    return min(tries, key=lambda one: one[0])[1:]


def _error_of_mean(grid: Grid, spheres: Spheres, sigma: float) -> FloatArray:
    """The standard deviation of each sphere's mean in a map with errors, after smoothing by `sigma` Mpc/h.

    A sphere averages like a Gaussian of width radius / sqrt(5). A map that does not record how its errors fall with
    smoothing gets those of single cells, which is the cautious choice.
    """
    centres = tuple(spheres.cells.T)
    if "delta_flux_smoothed_sigma" not in grid or np.shape(
        grid.attributes.get("error_falloff", ())
    )[1:] != (2,):
        return np.maximum(grid["delta_flux_sigma"][centres], 1e-12)
    widths, ratios = np.asarray(grid.attributes["error_falloff"]).T
    width = np.sqrt(spheres.radius**2 / 5 + sigma**2)
    return grid["delta_flux_smoothed_sigma"][centres] * np.exp(
        np.interp(width, widths, np.log(ratios))
    )
